"""ncnn on the CPU, in plain fp32."""

from pathlib import Path

import ncnn
import numpy as np

from edgekit.runners.runtimes import Model
from edgekit.tensors import Array, Tensors

_SHORTCUTS = ("fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_storage", "vulkan_compute")


def load(path: Path, inputs: list[str], outputs: list[str]) -> Model:
    net = ncnn.Net()
    net.opt.num_threads = 1
    for shortcut in _SHORTCUTS:  # the fp16 ones are on by default, and layers read them as they load
        setattr(net.opt, f"use_{shortcut}", False)
    if net.load_param(str(path)) or net.load_model(str(path.with_suffix(".bin"))):
        raise RuntimeError("ncnn could not load the model")

    def run(feed: Tensors) -> list[Array]:
        results = []
        with net.create_extractor() as extractor:
            for name in inputs:
                # A Mat only borrows the array, and layers that work in place would write to it.
                if extractor.input(name, ncnn.Mat(feed[name]).clone()):
                    raise RuntimeError(f"the model has no input `{name}`")
            for name in outputs:
                failed, mat = extractor.extract(name)
                if failed or mat.empty():
                    raise RuntimeError(f"ncnn could not compute `{name}`")
                results.append(np.array(mat, order="C"))
        return results

    return run
