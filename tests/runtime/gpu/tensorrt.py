"""TensorRT's Python API, as far as edgekit calls it, on ONNX Runtime. An engine is the model and its input shapes.

Each build adds a line to `builds.txt`, and $BUILD may be `refuse` or `crash`.
"""

import ctypes
import json
import os
from enum import IntEnum
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnxruntime

__version__ = os.environ.get("RELEASE", "10.3.0")
NetworkDefinitionCreationFlag = IntEnum("NetworkDefinitionCreationFlag", {"STRONGLY_TYPED": 1})
BuilderFlag = IntEnum("BuilderFlag", {"TF32": 7})
_TYPES = {"tensor(float)": np.float32, "tensor(int64)": np.int64}


class ILogger:
    Severity = IntEnum("Severity", "INTERNAL_ERROR ERROR WARNING", start=0)


class IProfiler:
    pass


def init_libnvinfer_plugins(logger, namespace):
    return True


def _session(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options)


class OnnxParser:
    num_errors = 1

    def __init__(self, network, logger):
        self._network = network

    def parse(self, model):
        inputs = [
            SimpleNamespace(name=x.name, shape=[size if isinstance(size, int) else -1 for size in x.shape])
            for x in _session(model).get_inputs()
        ]
        vars(self._network).update(model=model, num_inputs=len(inputs), get_input=inputs.__getitem__, inputs=inputs)
        return os.environ.get("BUILD") != "refuse"

    def get_error(self, index):
        return SimpleNamespace(node_name=lambda: "conv0", desc=lambda: "no such layer")


class _Profile(dict):
    def set_shape(self, input, min, opt, max):
        self[input] = opt


class Builder:
    def __init__(self, logger):
        self._flags, self._profile = {BuilderFlag.TF32}, {}

    def create_network(self, flags=0):
        return SimpleNamespace(flags=flags)

    def create_builder_config(self):
        return SimpleNamespace(clear_flag=self._flags.remove, add_optimization_profile=self._profile.update)

    def create_optimization_profile(self):
        return _Profile()

    def build_serialized_network(self, network, config):
        assert network.flags == 2 and not self._flags
        with Path(__file__).with_name("builds.txt").open("a") as log:
            log.write("built\n")
        if os.environ.get("BUILD") == "crash":
            os.abort()
        shapes = {x.name: x.shape for x in network.inputs} | self._profile
        return json.dumps(shapes).encode() + b"\n" + network.model + b"end"


class Runtime:
    def __init__(self, logger):
        pass

    def deserialize_cuda_engine(self, serialized_engine):
        shapes, _, model = serialized_engine.partition(b"\n")
        return _Engine(json.loads(shapes), _session(model[:-3])) if model.endswith(b"end") else None


class _Engine:
    """And its one context."""

    profiler = None

    def __init__(self, shapes, session):
        self._shapes, self._session, self._addresses = shapes, session, {}
        self._names = [tensor.name for tensor in (*session.get_inputs(), *session.get_outputs())]
        self.num_io_tensors, self.get_tensor_name = len(self._names), self._names.__getitem__

    def create_execution_context(self):
        return self

    def set_input_shape(self, name, shape):
        return list(shape) == self._shapes[name]

    def set_tensor_address(self, name, memory):
        self._addresses[name] = memory
        return True

    def execute_async_v3(self, stream_handle):
        feed = {x.name: np.empty(self._shapes[x.name], _TYPES[x.type]) for x in self._session.get_inputs()}
        for name, array in feed.items():
            ctypes.memmove(array.ctypes.data, self._addresses[name], array.nbytes)
        for name, array in zip(self._names[len(feed) :], self._session.run(None, feed), strict=True):
            ctypes.memmove(self._addresses[name], array.ctypes.data, array.nbytes)
        if self.profiler:
            self.profiler.report_layer_time("conv0 + relu1", 0.25)
        return True
