"""The part of `config.pbtxt` that all of a model's versions must agree with: made from a bundle, or read back."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgekit.benching.servers.wire import DATATYPES
from edgekit.bundle.manifest import TensorManifest
from edgekit.bundle.signature import Port
from edgekit.errors import RefusedError
from edgekit.sdk.kinds.triton.backends import PYTHON, Backend
from edgekit.sdk.kinds.triton.pbtxt import Message, read_message

CONFIG, LABELS = "config.pbtxt", "labels.txt"

_PLATFORMS = {"onnxruntime_onnx": "onnxruntime"}  # the older way to name a back end
_USUAL_FILES = {"onnxruntime": "model.onnx", "openvino": "model.xml", "python": PYTHON.file}


@dataclass(frozen=True)
class Tensor:
    name: str
    data_type: str
    dims: tuple[int, ...]  # without the batch, and -1 where they vary; Triton has a scalar as [1]

    def __str__(self) -> str:
        return f"{self.data_type} {list(self.dims or [1])}"


@dataclass(frozen=True)
class Config:
    backend: Backend
    max_batch_size: int
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    policy: str = "all"  # which versions are loaded
    instances: int = 1  # of each of them


def config_of(manifest: TensorManifest, backend: Backend, max_batch_size: int, instances: int = 1) -> Config:
    def tensors(sides: Sequence[tuple[Port, ...]]) -> tuple[Tensor, ...]:
        return tuple(_tensor(ports, bool(max_batch_size)) for ports in zip(*sides, strict=True))

    sizes = manifest.each_size
    inputs, outputs = tensors([size.inputs for size in sizes]), tensors([size.outputs for size in sizes])
    return Config(backend, max_batch_size, inputs, outputs, instances=instances)


def _tensor(ports: Sequence[Port], batched: bool) -> Tensor:
    first = ports[0]
    courses = zip(*(port.shape for port in ports), strict=True)
    dims = tuple(course[0] if len(set(course)) == 1 else -1 for course in courses)
    if first.dtype not in DATATYPES or 0 in dims:
        raise RefusedError(f"Triton has no tensor like `{first.name}`, {first.spec}", "change or cut it off the model")
    return Tensor(first.name, f"TYPE_{DATATYPES[first.dtype]}", dims[batched:])


def read_config(file: Path) -> Config:
    """As it is now, since people tune it by hand."""
    return read_message(file, _config)


def _config(message: Message) -> Config:
    def one(part: Message, field: str, otherwise: Any) -> Any:
        return part.get(field, [otherwise])[-1]

    def tensor(part: Message) -> Tensor:
        dims = one(part, "reshape", {}).get("shape", []) if "reshape" in part else part["dims"]
        return Tensor(one(part, "name", ""), one(part, "data_type", ""), tuple(map(int, dims)))

    platform = one(message, "platform", "")
    name = one(message, "backend", "") or _PLATFORMS.get(platform, platform)
    accelerators = one(one(message, "optimization", {}), "execution_accelerators", {})
    mode = None
    for accelerator in accelerators.get("gpu_execution_accelerator", []):
        if accelerator["name"] == ["tensorrt"]:
            parameters = {one(pair, "key", ""): one(pair, "value", "") for pair in accelerator.get("parameters", [])}
            mode = parameters.get("precision_mode", "FP32")
    return Config(
        Backend(name, one(message, "default_model_filename", _USUAL_FILES.get(name, "")), mode),
        int(one(message, "max_batch_size", 0)),
        tuple(map(tensor, message.get("input", []))),
        tuple(map(tensor, message.get("output", []))),
        next(iter(one(message, "version_policy", {})), "latest"),
        sum(int(one(group, "count", 1)) for group in message.get("instance_group", [])) or 1,
    )


def differences(shared: Config, own: Config) -> Iterator[str]:
    """Why a version that needs `own` cannot be served under `shared`."""
    if own.backend.tensorrt_mode and shared.backend.tensorrt_mode not in (None, own.backend.tensorrt_mode):
        yield "its `precision_mode` lets TensorRT narrow the nodes that a bundle keeps in fp32, so delete that line"
    elif shared.backend != own.backend:
        yield f"it names {shared.backend}, and this bundle needs {own.backend}"
    if shared.max_batch_size > own.max_batch_size:
        takes = f"at most {own.max_batch_size}" if own.max_batch_size else "none"
        yield f"it makes batches of up to {shared.max_batch_size}, and this bundle takes {takes}"
    for side, theirs, ours in (("input", shared.inputs, own.inputs), ("output", shared.outputs, own.outputs)):
        listed, needed = ({tensor.name: str(tensor) for tensor in each} for each in (theirs, ours))
        for name in {**listed, **needed}:
            if (there := listed.get(name, "missing")) != (here := needed.get(name, "missing")):
                yield f"the {side} `{name}` is {there} there, and {here} in this bundle"
