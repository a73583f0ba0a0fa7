"""LiteRT on the CPU, through XNNPACK."""

import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ai_edge_litert.interpreter import Interpreter

from ...tensors import Array, Tensors
from .base import Session, Setup, T
from .signatures import signature_as_file


class LiteRtSession(Session):
    maps_files = True

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        if setup.engine.accelerator != "cpu" or setup.engine.half:
            raise RuntimeError("from Python, LiteRT has neither an NPU nor fp16 on the CPU; use `--harness native`")
        with signature_as_file(setup.files[0], setup.entry) as file:
            can_map = file == setup.files[0] or sys.platform != "win32"  # there, a mapped copy could not be deleted
            model = {"model_path": str(file)} if can_map else {"model_content": file.read_bytes()}
            self._interpreter = interpreter = Interpreter(**model, num_threads=setup.engine.threads)
        interpreter.allocate_tensors()
        self._index = {tensor["name"]: tensor["index"] for tensor in interpreter.get_input_details()}
        given = {tensor["name"]: tensor["index"] for tensor in interpreter.get_output_details()}  # names may repeat
        self._outputs = [given[name] for name in setup.outputs]

    def set_inputs(self, feed: Tensors) -> None:
        for name, array in feed.items():
            self._interpreter.set_tensor(self._index[name], array)

    def write_input(self, name: str, write: Callable[[Array], None]) -> None:
        with _dropping_views():
            write(self._interpreter.tensor(self._index[name])())

    def run(self) -> None:
        self._interpreter.invoke()

    def outputs(self) -> list[Array]:
        return [self._interpreter.get_tensor(index) for index in self._outputs]

    def read_outputs(self, read: Callable[[list[Array]], T]) -> T:
        with _dropping_views():
            return read([self._interpreter.tensor(index)() for index in self._outputs])


@contextmanager
def _dropping_views() -> Iterator[None]:
    """The interpreter will not run while a view of its memory exists, and a traceback would hold one."""
    try:
        yield
    except BaseException as error:
        traceback.clear_frames(error.__traceback__)
        raise
