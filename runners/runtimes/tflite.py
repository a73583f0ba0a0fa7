"""LiteRT on the CPU, through XNNPACK."""

from pathlib import Path

from ai_edge_litert.interpreter import Interpreter

from edgekit.runners.runtimes import Model
from edgekit.tensors import Array, Tensors


def load(path: Path, inputs: list[str], outputs: list[str]) -> Model:
    interpreter = Interpreter(model_path=str(path), num_threads=1)
    interpreter.allocate_tensors()
    details = interpreter.get_input_details() + interpreter.get_output_details()
    index = {tensor["name"]: tensor["index"] for tensor in details}

    def run(feed: Tensors) -> list[Array]:
        for name in inputs:
            interpreter.set_tensor(index[name], feed[name])
        interpreter.invoke()
        return [interpreter.get_tensor(index[name]) for name in outputs]

    return run
