"""ONNX Runtime on the CPU."""

from pathlib import Path

import onnxruntime

from edgekit.runners.runtimes import Model


def load(path: Path, inputs: list[str], outputs: list[str]) -> Model:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    if path.suffix == ".onnx":  # an NPU's file: this CPU's integer kernels could saturate where the NPU's do not
        options.add_session_config_entry("session.disable_quant_qdq", "1")
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda feed: session.run(outputs, feed)
