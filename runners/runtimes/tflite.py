"""LiteRT on the CPU, through XNNPACK."""

from ai_edge_litert.interpreter import Interpreter

from edgekit.runners.runtimes.session import Session, Setup
from edgekit.tensors import Array, Tensors


class Runtime(Session):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        if setup.engine.accelerator != "cpu" or setup.engine.half:
            raise RuntimeError("from Python, LiteRT has neither an NPU nor fp16 on the CPU; use `--harness native`")
        self._interpreter = interpreter = Interpreter(model_path=str(setup.files[0]), num_threads=setup.engine.threads)
        interpreter.allocate_tensors()
        details = interpreter.get_input_details() + interpreter.get_output_details()
        self._index = {tensor["name"]: tensor["index"] for tensor in details}

    def set_inputs(self, feed: Tensors) -> None:
        for name, array in feed.items():
            self._interpreter.set_tensor(self._index[name], array)

    def run(self) -> None:
        self._interpreter.invoke()

    def outputs(self) -> list[Array]:
        return [self._interpreter.get_tensor(self._index[name]) for name in self.setup.outputs]
