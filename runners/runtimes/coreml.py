"""Core ML on a Mac's CPU. No other system has it, so there edgekit's MIL interpreter runs the saved package."""

import sys
from pathlib import Path

import numpy as np

from edgekit.runners.mil.interpreter import Interpreter
from edgekit.runners.mil.package import read_package
from edgekit.runners.runtimes import Model
from edgekit.tensors import Array, Tensors


def load(path: Path, inputs: list[str], outputs: list[str]) -> Model:
    if sys.platform == "darwin":
        import coremltools

        predict = coremltools.models.MLModel(str(path), compute_units=coremltools.ComputeUnit.CPU_ONLY).predict
    else:
        predict = Interpreter(read_package(path)).run

    def run(feed: Tensors) -> list[Array]:
        results = predict({name: feed[name] for name in inputs})
        return [np.array(results[name]) for name in outputs]

    return run
