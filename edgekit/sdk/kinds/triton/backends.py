"""Which of Triton's back ends runs a bundle."""

from dataclasses import dataclass

from edgekit.bundle.manifest import TensorManifest
from edgekit.bundle.signature import RuntimeTensor
from edgekit.sdk.kinds.triton.batching import Batching
from edgekit.targets import describe_delegate, describe_target


@dataclass(frozen=True)
class Backend:
    name: str
    file: str  # that it opens in a version's folder
    # The `precision_mode` of ONNX Runtime's TensorRT provider, where that is used. Only its default, FP32, keeps to
    # the types in the file, fp16 among them. Any other lets TensorRT narrow the nodes that were kept in fp32.
    tensorrt_mode: str | None = None

    def __str__(self) -> str:
        provider = " with TensorRT" if self.tensorrt_mode else ""
        return f"the {self.name} back end on `{self.file}`{provider}"


PYTHON = Backend("python", "model.py")


def native_backend(manifest: TensorManifest) -> Backend | None:
    """Triton's own TensorRT back end takes only an engine, which is built for one GPU.

    Its OpenVINO back end is not used either: on a CPU that has bf16 or fp16, it computes in those, unchecked.
    """
    if not describe_delegate(manifest.target, manifest.route.accelerator).runs_in_onnx_runtime:
        return None
    return Backend("onnxruntime", manifest.files[0], "FP32" if describe_target(manifest.target).builds_engine else None)


def beyond_native(manifest: TensorManifest, batching: Batching) -> str | None:
    """A native back end hands each request to the file as it is."""
    for port in (port for size in manifest.each_size for port in (*size.inputs, *size.outputs)):
        if port.runtime != RuntimeTensor(name=port.name, dtype=port.dtype, shape=port.shape):
            return f"its runtime has `{port.name}` in another form than the original"
        if port.valid_range:
            return f"a config cannot refuse values of `{port.name}` that lie outside its range"
        if not port.shape:
            return f"`{port.name}` is a scalar, which Triton holds as an array"
    if describe_target(manifest.target).builds_engine and manifest.precision == "int8":
        return "the native one's int8 mode would let TensorRT narrow the nodes that were kept in floats"
    if manifest.sizes and (not manifest.ranges or any(span.step > 1 for span in manifest.ranges)):
        return "it takes only certain sizes, which a config cannot list"
    if any(span.axis or not batching.most for span in manifest.ranges or ()):
        return "a config cannot refuse sizes outside the range that was checked"
    if batching.most and not batching.is_open:
        return "a small batch must be filled up"
    return None
