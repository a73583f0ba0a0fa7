"""Reads the signature of any `.tflite` file. It needs no kernels, so it also reads one that LiteRT cannot run."""

import mmap
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from edgekit.bundle.metadata import ModelMetadata
from edgekit.bundle.tflite_metadata import read_metadata
from edgekit.converters.ready import FileInfo, FileTensor, Reader, lowest_precision
from edgekit.errors import InputError, choices_hint
from edgekit.isolation import capture_output
from edgekit.tensors import Shape
from edgekit.vocabulary import Precision

_USUAL_SIGNATURE = "serving_default"
_LIMITS_OF_C = {
    "Variable tensors": "LiteRT's C library takes no variable tensors, such as a fused LSTM's state",
    "set custom allocation": "LiteRT's C library takes no output whose shape is worked out as the model runs",
}
_TYPES = ("bool", *(f"{kind}int{bits}" for kind in ("", "u") for bits in (8, 16, 32, 64)))
_TYPES += ("float16", "float32", "float64")


def _names_of(enumeration: type) -> dict[int, str]:
    return {number: name for name, number in vars(enumeration).items() if name.isupper()}


def _items(table: Any, field: str) -> Iterator[Any]:
    return map(getattr(table, field), range(getattr(table, f"{field}Length")()))


def _signatures(model: Any) -> dict[str, Any]:
    return {each.SignatureKey().decode(): each for each in _items(model, "SignatureDefs") if each.SignatureKey()}


def _choose_signature(known: Sequence[str], asked: str | None) -> str | None:
    if asked is not None and asked not in known:
        hint = choices_hint(asked, known) if known else "it has none, so drop `--signature`"
        raise InputError(f"the file has no signature `{asked}`", hint)
    if asked is None and len(known) > 1 and _USUAL_SIGNATURE not in known:
        raise InputError(f"the file has {len(known)} signatures", f"add `--signature NAME`; {choices_hint('', known)}")
    return asked or (_USUAL_SIGNATURE if _USUAL_SIGNATURE in known else next(iter(known), None))


def _describe(files: Sequence[Path], signature: str | None) -> FileInfo:
    from ai_edge_litert import schema_py_generated as schema

    if (content := files[0].read_bytes())[4:8] != b"TFL3":
        raise ValueError("it does not begin as one")
    model, types = schema.Model.GetRootAs(content), _names_of(schema.TensorType)
    for buffer in _items(model, "Buffers"):
        buffer.DataAsNumpy()  # raises if it lies past the end
        if buffer.Offset() + buffer.Size() > len(content):
            raise ValueError("its weights lie past its end")
    signatures = _signatures(model)
    chosen = signatures.get(entry := _choose_signature(list(signatures), signature) or "")
    graph = model.Subgraphs(chosen.SubgraphIndex() if chosen else 0)
    tensors, builtins = list(_items(graph, "Tensors")), _names_of(schema.BuiltinOperator)
    codes = [
        (code.CustomCode() or b"").decode(errors="replace")
        or builtins.get(number := max(code.BuiltinCode(), code.DeprecatedBuiltinCode()), f"operator {number}")
        for code in _items(model, "OperatorCodes")
    ]
    operators = Counter(codes[operator.OpcodeIndex()] for operator in _items(graph, "Operators"))

    def describe_side(side: str) -> tuple[FileTensor, ...]:
        keys = {each.TensorIndex(): each.Name().decode() for each in _items(chosen, side)} if chosen else {}
        indices = dict.fromkeys(_items(graph, side))
        return tuple(_describe_tensor(tensors[index], keys.get(index), types) for index in indices)

    return FileInfo(
        describe_side("Inputs"),
        describe_side("Outputs"),
        _find_precision(model, tensors, types),
        operators,
        tuple(signatures),
        entry or None,
        keeps_state=any(tensor.IsVariable() for tensor in tensors) or "ASSIGN_VARIABLE" in operators,
        metadata=ModelMetadata() if chosen and chosen.SubgraphIndex() else read_metadata(content),
    )


