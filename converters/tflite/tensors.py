"""The file's tensors for a graph's values, each written when first needed: as floats, or as the levels of a grid."""

from collections.abc import Callable

import numpy as np

from edgekit.converters.half import worth_halving
from edgekit.converters.tflite.flatbuffer import Flatbuffer, Steps
from edgekit.graph.ir import FLOAT, Graph, Names, Value
from edgekit.graph.quant_params import QuantParams
from edgekit.tensors import Array, Spec


class Tensors:
    def __init__(self, file: Flatbuffer, graph: Graph, half: bool, edge_qparams: dict[Value, QuantParams]) -> None:
        """`edge_grids` holds the inputs and outputs that the caller is to see as levels."""
        self.file, self.half, self.names = file, half, Names(graph)
        self.stem = ""  # new tensors are named after it
        self.grids: dict[Value, QuantParams] = {}  # the values that are computed as levels
        self._edge_grids = edge_qparams
        self._written: dict[object, int] = {}
        self._edge_names = {value: self.names.outputs[name] for name, value in reversed(graph.outputs.items())}
        self._edge_names = {value: name for value, name in self._edge_names.items() if value.node}
        self._edge_names |= {value: name for name, value in graph.inputs.items()}

    def temporary(self, spec: Spec, grid: QuantParams | None = None, name: str | None = None) -> int:
        spec = spec._replace(dtype=grid.dtype) if grid else spec
        name = self.names.fresh(self.stem) if name is None else name
        return self.file.tensor(name, spec, steps=grid and Steps.of(grid))

    def plain(self, value: Value) -> int:
        """In its own type."""
        if value not in self._written:
            if value.data is not None:
                self._written[value] = self.constant(value.data, self.half and worth_halving(value.data))
            else:
                name = None if value in self._edge_grids else self._edge_names.get(value)
                self._written[value] = self.temporary(value.spec, name=name)
                if value in self.grids:
                    self.file.operator("DEQUANTIZE", 2, [self.levels(value)], [self._written[value]], None)
        return self._written[value]

    def levels(self, value: Value) -> int:
        if (value, "levels") not in self._written:
            name = self._edge_names.get(value) if value in self._edge_grids else None
            self._written[value, "levels"] = self.temporary(value.spec, self.grids[value], name)
        return self._written[value, "levels"]

    def share_levels(self, value: Value, source: Value) -> bool:
        """Make `value` another name for the same levels, unless it needs a tensor of its own."""
        if shared := self.grids.get(source) == self.grids[value] and value not in self._edge_grids:
            self._written[value, "levels"] = self.levels(source)
        return shared

    def edge(self, value: Value) -> int:
        return self.levels(value) if value in self._edge_grids else self.plain(value)

    def is_named(self, value: Value, output: str) -> bool:
        return value.node is not None and self._edge_names[value] == self.names.outputs[output]

    def setting(self, data: Array, grid: QuantParams | None = None) -> int:
        """A small constant, which is often repeated."""
        key = (data.dtype, data.shape, data.tobytes(), grid)
        if key not in self._written:
            self._written[key] = self.stored(grid.quantize(data), Steps.of(grid)) if grid else self.stored(data)
        return self._written[key]

    def stored(self, data: Array, steps: Steps | None = None) -> int:
        return self.file.tensor(self.names.fresh(f"{self.stem}/constant"), Spec(data.dtype, data.shape), data, steps)

    def widened(self, tensor: int, shape: tuple[int, ...], version: int) -> int:
        floats = self.temporary(Spec(FLOAT, shape))
        self.file.operator("DEQUANTIZE", version, [tensor], [floats], None)
        return floats

    def constant(self, data: Array, half: bool) -> int:
        return self.widened(self.stored(data.astype(np.float16)), data.shape, 3) if half else self.stored(data)

    def once(self, key: object, write: Callable[[], int]) -> int:
        """A parameter is written once, however many layers share it."""
        if key not in self._written:
            self._written[key] = write()
        return self._written[key]
