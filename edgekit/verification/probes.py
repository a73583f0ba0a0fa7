"""Inputs beyond the samples that apps meet every day: silence, blank frames, raw pixels, raw audio."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from edgekit.graph.ir import Graph
from edgekit.quantization.masks import only_into_softmax
from edgekit.tensors import Array, Shape, Spec, Tensors, ValueRange
from edgekit.verification.generated import draw_within, index_range

Change = Callable[[str, Array], Array]  # from an input's name and values to its probing values

_QUIET = {"values 100 times smaller": 1e-2, "values 10,000 times smaller": 1e-4}
# What real inputs may hold, where no sample says; and whether that is only so of waveforms and the rows of tables.
GUESSED_RANGES: dict[str, tuple[ValueRange, bool]] = {
    "values from 0 to 1": ((0, 1), False),
    "values from 0 to 255": ((0, 255), False),
    "values of 16-bit audio": ((-32768, 32767), True),
    "values near 1,000": ((998, 1002), True),  # as of air pressure, or years
}
_MOST_ZEROED_ALONE = 4
_COVERED = 0.5  # samples that span this share of a stated range stand for all of it
_JITTER = 1e-6  # a few times fp32's rounding
_JITTERED_INTEGERS = 0.01


def probing_inputs(
    graph: Graph, samples: Sequence[Tensors], fed: Sequence[str], ranges: Mapping[str, ValueRange], generated: bool
) -> Iterator[tuple[str, Callable[[Tensors], Tensors]]]:
    """Each probe's name, and what it makes of a sample. Only signals change: ids, masks and flags stay valid."""
    rng, first = np.random.default_rng(0), samples[0]
    seen = {name: _extremes([sample[name] for sample in samples]) for name in fed}
    signals = [name for name in fed if _is_signal(graph, name, samples)]

    def drawn(own: Mapping[str, ValueRange]) -> Change:
        return lambda name, x: draw_within(rng, Spec(x.dtype, x.shape), own[name]) if name in own else x

    changes: dict[str, Change] = {"zeros": lambda _, x: np.zeros_like(x)}
    if 1 < len(signals) <= _MOST_ZEROED_ALONE:
        changes |= {f"zeros in `{name}`": partial(_zeroed, name) for name in signals}
    changes |= {label: partial(_scaled, factor) for label, factor in _QUIET.items()}
    if generated:
        unknown = [name for name in signals if name not in ranges and not _is_narrow(first[name])]
        rows = [name for name in unknown if _is_row(first[name].shape)]
        for label, (span, rows_only) in GUESSED_RANGES.items():
            changes[label] = drawn(dict.fromkeys(rows if rows_only else unknown, span))
    else:
        images = [name for name in signals if _has_black([sample[name] for sample in samples], seen[name][0])]
        changes["a black image"] = lambda name, x: np.full_like(x, seen[name][0]) if name in images else x
        wider = {name: span for name, span in ranges.items() if name in seen and _spans_more(span, seen[name])}
        changes["all of `--input-range`"] = lambda name, x: (
            _stretched(x, seen[name], wider[name]) if name in wider else x
        )

    def probing(change: Change, sample: Tensors) -> Tensors:
        return sample | {name: _within(change(name, sample[name]), ranges.get(name)) for name in signals}

    made = [first]
    for label, change in changes.items():
        probe = probing(change, first)
        if not any(all(np.array_equal(probe[name], other[name]) for name in signals) for other in made):
            made.append(probe)
            yield label, partial(probing, change)


def jittered(graph: Graph, sample: Tensors, rng: np.random.Generator) -> Tensors:
    """The sample, moved by about as much as rounding moves it."""

    def moved(name: str, x: Array) -> Array:
        if x.dtype.kind == "f":
            return np.asarray(x + rng.standard_normal(x.shape) * _JITTER * (np.abs(x) + 1 * (x == 0)), x.dtype)
        return x ^ (rng.random(x.shape) < _JITTERED_INTEGERS) if _is_integer_signal(graph, name, x) else x

    return {name: moved(name, x) for name, x in sample.items()}


def _is_narrow(x: Array) -> bool:
    """Generated inputs of such a type cover all of it already."""
    return x.dtype.kind in "iu" and x.dtype.itemsize < 4


def _is_integer_signal(graph: Graph, name: str, x: Array) -> bool:
    """Pixels, audio or readings: narrow integers that index nothing, and wide ones that are only cast to floats."""
    value = graph.inputs[name]
    if _is_narrow(x):
        return index_range(graph, value) is None
    return x.dtype.kind in "iu" and all(node.op == "Cast" and node.output.is_float for node in graph.readers[value])


def _is_signal(graph: Graph, name: str, samples: Sequence[Tensors]) -> bool:
    x, readers = samples[0][name], graph.readers[graph.inputs[name]]
    if not readers or (x.dtype.kind != "f" and not _is_integer_signal(graph, name, x)):
        return False
    if len(graph.inputs) == 1:
        return True
    is_mask = all(np.isin(sample[name], (0, 1)).all() for sample in samples) and any(s[name].any() for s in samples)
    return not is_mask and not (x.dtype.kind == "f" and _only_masks_attention(graph, name))


def _only_masks_attention(graph: Graph, name: str) -> bool:
    masking = only_into_softmax(graph)
    return all(reader in masking for reader in graph.readers[graph.inputs[name]])


def _is_row(shape: Shape) -> bool:
    """A waveform, its frames, or a row of a table: not an image or a spectrogram."""
    return len(shape) <= 2 or sum(size > 2 for size in shape) <= 1


def _has_black(arrays: Sequence[Array], least: float) -> bool:
    """Whether they are colour images, whose least value many pixels share."""
    shape = arrays[0].shape
    return len(shape) == 4 and 3 in (shape[1], shape[3]) and sum(int((x == least).sum()) for x in arrays) > 1


def _extremes(arrays: Sequence[Array]) -> ValueRange:
    finite = [x[np.isfinite(x)].astype(np.float64) for x in arrays]
    least, most = min(x.min(initial=math.inf) for x in finite), max(x.max(initial=-math.inf) for x in finite)
    return (float(least), float(most)) if least <= most else (0, 0)


def _spans_more(stated: ValueRange, seen: ValueRange) -> bool:
    return 0 < seen[1] - seen[0] < _COVERED * (stated[1] - stated[0])


def _zeroed(only: str, name: str, x: Array) -> Array:
    return np.zeros_like(x) if name == only else x


def _scaled(factor: float, _: str, x: Array) -> Array:
    return np.asarray(x * factor, x.dtype)


def _stretched(x: Array, seen: ValueRange, stated: ValueRange) -> Array:
    return np.asarray(np.interp(x, seen, stated), x.dtype)


def _within(x: Array, stated: ValueRange | None) -> Array:
    return np.asarray(np.clip(x, *stated), x.dtype) if stated else x
