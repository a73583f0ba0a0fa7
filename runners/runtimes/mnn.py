"""MNN on the CPU."""

from pathlib import Path
from typing import Any

import numpy as np
from MNN import expr, nn

from edgekit.runners.runtimes import Model
from edgekit.tensors import Array, Tensors

_CPU_AT_HIGH_PRECISION = {"backend": 0, "precision": 1, "numThread": 1}


def load(path: Path, inputs: list[str], outputs: list[str]) -> Model:
    runtime = nn.create_runtime_manager((_CPU_AT_HIGH_PRECISION,))
    module = nn.load_module_from_file(str(path), inputs, outputs, runtime_manager=runtime)
    element_types = {"float32": expr.float, "int32": expr.int, "uint8": expr.uint8}

    def variable(array: Array) -> Any:
        return expr.const(array, list(array.shape), expr.NCHW, element_types[array.dtype.name])

    def run(feed: Tensors) -> list[Array]:
        results = module.forward([variable(feed[name]) for name in inputs])
        if len(results) != len(outputs):  # its only sign of failure
            raise RuntimeError("MNN computed no outputs")
        unpacked = (expr.convert(value, expr.NCHW) if value.data_format == expr.NC4HW4 else value for value in results)
        return [np.array(value.read()) for value in unpacked]

    return run
