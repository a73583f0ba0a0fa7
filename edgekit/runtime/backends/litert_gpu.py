"""LiteRT's GPU accelerator, on this machine's graphics driver. A software one for Vulkan, such as lavapipe, will do."""

import math

import numpy as np
from ai_edge_litert.compiled_model import CompiledModel
from ai_edge_litert.hardware_accelerator import HardwareAccelerator
from ai_edge_litert.options import GpuOptions, Options

from ...errors import MachineError
from ...isolation import capture_output
from ...tensors import Array, Tensors
from .base import Session, Setup


class LiteRtGpuSession(Session):
    accelerated_share = 1.0

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._model = _compile(str(setup.files[0]), setup.engine.half)
        self._entry = setup.entry or self._model.get_signature_by_index(0)["key"]  # a file with none is given one
        sides = (self._model.get_input_tensor_details(self._entry), self._model.get_output_tensor_details(self._entry))
        self._keys = {tensor["name"]: key for side in sides for key, tensor in side.items()}
        self._given = {key: self._model.create_input_buffer_by_name(self._entry, key) for key in sides[0]}
        self._taken = {key: self._model.create_output_buffer_by_name(self._entry, key) for key in sides[1]}

    def set_inputs(self, feed: Tensors) -> None:
        for name, array in feed.items():
            self._given[self._keys[name]].write(array.ravel())

    def run(self) -> None:
        self._model.run_by_name(self._entry, self._given, self._taken)

    def outputs(self) -> list[Array]:
        return [
            np.array(self._taken[self._keys[name]].read(math.prod(spec.shape), spec.dtype.type))
            for name, spec in self.setup.outputs.items()
        ]


def _compile(path: str, half: bool) -> CompiledModel:
    # With the CPU allowed too, it would report success with nothing on the GPU.
    options = Options(HardwareAccelerator.GPU, gpu_options=GpuOptions(enforce_f32=not half))
    try:
        with capture_output() as printed:
            return CompiledModel.from_file(path, options=options)
    except RuntimeError as error:
        if "No adapters found" in printed.getvalue():
            hint = "install a Vulkan driver, such as conda-forge's `mesa-lavapipe`, or drop `--simulate`"
            raise MachineError("LiteRT finds no graphics driver on this machine", hint) from error
        reasons = printed.getvalue().partition("not supported by GPU delegate:")[2].partition(" operations will")[0]
        raise RuntimeError("; ".join(reasons.strip().splitlines()[:-1]) or error) from error
