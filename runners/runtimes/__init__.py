"""One module a runtime, each with a `Runtime`. They are imported only in a child process, or on a board."""

import platform
import sys
from collections.abc import Iterable
from importlib import import_module, metadata

from edgekit.errors import MachineError
from edgekit.runners.runtimes.session import Session, Setup
from edgekit.tensors import Array, Tensors

PACKAGES = {
    "tflite": "ai-edge-litert",
    "ncnn": "ncnn",
    "mnn": "MNN",
    "coreml": "coremltools",
    "ort": "onnxruntime",
    "openvino": "openvino",
    "tensorrt": "onnxruntime",  # which checks its ONNX; TensorRT comes with the device's system
}
_OWN_MODULES = {
    ("tensorrt", "cpu"): "ort",
    ("ort", "qualcomm-htp"): "htp",
    ("tflite", "gpu"): "litert_gpu",
    ("tflite", "ethos-u"): "micro",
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


def runtime_class(setup: Setup) -> type[Session]:
    module = _OWN_MODULES.get((setup.target, setup.engine.accelerator), setup.target)
    return import_module(f"{__name__}.{module}").Runtime


def load(setup: Setup) -> Session:
    return runtime_class(setup)(setup)


def run_all(setup: Setup, feeds: Iterable[Tensors]) -> list[list[Array]]:
    return list(map(load(setup), feeds))