def _describe_tensor(tensor: Any, key: str | None, types: Mapping[int, str]) -> FileTensor:
    name, kind = (tensor.Name() or b"").decode(), types.get(tensor.Type(), "of an unknown type").lower()
    if kind not in _TYPES:
        raise InputError(f"`{key or name}` is {kind}", "edgekit takes only tensors of numbers or booleans")
    sizes = _items(tensor, "ShapeSignature" if tensor.ShapeSignatureLength() else "Shape")
    dims, qparams = tuple(None if size < 0 else size for size in sizes), tensor.Quantization()
    has_scale = qparams and qparams.ScaleLength() == 1 and qparams.Scale(0) > 0 and "int" in kind
    scale = qparams.Scale(0) if has_scale else None
    zero_point = (qparams.ZeroPoint(0) if qparams.ZeroPointLength() else 0) if has_scale else None
    return FileTensor(key or name, np.dtype(kind), dims, (name,), scale, zero_point)


def _find_precision(model: Any, tensors: Sequence[Any], types: Mapping[int, str]) -> Precision:
    weights, activations = set[str | None](), set[str | None]()
    for tensor in tensors:
        buffer, qparams, kind = model.Buffers(tensor.Buffer()), tensor.Quantization(), types.get(tensor.Type())
        if kind == "FLOAT16" or (qparams and (qparams.ScaleLength() or qparams.DetailsType())):
            (weights if buffer.DataLength() or buffer.Size() else activations).add(kind)
    bytes_ = {"INT8", "UINT8"}
    return lowest_precision(
        {
            "int8": activations & bytes_,
            "a16w8": "INT16" in activations,
            "w4": weights & {"INT4", "INT2"},
            "w8": weights & bytes_,
            "fp16": "FLOAT16" in weights | activations,
        }
    )


def _set_shapes(copy: Path, entry: str | None, shapes: Mapping[str, Shape]) -> bool:
    """Each delegate, and each of LiteRT's interfaces, prepares a model for the shapes that its file holds."""
    from ai_edge_litert.schema_py_generated import Model

    with copy.open("r+b") as stream:
        model, changed = Model.GetRootAs(mmap.mmap(stream.fileno(), 0)), False
    graph = model.Subgraphs(_signatures(model)[entry].SubgraphIndex() if entry else 0)
    for tensor in map(graph.Tensors, _items(graph, "Inputs")):
        if tuple(_items(tensor, "Shape")) != (shape := shapes[tensor.Name().decode()]):
            tensor.ShapeAsNumpy()[:], changed = shape, True
    return changed


def _why_not_from_c(copy: Path, info: FileInfo) -> str | None:
    """LiteRT's C library has only the compiled model, which takes less than Python's interpreter."""
    from ai_edge_litert.compiled_model import CompiledModel
    from ai_edge_litert.interpreter import Interpreter

    from edgekit.runtime.backends.signatures import signature_as_file

    with signature_as_file(copy, info.entry) as file:
        (interpreter := Interpreter(str(file))).allocate_tensors()
        with suppress(ValueError):  # an output has no memory yet
            if not info.keeps_state:
                for output in interpreter.get_output_details():
                    interpreter.get_tensor(output["index"])
                return None
    try:
        with capture_output() as printed:
            model = CompiledModel.from_file(str(copy))
            index = model.get_signature_index(info.entry) if info.entry else 0
            buffers = model.create_input_buffers(index), model.create_output_buffers(index)
            for _ in range(2):
                model.run_by_index(index, *buffers)
    except RuntimeError as error:
        said = f"{error} {printed.getvalue()}"
        return next((reason for sign, reason in _LIMITS_OF_C.items() if sign in said), None)
    return None


READER = Reader(_describe, set_shapes=_set_shapes, why_not_from_c=_why_not_from_c)
