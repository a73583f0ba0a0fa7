"""`edgekit check FILE --against ORIGINAL`: holds another converter's file to the check that edgekit's own must pass."""

import logging
import tempfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, cast, get_args

import numpy as np

from edgekit.bundle.accuracy import Accuracy, OutputAccuracy
from edgekit.bundle.common import Findings
from edgekit.converters.base import Candidate
from edgekit.documents import JsonRecord
from edgekit.errors import InputError, RefusedError, some_of
from edgekit.frontends.base import Source
from edgekit.frontends.opening import read_model
from edgekit.isolation import VendorError
from edgekit.metrics.accuracy import Tolerance, judge
from edgekit.paths import UserPath
from edgekit.planning.candidates import check_choice
from edgekit.planning.operators import DisputedModelError
from edgekit.planning.original_runs import OriginalRuns, record_original
from edgekit.planning.preparing import Preparer, rows_for_the_samples
from edgekit.planning.request import CheckRequest, ConvertRequest
from edgekit.ready.files import ReadyFile
from edgekit.ready.fitting import Fitting, Reading, flags_between
from edgekit.ready.matching import Evidence, Pair, parse_matches
from edgekit.runtime.backends import runtime_name, this_machine
from edgekit.runtime.detections import padding_for
from edgekit.runtime.golden import worst_of
from edgekit.runtime.padding import pad_to
from edgekit.samples import SampleFiles, spool
from edgekit.targets import Target
from edgekit.tensors import Shape, Spec, Tensors, shape_text
from edgekit.verification.check import describe_accuracy, evaluate
from edgekit.verification.evaluators.detections import most_detections
from edgekit.verification.generated import ON_GENERATED_INPUTS
from edgekit.verification.reference_data import ReferenceData
from edgekit.vocabulary import Precision

_ABOUT_ITS_INPUTS = ("shape", "const", "samples", "channels", "pixels", "mean", "std")
_ABOUT_THE_ORIGINAL = (*_ABOUT_ITS_INPUTS, "inputs", "outputs", "max_detections", "capacity", "device", "min_sqnr")
_OWN = ("model", "against", "match", "signature", "precision")
_TRIAL_INPUTS = 3
_log = logging.getLogger(__name__)

Run = Callable[[Iterable[Tensors]], list[Tensors]]


class TensorMatch(JsonRecord):
    side: Literal["input", "output"]
    original: str
    file: str
    by: Evidence
    original_shape: Shape
    file_shape: Shape
    axes: tuple[int, ...] | None = None  # the file's tensor is the original's, transposed so
    scale: float | None = None
    zero_point: int | None = None

    def __str__(self) -> str:
        how = f"transposed by {list(self.axes)} to" if self.axes else "as"
        shape = f", {how} {shape_text(self.file_shape)}" * bool(self.axes or self.file_shape != self.original_shape)
        quantized = f", with scale {self.scale:.6g} and zero point {self.zero_point}" if self.scale else ""
        return f"`{self.original}` is the file's `{self.file}`, by {self.by}{shape}{quantized}"


class Audit(JsonRecord):
    model: str
    original: str
    target: Target
    precision: Precision  # whose gate was applied
    matches: tuple[TensorMatch, ...]
    accuracy: Accuracy | None  # None if the outputs could not be compared at all
    failure: str | None = None  # why the file is wrong
    notes: tuple[str, ...] = ()

    @property
    def verdict(self) -> str:
        return f"{self.target} {self.precision}, {'wrong' if self.failure else 'right'} against {self.original}"

    def findings(self) -> Findings:
        lines: Findings = [(match.side, str(match)) for match in self.matches]
        if accuracy := self.accuracy:
            lines.append(("accuracy", str(accuracy)))
            lines += [("", f"`{each.name}`: {each}") for each in accuracy.outputs if accuracy.outputs[1:]]
            lines += [("beyond", accuracy.beyond)] * bool(accuracy.beyond and not self.failure)
        return lines


