"""Settles every input's shape from the model, `--shape`, `--const` and the samples."""

import ast
import re
import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx

from edgekit.errors import InputError, RefusedError, choices_hint
from edgekit.tensors import Array, Shape, Spec, Tensors, ValueRange, cast_exactly, dims_text, shape_text

Dim = int | str | None  # a size, the name of an open axis, or an open axis with no name
ShapeOption = str | Sequence[str] | Sequence[int] | Mapping[str, str | Sequence[Any]]
ConstOption = str | Sequence[str] | Mapping[str, Any]

_BATCH_NAME = re.compile(r"batch|^(n|b|bs)$", re.IGNORECASE)
_SEQUENCE_NAME = re.compile(r"seq|time|len|frame|step|^t$", re.IGNORECASE)


class OpenAxisError(InputError):
    """An input has an axis whose size nothing gives."""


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


@dataclass(frozen=True)
class Inputs:
    """The inputs that stay in the signature, and those frozen to a value."""

    specs: dict[str, Spec]
    constants: Tensors
    notes: tuple[str, ...]
    states: Mapping[str, str] = field(default_factory=dict)  # the input that each of these outputs becomes
    most_detections: int = 0  # from `--max-detections`
    value_ranges: Mapping[str, ValueRange] = field(default_factory=dict)  # from `--input-range`

    @property
    def shapes(self) -> dict[str, Shape]:
        return {name: spec.shape for name, spec in self.specs.items()}


def declared(value: onnx.ValueInfoProto) -> Declared:
    tensor = value.type.tensor_type
    known = tensor.elem_type in onnx.helper.get_all_tensor_dtypes()
    dtype = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type) if known else object)
    if dtype.kind not in "biuf" or dtype.type.__module__ != "numpy":
        kind = onnx.TensorProto.DataType.Name(tensor.elem_type).lower() if known else "not a tensor"
        hint = "export the model with float, integer or boolean tensors at its edges"
        raise RefusedError(f"`{value.name}` is {kind}, which the device runtimes cannot take or give", hint)
    return Declared(value.name, dtype, declared_dims(value))


def declared_dims(value: onnx.ValueInfoProto) -> tuple[Dim, ...] | None:
    tensor = value.type.tensor_type
    return tuple(map(_dim, tensor.shape.dim)) if tensor.HasField("shape") else None


def fed_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    weights = {tensor.name for tensor in graph.initializer}  # old exporters list these as inputs too
    return [value for value in graph.input if value.name not in weights]


def _dim(dim: onnx.TensorShapeProto.Dimension) -> Dim:
    if dim.dim_value > 0:
        return dim.dim_value
    return None if dim.dim_param in ("", "?", "None", "-1") else dim.dim_param


def settle_inputs(
    inputs: Sequence[Declared],
    shape: ShapeOption,
    const: ConstOption,
    sampled: Mapping[str, Shape],
    one_file: bool = False,
    states: Collection[str] = (),
) -> Inputs:
    by_name = {tensor.name: tensor for tensor in inputs}
    values = {name: _parse_value(by_name[name], value) for name, value in _by_input(const, "const", by_name).items()}
    free = [name for name in by_name if name not in values]
    if not free:
        raise InputError("the model has no input left to feed", "leave at least one input out of `--const`")

    free = [name for name in free if name not in states] or free  # samples hold no state
    given = _by_input(shape, "shape", by_name, only=free[0] if len(free) == 1 else None)
    shapes = {name: _parse_shape(value) for name, value in given.items()}
    sampled = {name: sampled[name] for name in by_name if name in sampled}
    rows, notes = _rows([by_name[name] for name in free], sampled), list[str]()
    if rows > 1 and (one_file or shapes) and all(shapes[name][:1] == (1,) for name in free if name in shapes):
        sampled |= {name: (1, *sampled[name][1:]) for name in free}
        notes += [] if shapes else [f"the file's {rows} rows are taken as samples; `--shape` sets a larger batch"]
    for name, tensor in by_name.items():
        if name in shapes and not tensor.admits(shapes[name]):
            message = f"the input `{name}` is declared as {tensor}, so it cannot be {shape_text(shapes[name])}"
            raise InputError(message, "only open axes can be set; for another size, export the model again")
        offered = [values[name].shape] if name in values else []
        if name in sampled:  # one saved without its batch axis, or in a stack, still gives the other sizes
            offered += [sampled[name], (1, *sampled[name]), sampled[name][1:], (1, *sampled[name][1:])]
        if fits := list(filter(tensor.admits, offered)):
            shapes.setdefault(name, fits[0])

    notes += _close_open_axes(by_name, shapes)
    specs = {name: Spec(tensor.dtype, shapes[name]) for name, tensor in by_name.items()}
    for name, spec in specs.items():
        spec.check_size(f"the input `{name}`")
    constants = {name: _filled(by_name[name], specs.pop(name).shape, value) for name, value in values.items()}
    return Inputs(specs, constants, tuple(notes))


