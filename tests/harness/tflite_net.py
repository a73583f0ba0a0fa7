"""Writes small TFLite files: `net.op("RELU", net.input(1, 4))`. It runs them in LiteRT with no help from edgekit."""

from pathlib import Path

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

from edgekit.isolation import isolated


class Tensor(int):
    """Its index, as opposed to a number."""


def options(kind, **fields):
    return getattr(schema, f"{kind}OptionsT")(**fields)


class TfliteNet:
    def __init__(self, parent=None):
        self.model = parent.model if parent else schema.ModelT(3, [], [], "a test", [schema.BufferT()])
        self.rng = parent.rng if parent else np.random.default_rng(0)
        self.graph, self.index, self._draws = schema.SubGraphT([], [], [], []), len(self.model.subgraphs), []
        self.model.subgraphs.append(self.graph)

    def tensor(self, shape=(), dtype="float32", scale=None, zero=0, name=None, **more):
        """A negative size is open."""
        kind, name = getattr(schema.TensorType, dtype.upper()), name or f"t{len(self.graph.tensors)}"
        tensor = schema.TensorT([abs(size) for size in shape], kind, name=name, **more)
        tensor.shapeSignature = [max(size, -1) for size in shape]
        if scale is not None:
            scales = np.ravel(scale).tolist()
            tensor.quantization = schema.QuantizationParametersT(scale=scales, zeroPoint=[zero] * len(scales))
        self.graph.tensors.append(tensor)
        return Tensor(len(self.graph.tensors) - 1)

    def input(self, *shape, dtype="float32", between=None, **more):
        self.graph.inputs.append(self.tensor(shape, dtype, **more))
        if np.dtype(dtype).kind == "f":
            draw = (lambda size: self.rng.uniform(*between, size)) if between else self.rng.standard_normal
        else:
            span = between or ((0, 2) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max))
            draw = lambda size: self.rng.integers(*span, size)  # noqa: E731
        self._draws.append(lambda: np.asarray(draw([abs(size) for size in shape]), dtype))
        return self.graph.inputs[-1]

    def const(self, value, shape=None, dtype=None, **more):
        """Python floats become float32, and Python integers int32."""
        array = np.asarray(value)
        if not isinstance(value, np.ndarray):
            array = array.astype({"f": np.float32, "i": np.int32, "b": bool}[array.dtype.kind])
        self.model.buffers.append(schema.BufferT(np.frombuffer(array.tobytes(), np.uint8)))
        shape = array.shape if shape is None else shape
        return self.tensor(shape, dtype or array.dtype.name, buffer=len(self.model.buffers) - 1, **more)

    def weight(self, *shape, spread=0.4):
        return self.const((self.rng.standard_normal(shape) * spread).astype(np.float32))

    def integers(self, *shape, dtype="int8", most=127, **more):
        return self.const(self.rng.integers(max(-most, np.iinfo(dtype).min), most, shape).astype(dtype), **more)

    def op(self, code, *inputs, out=None, table=None, custom=None, version=1):
        """`out` is the result's tensor, a list of them, or its shape. By default it is like the first input."""
        given = [-1 if x is None else x if isinstance(x, Tensor) else self.const(x) for x in inputs]
        if out is None:
            first = self.graph.tensors[given[0]]
            out = self.tensor(first.shape)
            self.graph.tensors[out].type = first.type
        results = out if isinstance(out, list) else [out if isinstance(out, Tensor) else self.tensor(out)]
        number = getattr(schema.BuiltinOperator, code if custom is None else "CUSTOM")
        codes = self.model.operatorCodes
        codes.append(schema.OperatorCodeT(min(number, 127), None if custom is None else code, version, number))
        operator = schema.OperatorT(len(codes) - 1, given, results, customOptions=custom and list(custom))
        if table:
            kind = type(table).__name__.removesuffix("T")
            operator.builtinOptions, operator.builtinOptionsType = table, getattr(schema.BuiltinOptions, kind)
        self.graph.operators.append(operator)
        return results if isinstance(out, list) else results[0]

    def subgraph(self, fill):
        inner = TfliteNet(self)
        inner.graph.outputs = fill(inner)
        return inner.index

    def sign(self, key, inputs, outputs):
        sides = ([schema.TensorMapT(name, index) for name, index in side.items()] for side in (inputs, outputs))
        self.model.signatureDefs = [*(self.model.signatureDefs or ()), schema.SignatureDefT(*sides, key, self.index)]
        self.graph.outputs = [*outputs.values()]

    def save(self, outputs=None, file="model.tflite"):
        if outputs is not None:
            self.graph.outputs = outputs if isinstance(outputs, list) else [outputs]
        (builder := flatbuffers.Builder()).Finish(self.model.Pack(builder), file_identifier=b"TFL3")
        Path(file).write_bytes(builder.Output())
        return file

    def sample(self):
        return {self.graph.tensors[x].name: draw() for x, draw in zip(self.graph.inputs, self._draws, strict=True)}


def _in_litert(file, samples):
    interpreter = Interpreter(file, num_threads=1)
    inputs = {each["name"]: each["index"] for each in interpreter.get_input_details()}
    for name, array in samples[0].items():
        interpreter.resize_tensor_input(inputs[name], array.shape)
    interpreter.allocate_tensors()
    runs = []
    for sample in samples:
        for name, array in sample.items():
            interpreter.set_tensor(inputs[name], array)
        interpreter.invoke()
        runs.append({x["name"]: interpreter.get_tensor(x["index"]) for x in interpreter.get_output_details()})
    return runs


def litert_runs(file, samples):
    """One after the other, so that variables are carried on."""
    return isolated(_in_litert, file, samples)