@dataclass(frozen=True)
class _Recorded:
    """The original's part, with or without a graph."""

    inputs: dict[str, Spec]
    constants: Tensors
    feeds: Sequence[Tensors]
    outputs: Sequence[Tensors]
    compare: Callable[[Run, Target, Tolerance], tuple[Accuracy, str]]  # the figures, and any fault
    notes: tuple[str, ...]
    half_precision: bool
    is_quantized: bool = False
    own_floor_db: float | None = None  # how closely it follows itself, if it computes in integers
    unread: Sequence[str] = ()
    sized_by_data: Sequence[str] = ()
    hidden: Sequence[str] = ()  # outputs that only edgekit's own builds have


def audit(request: CheckRequest) -> Audit:
    given = [field.name for field in fields(request) if request.is_given(field.name)]
    if flag := next((name for name in given if name not in (*_ABOUT_THE_ORIGINAL, *_OWN)), None):
        raise InputError(f"`--{flag.replace('_', '-')}` does not apply with `--against`", "drop it")
    check_choice("precision", request.precision, ("auto", *get_args(Precision)))
    options: dict[str, Any] = {name: getattr(request, name) for name in given if name in _ABOUT_THE_ORIGINAL}
    options.setdefault("device", "host")
    original = ConvertRequest(cast(UserPath, request.against), **options)
    original.check_graph_options()
    file = ReadyFile.read(cast(UserPath, request.model), request.signature)
    precision = file.info.precision if request.precision == "auto" else cast(Precision, request.precision)
    source = read_model(cast(UserPath, request.against), request.inputs, request.outputs)
    with spool(request.samples) as given_samples, tempfile.TemporaryDirectory(prefix="edgekit-ready-") as folder:
        samples = source.samples(given_samples)
        original.preprocessing.check(samples.kind if samples else None)
        recorded = _record(source, samples, original, file.target)
        if file.info.precision in ("int8", "a16w8") and not samples and not recorded.is_quantized:
            message = (
                f"`{file.label}` is quantized for the range of real inputs, which generated ones would not keep to"
            )
            raise InputError(message, "add `--samples`")
        tolerance = _tolerance(original, precision, recorded)
        fitting = _fit(file, Path(folder), source, recorded, request)
        _log.info("Checking %s against %s", file.label, source.located.label)
        reading = fitting.plain_reading()
        accuracy, fault = _compare(fitting, reading, recorded, tolerance)
        if fault and (other := fitting.better_reading(reading)):
            raise _ambiguity(file, reading, other, fault)
    matches = [_describe("input", pair) for pair in reading.inputs] + [_describe("output", x) for x in reading.outputs]
    return Audit(
        model=file.label,
        original=source.located.label,
        target=file.target,
        precision=precision,
        matches=tuple(matches),
        accuracy=accuracy,
        failure=f"`{file.label}` is wrong: {fault}" if fault else None,
        notes=(*recorded.notes, *_list_notes(file, reading, recorded, bool(fault))),
    )


def _tolerance(request: ConvertRequest, precision: Precision, recorded: _Recorded) -> Tolerance:
    """As for a build of that precision, but that `--min-sqnr` counts at fp32 too."""
    floor: float | None = request.floor_for(request.profiles[0])
    if request.min_sqnr is None and recorded.own_floor_db is not None:
        floor = min(request.floor_for(request.profiles[0]), recorded.own_floor_db)
    elif request.min_sqnr is None and precision == "fp32":
        floor = None
    return Tolerance(floor, recorded.half_precision)


def _fit(file: ReadyFile, folder: Path, source: Source, recorded: _Recorded, request: CheckRequest) -> Fitting:
    specs = recorded.inputs | {name: Spec(array.dtype, array.shape) for name, array in recorded.constants.items()}
    inputs = {tensor.name: specs[tensor.name] for tensor in source.declared_inputs()}
    first = recorded.outputs[0]
    outputs = {name: Spec(array.dtype, array.shape) for name, array in first.items() if name not in recorded.hidden}
    stated = parse_matches(request.match, (inputs, file.info.inputs), (outputs, file.info.outputs))
    few = range(min(len(recorded.feeds), _TRIAL_INPUTS))
    feeds, expected = ([runs[index] for index in few] for runs in (recorded.feeds, recorded.outputs))
    loose = recorded.unread, recorded.sized_by_data
    return Fitting(file.copy_to(folder), inputs, outputs, recorded.constants, *loose, stated, feeds, expected)