def _rows(inputs: Sequence[Declared], sampled: Mapping[str, Shape]) -> int:
    """The length of the sampled arrays, if they share it and it lies along every input's batch axis. Otherwise 0."""
    lengths = set()
    for tensor in inputs:
        shape = sampled.get(tensor.name, ())
        stacks = len(shape) > 1 and _batch_axes(tensor) == [0] and tensor.admits((1, *shape[1:]))
        lengths.add(shape[0] if stacks else 0)
    return lengths.pop() if len(lengths) == 1 else 0


def _close_open_axes(inputs: Mapping[str, Declared], shapes: dict[str, Shape]) -> tuple[str, ...]:
    """Complete `shapes` from axes of the same name and from batch axes."""
    sizes = {
        dim: size
        for name, shape in shapes.items()
        for dim, size in zip(inputs[name].dims or (), shape, strict=False)
        if isinstance(dim, str)
    }
    batched, flags = [], []
    asked_for: set[Dim] = set()
    for name, tensor in inputs.items():
        if name in shapes:
            continue
        dims = [sizes.get(dim, dim) if isinstance(dim, str) else dim for dim in tensor.dims or ()]
        for axis in _batch_axes(tensor):
            if not isinstance(dims[axis], int):
                dims[axis] = 1
                batched.append(f"`{name}`")
        shapes[name] = tuple(dim for dim in dims if isinstance(dim, int))
        still_open = {dim for dim in dims if not isinstance(dim, int)}
        if tensor.dims is None or None in still_open or still_open - asked_for:  # one flag sets a named axis for all
            asked_for |= still_open
            template = "x".join(str(dim) if isinstance(dim, int) else "SIZE" for dim in dims) or "SHAPE"
            flags.append((f"`{name}` {tensor}", f"--shape {shlex.quote(f'{name}={template}')}"))
    if flags:
        described, typed = zip(*flags, strict=True)
        hint = f"add `{' '.join(typed)}` with your sizes, or give `.npz` samples to take them from"
        raise OpenAxisError(f"the model leaves sizes open in {' and '.join(described)}", hint)
    return (
        (f"the open batch axis of {', '.join(batched)} was set to 1; `--shape` sets another size",) if batched else ()
    )


def _batch_axes(tensor: Declared) -> list[int]:
    dims = tensor.dims or ()
    if named := [axis for axis, dim in enumerate(dims) if isinstance(dim, str) and _BATCH_NAME.search(dim)]:
        return named[:1]
    return [0] if len(dims) > 1 and not _SEQUENCE_NAME.search(str(dims[0])) else []


def shape_lists(shape: ShapeOption, inputs: Sequence[Declared], unfed: Collection[str]) -> dict[str, list[Any]]:
    """Each input's shapes, in order. A mapping may hold a list of them."""
    by_name = {tensor.name: tensor for tensor in inputs}
    free = [name for name in by_name if name not in unfed]
    lists: dict[str, list[Any]] = {}
    for name, value in named_values(shape, "shape", by_name, only=free[0] if len(free) == 1 else None):
        is_list = isinstance(value, list | tuple) and value and all(map(_is_whole_shape, value))
        lists.setdefault(name, []).extend(value if is_list else [value])
    return lists


def _is_whole_shape(item: object) -> bool:
    """Not one axis of a shape, such as 3 or "32..640"."""
    return isinstance(item, list | tuple) or (isinstance(item, str) and not re.fullmatch(r"[\d.: ]+", item))


def _by_input(
    option: ShapeOption | ConstOption, flag: str, inputs: Mapping[str, Declared], only: str | None = None
) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, value in named_values(option, flag, inputs, only):
        if name in values:
            raise InputError(f"`--{flag}` is given twice for `{name}`", "give it once for each input")
        values[name] = value
    return values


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


def _parse_shape(value: str | Sequence[int]) -> Shape:
    text = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    inner = text.strip().strip("[]()").strip().removesuffix(",")
    sizes = re.split(r"\s*[xX,\N{MULTIPLICATION SIGN}]\s*|\s+", inner) if inner else []
    if not all(re.fullmatch(r"[0-9]{1,18}", size) for size in sizes):
        hint = "write whole sizes, as `1x3x224x224`, `1,3,224,224` or `[1,3,224,224]`"
        raise InputError(f"`{text}` is not a shape", hint)
    return tuple(map(int, sizes))


def _misfit(tensor: Declared, value: object) -> InputError:
    message = f"`{tensor.name}` is {tensor.dtype} {tensor}, so `--const` cannot set it to `{value}`"
    return InputError(message, "give a number, `true` or `false`, or a list such as `[1,2]`")


def _parse_value(tensor: Declared, value: Any) -> Array:
    try:
        parsed = value
        if isinstance(value, str):
            words = {"true": "1", "false": "0", "inf": "1e999", "infinity": "1e999"}
            parsed = ast.literal_eval(
                re.sub(r"[a-z]{3,}", lambda word: words.get(word[0], word[0]), value.lower().strip())
            )
        array = cast_exactly(np.asarray(parsed), tensor.dtype)
    except (ValueError, SyntaxError):
        array = None
    if array is None:
        raise _misfit(tensor, value)
    return array


def _filled(tensor: Declared, shape: Shape, value: Array) -> Array:
    try:
        return np.full(shape, value.reshape(()) if value.size == 1 else value)
    except ValueError:
        raise _misfit(tensor, value.tolist()) from None
