"""LiteRT on the CPU, through XNNPACK."""

from ai_edge_litert.interpreter import Interpreter

from ...tensors import Array, Tensors
from .base import Session, Setup


class LiteRtSession(Session):
    maps_files = True

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        if setup.engine.accelerator != "cpu" or setup.engine.half:
            raise RuntimeError("from Python, LiteRT has neither an NPU nor fp16 on the CPU; use `--harness native`")
        self._interpreter = interpreter = Interpreter(model_path=str(setup.files[0]), num_threads=setup.engine.threads)
        self._subgraph = 0
        if setup.entry:  # only the signature's runner knows its subgraph, and it would copy every tensor twice
            signature = interpreter.get_signature_runner(setup.entry)
            details = [*signature.get_input_details().values(), *signature.get_output_details().values()]
            self._subgraph = signature._subgraph_index
        else:
            details = interpreter.get_input_details() + interpreter.get_output_details()
        self._native = interpreter._interpreter
        self._native.AllocateTensors(self._subgraph)
        self._index = {tensor["name"]: tensor["index"] for tensor in details}

    def set_inputs(self, feed: Tensors) -> None:
        for name, array in feed.items():
            self._native.SetTensor(self._index[name], array, self._subgraph)

    def run(self) -> None:
        self._native.Invoke(self._subgraph)

    def outputs(self) -> list[Array]:
        return [self._native.GetTensor(self._index[name], self._subgraph) for name in self.setup.outputs]