def _compare(
    fitting: Fitting, reading: Reading, recorded: _Recorded, tolerance: Tolerance
) -> tuple[Accuracy | None, str]:
    def run(feeds: Iterable[Tensors]) -> list[Tensors]:
        return [
            {name: raw[name] for name in recorded.hidden if name in raw}
            | {pair.name: pair.as_original(raw[pair.tensor.name]) for pair in reading.outputs}
            for raw in fitting.run(reading.inputs, feeds)
        ]

    if reading.fault:
        return None, reading.fault
    try:
        return recorded.compare(run, fitting.copy.file.target, tolerance)
    except VendorError as error:
        return None, f"it fails on an input that the original takes: {error}"


def _ambiguity(file: ReadyFile, plain: Reading, other: Reading, fault: str) -> InputError:
    """A reading that was found by its values proves nothing, as it would also hide swapped outputs or axes."""
    message = (
        f"the tensors of `{file.label}` can be matched in more than one way: by names, order and shapes, {fault}; "
        f"matched otherwise, it reaches {other.figure_db:.1f} dB"
    )
    hint = f"if the converter meant that, add `{flags_between(plain, other)}`; if not, the file is wrong"
    return InputError(message, hint)


def _describe(side: Literal["input", "output"], pair: Pair) -> TensorMatch:
    is_quantized = pair.spec.dtype.kind == "f" and pair.tensor.scale
    return TensorMatch(
        side=side,
        original=pair.name,
        file=pair.tensor.name,
        by=pair.by,
        original_shape=pair.spec.shape,
        file_shape=pair.layout.shape,
        axes=pair.layout.axes,
        scale=pair.tensor.scale if is_quantized else None,
        zero_point=pair.tensor.zero_point if is_quantized else None,
    )


def _list_notes(file: ReadyFile, reading: Reading, recorded: _Recorded, is_wrong: bool) -> Iterable[str]:
    if file.info.keeps_state:
        yield "the file keeps a state from call to call; it was reset for each input, as an app must do too"
    if batched := [f"`{pair.tensor.name}`" for pair in reading.inputs if pair.layout.batched]:
        yield f"the first axis of {some_of(batched)} was given to the runtime as its batch"
    if is_wrong and any(pair.by == "order" for pair in (*reading.inputs, *reading.outputs)):
        yield "some tensors were paired only by their order; `--match ORIGINAL=FILE` pairs them otherwise"
    used = (*(pair.tensor.name for pair in reading.outputs), *recorded.hidden)
    if not reading.fault and (extra := [f"`{x.name}`" for x in file.info.outputs if x.name not in used]):
        yield f"not checked, as the original has no such output: {some_of(extra)}"


def _record(source: Source, files: SampleFiles | None, request: ConvertRequest, target: Target) -> _Recorded:
    limits: dict[str, Any] = {"max_detections": request.max_detections, "capacity": request.capacity}
    signatures = source.signatures(request.shape, request.const, files, **limits)
    if signatures.each[1:] or signatures.largest.ranges:
        raise InputError("a ready file is checked at one size", "give `--shape` once for each input, with no range")
    preparer = Preparer(source, request, [Candidate(target)])  # in fp32, so that no sample is set apart to calibrate
    try:
        model = preparer.prepare([preparer.load(signatures.largest, files, signatures)])
    except RefusedError as refusal:
        return _without_graph(record_original(source, files, request).listed[0], refusal)
    if rows := rows_for_the_samples(model):
        return _record(source, files, replace(request, max_detections=rows), target)
    return _with_graph(model.largest.reference)


