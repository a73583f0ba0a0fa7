"""ONNX Runtime on Qualcomm's NPU. On a PC, making the session compiles the model, and running it simulates the NPU."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnxruntime
import onnxruntime_qnn as qnn

from edgekit.runners.runtimes import Model


def session(path: Path, soc_model: str, settings: Mapping[str, str], provider: Mapping[str, str]) -> Any:
    if not (devices := _devices()):
        onnxruntime.register_execution_provider_library(qnn.EP_NAME, qnn.get_library_path())
        devices = _devices()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    for setting in settings.items():
        options.add_session_config_entry(*setting)
    # By default it leaves the first Quantize and the last Dequantize to the CPU.
    htp = {"backend_path": qnn.get_qnn_htp_path(), "soc_model": soc_model, "offload_graph_io_quantization": "0"}
    options.add_provider_for_devices(devices, htp | dict(provider))
    return onnxruntime.InferenceSession(path, options, enable_fallback=0)


def _devices() -> list[Any]:
    return [device for device in onnxruntime.get_ep_devices() if device.ep_name == qnn.EP_NAME]


def load(path: Path, inputs: list[str], outputs: list[str], soc_model: str) -> Model:
    simulator = session(path, soc_model, {}, {})
    return lambda feed: simulator.run(outputs, feed)
