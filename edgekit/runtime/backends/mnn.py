"""MNN on the CPU. Its wheel has no other back end that works."""

from typing import Any

import numpy as np
from MNN import expr, nn

from ...tensors import Array, Tensors
from .base import Session, Setup
from .entries import entry_as_file

_CPU, _HIGH_PRECISION, _LOW_PRECISION = 0, 1, 2
_ELEMENT_TYPES = {"float32": expr.float, "int32": expr.int, "uint8": expr.uint8}


class MnnSession(Session):
    accelerated_share = 0.0

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        precision = _LOW_PRECISION if setup.engine.half else _HIGH_PRECISION
        config = {"backend": _CPU, "precision": precision, "numThread": setup.engine.threads}
        self._manager = nn.create_runtime_manager((config,))
        names = list(setup.inputs), list(setup.outputs)
        with entry_as_file(setup.files[0], setup.entry) as file:
            self._module = nn.load_module_from_file(str(file), *names, runtime_manager=self._manager)
        described = self._module.get_info()
        self._layouts = {
            name: x.data_format for name, x in zip(described["inputNames"], described["inputs"], strict=True)
        }
        self._given: dict[str, Any] = {}
        self._taken: list[Any] = []

    def set_inputs(self, feed: Tensors) -> None:
        super().set_inputs(feed)  # a variable only borrows its array
        for name, array in feed.items():
            is_packed = (layout := self._layouts[name]) == expr.NC4HW4  # it takes any layout for the declared one
            plain = expr.NCHW if is_packed else layout
            value = expr.const(array, list(array.shape), plain, _ELEMENT_TYPES[array.dtype.name])
            self._given[name] = expr.convert(value, layout) if is_packed else value

    def run(self) -> None:
        self._taken = []
        self._taken = self._module.forward([self._given[name] for name in self.setup.inputs])
        if len(self._taken) != len(self.setup.outputs):  # its only sign of failure
            raise RuntimeError("MNN computed no outputs")

    def outputs(self) -> list[Array]:
        unpacked = (expr.convert(x, expr.NCHW) if x.data_format == expr.NC4HW4 else x for x in self._taken)
        return [np.array(value.read()) for value in unpacked]
