"""TensorFlow Lite Micro's reference kernels, which Ethos-U's integer arithmetic is built to match."""

from tflite_micro.python.tflite_micro.runtime import Interpreter

from .base import Session, Setup

_ARENA_BYTES = 2**28  # ample: the budget is judged by Vela's figure


class MicroSession(Session):
    """It knows tensors only by position, which in edgekit's files is that of the manifest."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._interpreter = Interpreter.from_file(str(setup.files[0]), arena_size=_ARENA_BYTES)

    def run(self) -> None:
        for position, name in enumerate(self.setup.inputs):
            self._interpreter.set_input(self.feed[name], position)
        self._interpreter.invoke()
        self.results = [self._interpreter.get_output(position).copy() for position in range(len(self.setup.outputs))]
