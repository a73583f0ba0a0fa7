"""Finds the sizes in a `--shape` range at which a model branches, clamps or pads in a way not yet checked."""

import itertools
import math
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from edgekit.errors import InputError, RefusedError
from edgekit.frontends.onnx.importer import Place, Step, Trace, Tracer
from edgekit.frontends.onnx.reading import declared_dims, fed_inputs
from edgekit.graph.ir import Origin
from edgekit.source.flags import MOST_SIZES
from edgekit.source.signature import Inputs, Signatures
from edgekit.tensors import Spec

if TYPE_CHECKING:
    from edgekit.frontends.onnx.model import OnnxSource

_MOST_VISITS = 1_000_000  # of nodes, over all sizes
_COMPARISONS = ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
_BOUNDS = ("Min", "Max", "Clip", "Relu", "Abs", "Sign")
# With one operand that varies, their results only rise or only fall with it.
_MONOTONE = (
    *("Gather", "Slice", "Split", "Squeeze", "Unsqueeze", "Reshape", "Concat", "Identity", "Cast", "CastLike"),
    *("Add", "Sub", "Mul", "Div", "Neg", "Floor", "Ceil", "Round", "Sqrt", "Where", "ReduceProd", "Shape", "Size"),
)


class OpenAxis(NamedTuple):
    """Axes that the model names alike, and so move together."""

    places: tuple[tuple[str, int], ...]
    sizes: range


def survey_range(source: "OnnxSource", signatures: Signatures) -> tuple[Signatures, tuple[Origin, ...]]:
    """Each node that turns a size into a choice is proved constant from the range's ends, or tried at every size."""
    if not signatures.ranges:
        return signatures, ()
    tracer, axes, each = Tracer(source), _open_axes(source, signatures), list(signatures.each)
    try:
        traces = [tracer.trace(inputs) for inputs in each]
    except (InputError, RefusedError):  # importing that size says what is wrong with it
        return signatures, ()
    for inputs in _sizes_out_of_step(each, axes):
        with suppress(InputError, RefusedError):  # these axes have to be equal after all
            traces.append(tracer.trace(inputs))
            each.append(inputs)
    places = _decisions(traces)
    seen = {place: set(map(_outcome, _steps_at(place, traces))) for place in places}
    if unproved := {place for place in places if not _is_proved(place, traces, seen[place])}:
        _check_affordable(traces[0], unproved, axes)
        for sizes in itertools.product(*(axis.sizes for axis in axes)):
            inputs = _with_sizes(each[0], axes, sizes)
            with suppress(InputError):  # the original does not run at this size either
                steps = tracer.trace(inputs, unproved).steps
                outcomes = {place: _outcome(steps[place]) for place in unproved if place in steps}
                if new := [place for place, outcome in outcomes.items() if outcome not in seen[place]]:
                    if len(each) == MOST_SIZES:
                        raise _too_many_error(new[0][0], f"in more ways than {MOST_SIZES} sizes can check")
                    each.append(inputs)
                    for place in new:
                        seen[place].add(outcomes[place])
    deciders = dict.fromkeys(place[0] for place in places if len(seen[place]) > 1)
    return replace(signatures, each=each), tuple(deciders)


def _open_axes(source: "OnnxSource", signatures: Signatures) -> list[OpenAxis]:
    dims = {value.name: declared_dims(value) or () for value in fed_inputs(source.proto.graph)}
    ranged = {(span.input, span.axis): span.sizes for span in signatures.ranges}
    groups: dict[Hashable, list[tuple[str, int]]] = {}
    for name, axes in signatures.open_axes.items():
        for axis in axes:
            course = tuple(inputs.shapes[name][axis] for inputs in signatures.each)
            label = dims[name][axis] if axis < len(dims[name]) else None
            groups.setdefault((label or (name, axis), course), []).append((name, axis))
    sized = ((places, next((ranged[place] for place in places if place in ranged), None)) for places in groups.values())
    return [OpenAxis(tuple(places), sizes) for places, sizes in sized if sizes]


def _with_sizes(inputs: Inputs, axes: Sequence[OpenAxis], sizes: Sequence[int]) -> Inputs:
    given = {place: size for axis, size in zip(axes, sizes, strict=True) for place in axis.places}
    specs = {
        name: Spec(dtype, tuple(given.get((name, axis), size) for axis, size in enumerate(shape)))
        for name, (dtype, shape) in inputs.specs.items()
    }
    return replace(inputs, specs=specs)


