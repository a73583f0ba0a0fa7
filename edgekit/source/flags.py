"""Parses the flags that describe a model's inputs: `--shape`, `--const`, `--state`, `--input-range` and so on."""

import ast
import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from edgekit.bundle.signature import AxisRange
from edgekit.errors import InputError, choices_hint
from edgekit.tensors import Array, Shape, ValueRange, cast_exactly, dims_text

Dim = int | str | None  # a size, the name of an open axis, or an open axis with no name
ShapeOption = str | Sequence[str] | Sequence[int] | Mapping[str, str | Sequence[Any]]
ConstOption = str | Sequence[str] | Mapping[str, Any]
StateOption = str | Sequence[str] | Mapping[str, str]
InputRangeOption = str | Sequence[str] | Mapping[str, str | Sequence[float]]
CapacityOption = str | Sequence[str] | Mapping[str, int]
NamesOption = str | Sequence[str]  # `--inputs` and `--outputs`

MOST_SIZES = 16
_RANGE = re.compile(r"(\d{1,9}) *\.\.\.? *(\d{1,9})(?: *: *(\d{1,9}))?")
_SEPARATOR = re.compile(r"[xX,\N{MULTIPLICATION SIGN}]")
_LITERALS = {"true": "1", "false": "0", "inf": "1e999", "infinity": "1e999"}
_RANGE_HINT = "write the least and the greatest value, as in `--input-range NAME=0..255`"


@dataclass(frozen=True)
class Declared:
    """An input or output as the file declares it."""

    name: str
    dtype: np.dtype[Any]
    dims: tuple[Dim, ...] | None  # None when even the rank is open

    def admits(self, shape: Shape) -> bool:
        if self.dims is None:
            return True
        fixed = (dim == size for dim, size in zip(self.dims, shape, strict=True) if isinstance(dim, int))
        return len(shape) == len(self.dims) and all(fixed)

    def __str__(self) -> str:
        return dims_text(self.dims)


def named_values(
    option: ShapeOption | ConstOption, flag: str, inputs: Mapping[str, Declared], only: str | None = None
) -> Iterator[tuple[str, Any]]:
    """An option's values by input name, from a mapping or from `NAME=VALUE` texts. One with no name is for `only`."""
    if isinstance(option, Mapping):
        pairs = list(option.items())
    else:
        is_texts = isinstance(option, list | tuple) and all(isinstance(item, str) for item in option)
        texts = option if is_texts else [str(option)]  # one text, or bare sizes such as (1, 3, 224, 224)
        pairs = [str(text).rpartition("=")[::2] for text in texts]
    for name, value in pairs:
        if not name and not only:
            hint = f"write `--{flag} NAME=VALUE`, where NAME is one of {', '.join(f'`{known}`' for known in inputs)}"
            raise InputError(f"`--{flag} {value}` does not say which input it is for", hint)
        name = name if name in inputs else name.strip() or str(only)
        if name not in inputs:
            raise InputError(f"`--{flag}` names `{name}`, which is not an input", choices_hint(name, inputs))
        yield name, value


def values_by_input(
    option: ShapeOption | ConstOption, flag: str, inputs: Mapping[str, Declared], only: str | None = None
) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, value in named_values(option, flag, inputs, only):
        if name in values:
            raise InputError(f"`--{flag}` is given twice for `{name}`", "give it once for each input")
        values[name] = value
    return values


def parse_shape(value: str | Sequence[int]) -> Shape:
    text = _text(value, ",")
    inner = text.strip().strip("[]()").strip().removesuffix(",")
    sizes = re.split(r"\s*[xX,\N{MULTIPLICATION SIGN}]\s*|\s+", inner) if inner else []
    if not all(re.fullmatch(r"[0-9]{1,18}", size) for size in sizes):
        hint = "write whole sizes, as `1x3x224x224`, `1,3,224,224` or `[1,3,224,224]`"
        raise InputError(f"`{text}` is not a shape", hint)
    return tuple(map(int, sizes))


def parse_sizes(
    shape: ShapeOption, inputs: Mapping[str, Declared], only: str | None
) -> tuple[list[dict[str, Any]], tuple[AxisRange, ...]]:
    """The shapes at each size, from `--shape` repeated or at the top of its ranges, and those ranges.

    An input that is named once keeps its shape throughout. A shape with no name is for the input `only`.
    """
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
        return [{name: values[index % len(values)] for name, values in given.items()} for index in range(count)], ()
    tops = {name: _RANGE.sub(r"\2", ranged[name]) if name in ranged else values[0] for name, values in given.items()}
    return [tops], tuple(span for name, text in ranged.items() for span in _ranges(name, text))


