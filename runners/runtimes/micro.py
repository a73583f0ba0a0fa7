"""TensorFlow Lite Micro's reference kernels, which Ethos-U's integer arithmetic is built to match."""

from pathlib import Path

from tflite_micro.python.tflite_micro.runtime import Interpreter

from edgekit.runners.runtimes import Model
from edgekit.tensors import Array, Tensors

_ARENA_BYTES = 2**28  # ample: the budget is judged by Vela's figure


def load(path: Path, inputs: list[str], outputs: list[str], part: str) -> Model:
    """It knows tensors only by position, which in edgekit's files is that of the manifest."""
    interpreter = Interpreter.from_file(str(path), arena_size=_ARENA_BYTES)

    def run(feed: Tensors) -> list[Array]:
        for position, name in enumerate(inputs):
            interpreter.set_input(feed[name], position)
        interpreter.invoke()
        return [interpreter.get_output(position).copy() for position in range(len(outputs))]

    return run
