"""The file's tensors for a graph's values, each written when first needed: in floats or quantized."""

import re
from collections.abc import Callable

import numpy as np

from edgekit.converters.tflite.flatbuffer import Flatbuffer, TensorScales
from edgekit.graph.ir import FLOAT, Graph, Names, Value
from edgekit.graph.quant_params import QuantParams
from edgekit.quantization.fp16.weights import worth_storing_in_fp16
from edgekit.tensors import Array, Spec


def tensor_names(graph: Graph) -> Names:
    """They stay distinct in Qualcomm's compiler, which keeps only letters, digits and underscores."""
    return Names(graph, lambda name: re.sub(r"[^a-zA-Z0-9_]+", "_", name))


class TensorTable:
    def __init__(self, graph: Graph, half: bool, edge_qparams: dict[Value, QuantParams]) -> None:
        """`edge_qparams` has the inputs and outputs that the caller is to see quantized."""
        self.file, self.half, self.names = Flatbuffer(), half, tensor_names(graph)
        self.stem = ""  # new tensors are named after it
        self.qparams: dict[Value, QuantParams] = {}  # the values that are computed in integers
        self._edge_qparams = edge_qparams
        self._written: dict[object, int] = {}
        self._edge_names = {value: self.names.outputs[name] for name, value in reversed(graph.outputs.items())}
        self._edge_names = {value: name for value, name in self._edge_names.items() if value.node}
        self._edge_names |= {value: self.names.inputs[name] for name, value in graph.inputs.items()}

    def temporary(self, spec: Spec, qparams: QuantParams | None = None, name: str | None = None) -> int:
        spec = spec._replace(dtype=qparams.dtype) if qparams else spec
        name = self.names.fresh(self.stem) if name is None else name
        return self.file.tensor(name, spec, scales=qparams and TensorScales.of(qparams))

    def plain(self, value: Value) -> int:
        """In its own type."""
        if value not in self._written:
            if value.data is not None:
                self._written[value] = self.constant(value.data, self.half and worth_storing_in_fp16(value.data))
            else:
                name = None if value in self._edge_qparams else self._edge_names.get(value)
                self._written[value] = self.temporary(value.spec, name=name)
                if value in self.qparams:
                    self.file.operator("DEQUANTIZE", 2, [self.quantized(value)], [self._written[value]], None)
        return self._written[value]

    def quantized(self, value: Value) -> int:
        name = self._edge_names.get(value) if value in self._edge_qparams else None
        return self.once((value, "quantized"), lambda: self.temporary(value.spec, self.qparams[value], name))

    def share_quantized(self, value: Value, source: Value) -> bool:
        """Make `value` another name for the same quantized tensor, unless it needs a tensor of its own."""
        if shared := self.qparams.get(source) == self.qparams[value] and value not in self._edge_qparams:
            self._written[value, "quantized"] = self.quantized(source)
        return shared

    def join(self, integers: Value, floats: Value, is_input: bool) -> bool:
        """Make an edge's integers and a quantized value one tensor, unless that is another edge's already."""
        if is_input:
            self._written[floats, "quantized"] = self.plain(integers)
            return True
        tensor = self.file.tensors[index := self.quantized(floats)]
        if is_free := tensor.name not in self._edge_names.values():
            tensor.name, self._written[integers] = self._edge_names[integers], index
        return is_free

    def edge(self, value: Value) -> int:
        return self.quantized(value) if value in self._edge_qparams else self.plain(value)

    def is_named(self, value: Value, output: str) -> bool:
        return value.node is not None and self._edge_names[value] == self.names.outputs[output]

    def setting(self, data: Array, qparams: QuantParams | None = None) -> int:
        """A small constant, which is often repeated."""
        key = (data.dtype, data.shape, data.tobytes(), qparams)
        stored = (qparams.quantize(data), TensorScales.of(qparams)) if qparams else (data, None)
        return self.once(key, lambda: self.store(*stored))

    def store(self, data: Array, scales: TensorScales | None = None) -> int:
        return self.file.tensor(self.names.fresh(f"{self.stem}/constant"), Spec(data.dtype, data.shape), data, scales)

    def dequantize(self, tensor: int, shape: tuple[int, ...], version: int) -> int:
        floats = self.temporary(Spec(FLOAT, shape))
        self.file.operator("DEQUANTIZE", version, [tensor], [floats], None)
        return floats

    def constant(self, data: Array, half: bool) -> int:
        return self.dequantize(self.store(data.astype(np.float16)), data.shape, 3) if half else self.store(data)

    def once(self, key: object, write: Callable[[], int]) -> int:
        """A parameter is written once, however many layers share it."""
        if key not in self._written:
            self._written[key] = write()
        return self._written[key]
