"""LiteRT's GPU accelerator, on this machine's graphics driver. A software one for Vulkan, such as lavapipe, will do."""

import math
from pathlib import Path

import numpy as np
from ai_edge_litert.compiled_model import CompiledModel
from ai_edge_litert.hardware_accelerator import HardwareAccelerator
from ai_edge_litert.interpreter import Interpreter
from ai_edge_litert.options import GpuOptions, Options

from edgekit.errors import MachineError
from edgekit.isolation import overheard
from edgekit.runners.runtimes import Model
from edgekit.tensors import Array, Tensors

_SIGNATURE = "serving_default"


def load(path: Path, inputs: list[str], outputs: list[str], precision: str) -> Model:
    # With the CPU allowed too, it would report success with nothing on the GPU.
    options = Options(HardwareAccelerator.GPU, gpu_options=GpuOptions(enforce_f32=precision == "fp32"))
    try:
        with overheard() as printed:
            model = CompiledModel.from_file(str(path), options=options)
    except RuntimeError as error:
        if "No adapters found" in printed.getvalue():
            hint = "install a Vulkan driver, such as conda-forge's `mesa-lavapipe`, or drop `--simulate`"
            raise MachineError("LiteRT finds no graphics driver on this machine", hint) from error
        reasons = printed.getvalue().partition("not supported by GPU delegate:")[2].partition(" operations will")[0]
        raise RuntimeError("; ".join(reasons.strip().splitlines()[:-1]) or error) from error
    described = Interpreter(model_path=str(path)).get_signature_runner().get_output_details()
    by_name = {tensor["name"]: (key, math.prod(tensor["shape"]), tensor["dtype"]) for key, tensor in described.items()}
    results = [by_name[name] for name in outputs]

    def run(feed: Tensors) -> list[Array]:
        given = {name: model.create_input_buffer_by_name(_SIGNATURE, name) for name in inputs}
        taken = {key: model.create_output_buffer_by_name(_SIGNATURE, key) for key, _, _ in results}
        for name, buffer in given.items():
            buffer.write(feed[name].ravel())
        model.run_by_name(_SIGNATURE, given, taken)
        return [np.array(taken[key].read(size, dtype)) for key, size, dtype in results]

    return run