def _sizes_out_of_step(each: Sequence[Inputs], axes: Sequence[OpenAxis]) -> Iterator[Inputs]:
    """Where two inputs have grown in step so far, a size at which one has not. Else either could stand for both."""
    courses = [[inputs.shapes[axis.places[0][0]][axis.places[0][1]] for inputs in each] for axis in axes]
    steps = [[axis.sizes.index(size) for size in course] for axis, course in zip(axes, courses, strict=True)]
    for index, axis in enumerate(axes):
        if steps[index] in steps[:index]:
            sizes = [course[0] for course in courses]
            sizes[index] = axis.sizes[(len(axis.sizes) - 1) // 2]
            yield _with_sizes(each[0], axes, sizes)


def _strides(step: Step) -> list[int]:
    """Those of a window whose padding depends on what is left over."""
    settings = {attribute.name: attribute for attribute in step.node.attribute}
    pads_itself = "auto_pad" in settings and settings["auto_pad"].s.startswith(b"SAME")
    rounds_up = "ceil_mode" in settings and settings["ceil_mode"].i
    return list(settings["strides"].ints) if "strides" in settings and (pads_itself or rounds_up) else []


def _steps_at(place: Place, traces: Sequence[Trace]) -> list[Step]:
    return [trace.steps[place] for trace in traces if place in trace.steps]


def _varying_operands(place: Place, traces: Sequence[Trace]) -> list[int]:
    """The positions of the small constants that the size changes."""
    operands = zip(*(step.inputs for step in _steps_at(place, traces)), strict=True)
    return [index for index, seen in enumerate(operands) if len({x.numbers for x in seen}) > 1 and seen[0].numbers]


def _is_monotone(place: Place, traces: Sequence[Trace]) -> bool:
    step, varying = traces[0].steps[place], _varying_operands(place, traces)
    if not varying or not all(x.is_constant for x in step.inputs) or not step.outputs or not step.outputs[0].numbers:
        return True
    op = step.node.op_type
    if op in ("Gather", "Slice"):
        return varying == [0]
    return op in (*_COMPARISONS, "Concat", "Where") or (op in (*_MONOTONE, *_BOUNDS) and len(varying) == 1)


def _decisions(traces: Sequence[Trace]) -> list[Place]:
    found = []
    for place, step in {place: step for trace in traces for place, step in trace.steps.items()}.items():
        op, shapes = place[1], {each.inputs[0].shape for each in _steps_at(place, traces) if each.inputs}
        if op == "If" or _strides(step):
            decides = step.inputs[0].is_constant if op == "If" else len(shapes) > 1
        elif not all(x.numbers is not None for x in (*step.inputs, *step.outputs)):
            decides = False
        else:
            varying = _varying_operands(place, traces)
            to_bool = op == "Cast" and any(isinstance(x, bool) for x in step.outputs[0].numbers or ())
            decides = bool(varying) and (op in (*_COMPARISONS, *_BOUNDS, "Mod") or to_bool)
            decides |= op == "Gather" and 1 in varying
        found += [place] * decides
    return found


def _outcome(step: Step) -> Hashable:
    op, first = step.node.op_type, step.inputs[0]
    if strides := _strides(step):
        return tuple(size % stride for size, stride in zip(first.shape[2:], strides, strict=False))
    if op == "If":
        return first.numbers
    result = step.outputs[0].numbers if step.outputs else None
    if op in _BOUNDS and op != "Sign" and result and first.numbers:  # which side, and not how far
        return tuple(np.equal(np.resize(first.numbers, len(result)), result).tolist())
    return result


def _is_proved(place: Place, traces: Sequence[Trace], outcomes: set[Hashable]) -> bool:
    """The first two traces are of the range's ends, between which a monotone operand stays."""
    if not all(place in trace.steps for trace in traces):
        return False
    ends, op = [trace.steps[place] for trace in traces[:2]], place[1]
    if op == "If" or op in _COMPARISONS:
        if len(outcomes) == 2 and len((ends[0].inputs if op == "If" else ends[0].outputs)[0].numbers or ()) == 1:
            return True  # both ways are checked already
    elif op not in _BOUNDS:
        return False
    earlier = itertools.takewhile(lambda other: other != place, traces[0].steps)
    if not all(_is_monotone(other, traces) for other in earlier):
        return False
    if op == "If":
        return True  # its condition comes from comparisons, which are looked at by themselves
    if op != "Equal":
        return len(outcomes) == 1 and len(_varying_operands(place, traces)) == 1
    x, y = (np.array([step.inputs[side].numbers for step in ends], np.float64) for side in (0, 1))
    is_fixed = (np.ptp(x, axis=0) == 0) & (np.ptp(y, axis=0) == 0)
    return bool((is_fixed | (x.max(0) < y.min(0)) | (y.max(0) < x.min(0))).all())


def _check_affordable(trace: Trace, places: set[Place], axes: Sequence[OpenAxis]) -> None:
    positions = [index for index, place in enumerate(trace.steps, 1) if place in places]
    count = math.prod(len(axis.sizes) for axis in axes)
    if count * max(positions, default=len(trace.steps)) > _MOST_VISITS:
        raise _too_many_error(min(places)[0], f"and {count:,} sizes are too many to try")


def _too_many_error(origin: Origin, why: str) -> RefusedError:
    hint = "repeat `--shape` to list the sizes that the app needs, or give the range a larger step, as in `32..640:32`"
    return RefusedError(f"{origin} decides by the input's size, {why}", hint)
