"""Reads the signature of any `.mlpackage` that holds an ML Program."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from edgekit.converters.ready import FileInfo, FileTensor, Reader, lowest_precision
from edgekit.errors import InputError, choices_hint
from edgekit.runtime.mil.package import EDGE_TYPES, FP16, INT4, read_specification

_IOS_OVER_SPECIFICATION = 9  # version 6 came with iOS 15


def _describe_feature(feature: Any) -> FileTensor:
    array = feature.type.multiArrayType
    if not feature.type.HasField("multiArrayType") or array.dataType not in EDGE_TYPES:
        hint = "convert it with `ct.TensorType` for each input and output, in float16, float32 or int32"
        raise InputError(f"`{feature.name}` is not an array of numbers that edgekit can give or take", hint)
    dtype, shape = np.dtype(EDGE_TYPES[array.dataType]), tuple(array.shape)
    if array.WhichOneof("ShapeFlexibility"):
        return FileTensor(feature.name, dtype, (None,) * len(shape), usual_shape=shape)
    return FileTensor(feature.name, dtype, shape or None)


def _describe(files: Sequence[Path], signature: str | None) -> FileInfo:
    _, model = read_specification(files[0])
    if not model.description.ByteSize():
        raise ValueError("it describes no model")
    if not model.mlProgram.functions:
        raise InputError("the package holds no ML Program", 'convert it with `convert_to="mlprogram"`')
    described = {each.name: each for each in model.description.functions}
    if signature is not None and signature not in (known := described or ["main"]):
        raise InputError(f"the package has no function `{signature}`", choices_hint(signature, known))
    entry = (signature or model.description.defaultFunctionName) if described else None
    function, edges = model.mlProgram.functions[entry or "main"], described.get(entry, model.description)
    operations = function.block_specializations[function.opset].operations
    operators = Counter(operation.type for operation in operations if operation.type != "const")
    values = [x for each in operations for x in (*each.outputs, *each.attributes.values())]
    values += [x.value for each in operations for given in each.inputs.values() for x in given.arguments]
    types = {value.type.tensorType.dataType for value in values}
    compressed = any(name.startswith("constexpr_") and name != "constexpr_cast" for name in operators)
    return FileInfo(
        tuple(map(_describe_feature, edges.input)),
        tuple(map(_describe_feature, edges.output)),
        lowest_precision({"int8": operators["quantize"], "w4": INT4 in types, "w8": compressed, "fp16": FP16 in types}),
        operators,
        tuple(described) or ("main",),
        entry,
        oldest_runtime=f"iOS {model.specificationVersion + _IOS_OVER_SPECIFICATION}",
    )


READER = Reader(_describe)