def _with_graph(reference: ReferenceData) -> _Recorded:
    model, layout = reference.model, reference.model.detections
    if model.padding.noise:
        hint = "cut it after its random operators, with `--inputs`, and convert that part"
        raise InputError("the original draws random numbers, so no other file gives its outputs", hint)
    if layout and not most_detections(reference):
        hint = "give `--samples` in which it finds something"
        raise InputError("the original detects nothing in these inputs, so a wrong file would pass", hint)

    def compare(run: Run, target: Target, tolerance: Tolerance) -> tuple[Accuracy, str]:
        found = evaluate(lambda feeds: [*map(partial(_as_a_build_gives, reference), run(feeds))], reference, tolerance)
        return describe_accuracy(found, target, reference, tolerance), found.fault

    varying = [name for length in model.padding.outputs for name, _ in length.axes]
    return _Recorded(
        model.inputs.specs,
        reference.constants,
        reference.inputs,
        reference.outputs,
        compare,
        (*model.inputs.notes, *reference.notes()),
        model.half_precision,
        is_quantized=bool(model.prequantized),
        own_floor_db=reference.own_rounding.floor_db if reference.own_rounding else None,
        unread=[
            name
            for name, x in model.graph.inputs.items()
            if not model.graph.readers[x] and x not in model.graph.outputs.values()
        ],
        sized_by_data=[*varying, *(layout.axes if layout else ())],
        hidden=[*model.padding.hidden_outputs, *([layout.count] if layout else ())],
    )


def _as_a_build_gives(reference: ReferenceData, run: Tensors) -> Tensors:
    """The evaluators take results of fixed shapes, with counts and lengths. Raises VendorError if one is too large."""
    model, run = reference.model, dict(run)
    if layout := model.detections:
        for name, axis in layout.axes.items():
            if run[name].ndim == len(shape := model.outputs[name].shape):
                rows = run[name].take(range(min(run[name].shape[axis], layout.most)), axis)
                run.setdefault(layout.count, np.array([rows.shape[axis]], np.int32))
                run[name] = pad_to(rows, shape, padding_for(rows.dtype)) if _lies_within(rows.shape, shape) else rows
    fits = all(_lies_within(array.shape, model.outputs[name].shape) for name, array in run.items())
    if (padded := reference.original.padded) and fits and not run.keys() >= set(model.padding.hidden_outputs):
        run = padded.pad(run, [*model.outputs])
    for name, spec in model.outputs.items():
        if name in run and run[name].shape != spec.shape:
            raise VendorError(f"the output `{name}` is then {shape_text(run[name].shape)}, unlike the original's")
    return run


def _lies_within(shape: Shape, room: Shape) -> bool:
    return len(shape) == len(room) and all(size <= most for size, most in zip(shape, room, strict=True))


def _without_graph(runs: OriginalRuns, refusal: RefusedError) -> _Recorded:
    """Probes need a graph, so each output is only compared on the samples."""

    def compare(run: Run, target: Target, tolerance: Tolerance) -> tuple[Accuracy, str]:
        pairs = list(zip(runs.outputs, run(runs.feeds), strict=True))
        worst = {
            name: worst_of(judge(want[name][None], have[name][None], tolerance) for want, have in pairs)
            for name in runs.outputs[0]
        }
        accuracy = Accuracy(
            machine=this_machine(),
            runtime=runtime_name(target),
            reference=runs.engine,
            inputs="samples" if runs.samples else "generated",
            count=len(pairs),
            held_to="rounding" if tolerance.min_sqnr_db is None else "floor",
            min_sqnr_db=tolerance.min_sqnr_db,
            outputs=tuple(
                OutputAccuracy(name=name, sqnr_db=x.sqnr_db, agreement=x.agreement) for name, x in worst.items()
            ),
        )
        return accuracy, next((f"the output `{name}` {x.fault}" for name, x in worst.items() if x.fault), "")

    if isinstance(refusal, DisputedModelError):
        raise InputError(f"the original is no reference, since {refusal.message}", refusal.hint) from None
    notes = [*runs.inputs.notes, f"no probes were run, since {' '.join(refusal.message.split())}"]
    varying = [name for name in runs.outputs[0] if len({run[name].shape for run in runs.outputs}) > 1]
    return _Recorded(
        runs.inputs.specs,
        runs.inputs.constants,
        runs.feeds,
        runs.outputs,
        compare,
        (*notes, *[ON_GENERATED_INPUTS] * (not runs.samples)),
        half_precision=any(array.dtype == np.float16 for array in runs.outputs[0].values()),
        sized_by_data=varying,
    )
