"""`--input-range NAME=LOW..HIGH`: the values that the user says an input takes."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from edgekit.errors import InputError
from edgekit.source.signature import Declared, named_values
from edgekit.tensors import ValueRange

InputRangeOption = str | Sequence[str] | Mapping[str, str | Sequence[float]]

_HINT = "write the least and the greatest value, as in `--input-range NAME=0..255`"


def parse_value_ranges(
    option: InputRangeOption, inputs: Mapping[str, Declared], fed: Sequence[str]
) -> dict[str, ValueRange]:
    """`fed` names the inputs that are neither frozen nor states. If there is only one, its name may be left out."""
    ranges: dict[str, ValueRange] = {}
    for name, value in named_values(option, "input-range", inputs, only=fed[0] if len(fed) == 1 else None):
        if name in ranges:
            raise InputError(f"`--input-range` is given twice for `{name}`", "give it once for each input")
        ranges[name] = _parse_range(inputs[name], value)
    return ranges


def _parse_range(tensor: Declared, value: Any) -> ValueRange:
    text = "..".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    try:
        low, high = map(_parse_number, re.split(r"\.\.|,", text.strip().strip("[]()")))
    except ValueError:
        raise InputError(f"`{text}` is not a range of values", _HINT) from None
    if tensor.dtype.kind != "f":
        low, high = math.ceil(low), math.floor(high)
    if low > high:
        raise InputError(f"`{tensor.name}` is {tensor.dtype}, and has no value in the range `{text}`", _HINT)
    return low, high


def _parse_number(text: str) -> float:
    if re.fullmatch(r"\s*[-+]?\d+\s*", text):
        return int(text)  # a float would round the largest ids
    if not math.isfinite(number := float(text)):
        raise ValueError(text)
    return number
