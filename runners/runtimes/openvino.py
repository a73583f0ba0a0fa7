"""OpenVINO on the CPU."""

from pathlib import Path

import openvino

from edgekit.runners.runtimes import Model
from edgekit.tensors import Array, Tensors

# Left to itself it computes in bf16 or fp16 where the CPU has them, and quantizes some activations.
_PLAIN_FP32 = {"INFERENCE_PRECISION_HINT": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": "0"}


def load(path: Path, inputs: list[str], outputs: list[str]) -> Model:
    model = openvino.Core().compile_model(path, "CPU", {**_PLAIN_FP32, "INFERENCE_NUM_THREADS": "1"})

    def run(feed: Tensors) -> list[Array]:
        results = model(feed)
        return [results[model.output(name)] for name in outputs]

    return run
