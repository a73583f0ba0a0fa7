"""One module a runtime, each with `load(path, inputs, outputs)`. They are imported only in a child process."""

import platform
import sys
from collections.abc import Callable, Iterable
from importlib import import_module, metadata
from pathlib import Path

from edgekit.errors import MachineError
from edgekit.tensors import Array, Tensors

Model = Callable[[Tensors], list[Array]]  # the results are copies, since runtimes reuse their buffers

PACKAGES = {
    "tflite": "ai-edge-litert",
    "ncnn": "ncnn",
    "mnn": "MNN",
    "coreml": "coremltools",
    "ort": "onnxruntime",
    "openvino": "openvino",
}


def installed_version(target: str) -> str:
    try:
        return metadata.version(PACKAGES[target])
    except metadata.PackageNotFoundError:
        message = f"{target} needs the package `{PACKAGES[target]}`, which is not installed"
        raise MachineError(message, "install it; if it has no wheel for this platform, choose another target") from None


def runtime_name(target: str) -> str:
    """What runs this target's models on this machine."""
    if target == "coreml":
        return f"Core ML of macOS {platform.mac_ver()[0]}" if sys.platform == "darwin" else "edgekit's MIL interpreter"
    return f"{PACKAGES[target]} {installed_version(target)}"


def run_all(
    module: str, path: Path, inputs: list[str], outputs: list[str], feeds: Iterable[Tensors], *part: str
) -> list[list[Array]]:
    model = import_module(f"{__name__}.{module}").load(path, inputs, outputs, *part)
    return [model(feed) for feed in feeds]