def _text(value: Any, separator: str = "x") -> str:
    return separator.join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def _ranges(name: str, text: str) -> list[AxisRange]:
    spans = []
    for found in _RANGE.finditer(text):
        low, high, step = int(found[1]), int(found[2]), int(found[3] or 1)
        if low >= high or not step or (high - low) % step:
            hint = "write `LOW..HIGH`, or `LOW..HIGH:STEP` with whole steps between the two, such as `32..640:32`"
            raise InputError(f"`{found[0]}` is not a range of sizes", hint)
        axis = len(_SEPARATOR.findall(text[: found.start()]))
        spans.append(AxisRange(input=name, axis=axis, low=low, high=high, step=step))
    return spans


def _is_whole_shape(item: object) -> bool:
    """Not one axis of a shape, such as 3 or "32..640"."""
    return isinstance(item, list | tuple) or (isinstance(item, str) and not re.fullmatch(r"[\d.: ]+", item))


def _constant_error(tensor: Declared, value: object) -> InputError:
    message = f"`{tensor.name}` is {tensor.dtype} {tensor}, so `--const` cannot set it to `{value}`"
    return InputError(message, "give a number, `true` or `false`, or a list such as `[1,2]`")


def parse_constant(tensor: Declared, value: Any) -> Array:
    try:
        parsed = value
        if isinstance(value, str):
            literal = re.sub(r"[a-z]{3,}", lambda word: _LITERALS.get(word[0], word[0]), value.lower().strip())
            parsed = ast.literal_eval(literal)
        array = cast_exactly(np.asarray(parsed), tensor.dtype)
    except (ValueError, SyntaxError):
        array = None
    if array is None:
        raise _constant_error(tensor, value)
    return array


def fill_constant(tensor: Declared, shape: Shape, value: Array) -> Array:
    try:
        return np.full(shape, value.reshape(()) if value.size == 1 else value)
    except ValueError:
        raise _constant_error(tensor, value.tolist()) from None


def parse_states(option: StateOption, inputs: Collection[str], outputs: Collection[str]) -> dict[str, str]:
    """For each output that feeds back, the input that it becomes."""
    texts = [option] if isinstance(option, str) else option
    pairs = texts.items() if isinstance(texts, Mapping) else [_split_state(str(text), outputs) for text in texts]
    states: dict[str, str] = {}
    for output, name in pairs:
        if output not in outputs and output in inputs and name in outputs:
            raise InputError(f"`--state {output}={name}` names the input first", f"write `--state {name}={output}`")
        for given, known, side in ((output, outputs, "output"), (name, inputs, "input")):
            if given not in known:
                raise InputError(f"`--state` names `{given}`, which is not an {side}", choices_hint(str(given), known))
        if output in states or name in states.values():
            raise InputError(f"`--state` names `{output}` or `{name}` twice", "pair each output with one input")
        states[output] = name
    if states and len(states) == len(inputs):
        raise InputError("with `--state`, the model has no input left to feed", "leave its data input out")
    return states


def _split_state(text: str, outputs: Collection[str]) -> tuple[str, str]:
    if "=" not in text:
        raise InputError(f"`--state {text}` is not a pair", "write `--state OUTPUT=INPUT`")
    output = max((name for name in outputs if text.startswith(f"{name}=")), key=len, default=text.partition("=")[0])
    return output.strip(), text[len(output) + 1 :].strip()


def parse_names(option: NamesOption, flag: str, known: Sequence[str]) -> list[str]:
    names = []
    for text in [option] if isinstance(option, str) else option:
        names += [text] if text in known else [name.strip() for name in str(text).split(",")]
    if missing := [name for name in names if name not in known]:
        raise InputError(f"`--{flag}` names `{missing[0]}`, which is not a tensor", choices_hint(missing[0], known))
    return list(dict.fromkeys(names))


def parse_capacities(option: CapacityOption) -> dict[str, int]:
    texts = [option] if isinstance(option, str) else option
    pairs = list(texts.items()) if isinstance(texts, Mapping) else [str(text).rpartition("=")[::2] for text in texts]
    for name, size in pairs:
        if not name or not re.fullmatch(r"0*[1-9][0-9]{0,6}", str(size).strip()):
            hint = "write `--capacity TENSOR=N`, with N from 1 to 9999999"
            raise InputError(f"`--capacity {f'{name}=' * bool(name)}{size}` is not a tensor and a size", hint)
    return {name.strip(): int(size) for name, size in pairs}


def parse_value_range(tensor: Declared, value: Any) -> ValueRange:
    text = _text(value, "..")
    try:
        low, high = map(_parse_number, re.split(r"\.\.|,", text.strip().strip("[]()")))
    except ValueError:
        raise InputError(f"`{text}` is not a range of values", _RANGE_HINT) from None
    if tensor.dtype.kind != "f":
        low, high = math.ceil(low), math.floor(high)
    if low > high:
        raise InputError(f"`{tensor.name}` is {tensor.dtype}, and has no value in the range `{text}`", _RANGE_HINT)
    return low, high


def _parse_number(text: str) -> float:
    if re.fullmatch(r"\s*[-+]?\d+\s*", text):
        return int(text)  # a float would round the largest ids
    if not math.isfinite(number := float(text)):
        raise ValueError(text)
    return number
