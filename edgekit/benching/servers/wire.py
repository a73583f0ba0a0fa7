"""Tensors in KServe's v2 protocol: as JSON, or with Triton's extension as raw bytes after it."""

import json
from typing import Any, NamedTuple

import numpy as np

from edgekit.benching.servers.connection import RequestError, message_of
from edgekit.tensors import Tensors

JSON_LENGTH = "Inference-Header-Content-Length"
DATATYPES = {
    "bool": "BOOL",
    **{f"{sign}int{bits}": f"{sign}int{bits}".upper() for sign in ("", "u") for bits in (8, 16, 32, 64)},
    **{f"float{bits}": f"FP{bits}" for bits in (16, 32, 64)},
}
DTYPES = {datatype: np.dtype(dtype).newbyteorder("<") for dtype, datatype in DATATYPES.items()}


class Inferred(NamedTuple):
    outputs: Tensors
    version: str | None


def encoded(inputs: Tensors, binary: bool) -> tuple[bytes, dict[str, str]]:
    """A request's body and headers. It names no outputs, and so gets all."""
    described: list[dict[str, Any]] = [
        {"name": name, "shape": array.shape, "datatype": DATATYPES[array.dtype.name]}
        | ({"parameters": {"binary_data_size": array.nbytes}} if binary else {"data": array.ravel().tolist()})
        for name, array in inputs.items()
    ]
    if not binary:
        return json.dumps({"inputs": described}).encode(), {}
    head = json.dumps({"inputs": described, "parameters": {"binary_data_output": True}}).encode()
    raw = (array.astype(array.dtype.newbyteorder("<")).tobytes() for array in inputs.values())
    return b"".join((head, *raw)), {"Content-Type": "application/octet-stream", JSON_LENGTH: str(len(head))}


def decoded(body: bytes, json_length: str | None) -> Inferred:
    """Outputs that are not numbers are left out."""
    at = int(json_length or len(body))
    document, outputs = json.loads(body[:at]), {}
    if document.get("error"):
        raise RequestError("server_error", message_of(document))
    for output in document["outputs"]:
        size = (output.get("parameters") or {}).get("binary_data_size")
        if (dtype := DTYPES.get(output["datatype"])) is not None:
            raw = memoryview(body)[at : at + (size or 0)]
            flat = np.array(output["data"], dtype) if size is None else np.frombuffer(raw, dtype)
            outputs[output["name"]] = flat.reshape(output["shape"])
        at += size or 0
    return Inferred(outputs, document.get("model_version"))
