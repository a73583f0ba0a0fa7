"""Several sizes of a model's inputs: a list from `--shape` repeated, or points across a range such as `32..640`."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from edgekit.bundle.signature import AxisRange
from edgekit.errors import InputError
from edgekit.source.flags import Declared, ShapeOption, named_values

MOST_SIZES = 16
_RANGE = re.compile(r"(\d{1,9}) *\.\.\.? *(\d{1,9})(?: *: *(\d{1,9}))?")
_SEPARATOR = re.compile(r"[xX,\N{MULTIPLICATION SIGN}]")
# Where inside a range to look, and at which remainder by 8, since strided layers round each remainder differently.
_INSIDE = ((0.25, 3), (0.5, 6), (0.75, 5))


@dataclass(frozen=True)
class Sizes:
    shapes: list[dict[str, Any]]  # each is one value of the `shape` option
    ranges: tuple[AxisRange, ...] = ()


def parse_sizes(shape: ShapeOption, inputs: Mapping[str, Declared], only: str | None) -> Sizes:
    """An input that is named once keeps its shape throughout. A shape with no name is for the input `only`."""
    given: dict[str, list[Any]] = {}
    for name, value in named_values(shape, "shape", inputs, only):
        is_list = isinstance(value, list | tuple) and value and all(map(_is_whole_shape, value))
        given.setdefault(name, []).extend(value if is_list else [value])
    ranged = {name: _text(value) for name, values in given.items() for value in values if _RANGE.search(_text(value))}
    counts = {name: len(values) for name, values in given.items() if len(values) > 1}
    if ranged and counts:
        raise InputError("`--shape` has both a range and a list of sizes", "give one or the other")
    if len(set(counts.values())) > 1:
        listed = " and ".join(f"{count} for `{name}`" for name, count in counts.items())
        raise InputError(f"`--shape` lists {listed}", "give each input as many sizes, or one; they pair up in order")
    if (count := max(counts.values(), default=1)) > MOST_SIZES:
        raise InputError(f"`--shape` lists {count} sizes, and the limit is {MOST_SIZES}", "use fewer, or a range")
    if not ranged:
        return Sizes([{name: values[index % len(values)] for name, values in given.items()} for index in range(count)])
    ranges = {name: list(_ranges(name, text)) for name, text in ranged.items()}
    points = [
        {
            name: _shape_at(ranged[name], ranges[name], point) if name in ranges else values[0]
            for name, values in given.items()
        }
        for point in range(len(_INSIDE) + 2)
    ]
    return Sizes(points, tuple(span for spans in ranges.values() for span in spans))


def _text(shape: Any) -> str:
    return "x".join(map(str, shape)) if isinstance(shape, list | tuple) else str(shape)


def _ranges(name: str, text: str) -> list[AxisRange]:
    spans = []
    for found in _RANGE.finditer(text):
        low, high, step = int(found[1]), int(found[2]), int(found[3] or 1)
        if not 0 < low < high or not step or (high - low) % step:
            hint = "write `LOW..HIGH`, or `LOW..HIGH:STEP` with whole steps between the two, such as `32..640:32`"
            raise InputError(f"`{found[0]}` is not a range of sizes", hint)
        axis = len(_SEPARATOR.findall(text[: found.start()]))
        spans.append(AxisRange(input=name, axis=axis, low=low, high=high, step=step))
    return spans


def _shape_at(text: str, spans: Sequence[AxisRange], point: int) -> str:
    """The top, the bottom, and then inside. There an input's axes move apart, so that each shows its own effect."""
    sizes = []
    for turn, span in enumerate(spans):
        steps = (span.high - span.low) // span.step
        share, remainder = _INSIDE[(point + turn) % len(_INSIDE)]
        inside = int(steps * share) // 8 * 8 + remainder if steps > 8 else round(steps * share)
        sizes.append(span.low + span.step * (steps, 0, min(inside, steps))[min(point, 2)])
    return _RANGE.sub(lambda _: str(sizes.pop(0)), text)


def _is_whole_shape(item: object) -> bool:
    """Not one axis of a shape, such as 3 or "32..640"."""
    return isinstance(item, list | tuple) or (isinstance(item, str) and not re.fullmatch(r"[\d.: ]+", item))
