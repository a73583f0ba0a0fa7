"""ncnn, on the CPU or Vulkan."""

import time
from collections.abc import Iterator
from typing import Any

import ncnn
import numpy as np

from ...tensors import Array, Tensors
from .base import OperatorTime, Session, Setup

_BATCH_FIRST = {"batch_index": 0}


class NcnnSession(Session):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._net = net = ncnn.Net()
        net.opt.num_threads, net.opt.use_bf16_storage = setup.engine.threads, False
        net.opt.use_vulkan_compute = on_gpu = setup.engine.accelerator != "cpu"
        # These are on by default, and layers read them as they load.
        net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = setup.engine.half
        if net.load_param(str(setup.files[0])) or net.load_model(str(setup.files[1])):
            raise RuntimeError("ncnn could not load the model")
        if on_gpu:  # with no driver it carries on, on the CPU
            layers = [layer.support_vulkan for layer in net.layers() if layer.type not in ("Input", "Split")]
            self.accelerated_share = sum(layers) / max(len(layers), 1) if net.opt.use_vulkan_compute else 0.0
        self._given: dict[str, Any] = {}
        self._taken: list[Any] = []

    def set_inputs(self, feed: Tensors) -> None:
        # A Mat only borrows the array, and layers that work in place would write to it.
        for name, array in feed.items():
            self._given[name] = ncnn.Mat(array, **(_BATCH_FIRST if name in self.setup.batched else {})).clone()

    def _extractor(self) -> Any:
        extractor = self._net.create_extractor()
        for name, mat in self._given.items():
            if extractor.input(name, mat):
                raise RuntimeError(f"the model has no input `{name}`")
        return extractor

    def run(self) -> None:
        self._taken = []
        with self._extractor() as extractor:
            for name in self.setup.outputs:
                failed, mat = extractor.extract(name)
                if failed or mat.empty():
                    raise RuntimeError(f"ncnn could not compute `{name}`")
                self._taken.append(mat)

    def outputs(self) -> list[Array]:
        mats = (mat.numpy(**_BATCH_FIRST) if self.setup.batched and mat.n > 1 else mat for mat in self._taken)
        return [np.array(mat, order="C") for mat in mats]

    def operator_times(self, runs: int) -> Iterator[OperatorTime]:
        """Each result is asked for in turn. Asking again costs only its unpacking."""
        for _ in range(runs):
            with self._extractor() as extractor:
                for layer in self._net.layers():
                    first, again = (_seconds_to_extract(extractor, layer.tops[0]) for _ in range(2))
                    yield OperatorTime(layer.name, layer.type, max(first - again, 0))


def _seconds_to_extract(extractor: Any, blob: int) -> float:
    start = time.perf_counter()
    extractor.extract(blob)
    return time.perf_counter() - start
