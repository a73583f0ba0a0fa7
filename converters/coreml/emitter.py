"""Walks a lowered graph and has each node's function emit its MIL operations."""

from collections.abc import Callable
from itertools import count
from typing import Any

import numpy as np

from edgekit.converters.coreml.naming import edge_names, identifier
from edgekit.converters.coreml.precision import HALF, Precisions, rounded
from edgekit.converters.coreml.program import Operation, Program, Var
from edgekit.graph.ir import BOOL, FLOAT, INT32, Graph, Node, Value
from edgekit.graph.support import Limit, rank_at_most, types
from edgekit.tensors import Array

Lowering = Callable[["Emitter", Node], Var]  # of an operation with several results, the first

MOST_AXES = 5
TYPE_NAMES = {FLOAT: "fp32", HALF: "fp16", INT32: "int32", BOOL: "bool"}
FLOATS = types(FLOAT)
NUMBERS = types(FLOAT, INT32)

SUPPORT: dict[str, tuple[Limit, ...]] = {}
_LOWERINGS: dict[str, Lowering] = {}


def lowers(op: str, *limits: Limit, rank: int = MOST_AXES) -> Callable[[Lowering], Lowering]:
    """Register a lowering with the limits of what it takes."""

    def register(lowering: Lowering) -> Lowering:
        SUPPORT[op], _LOWERINGS[op] = (rank_at_most(rank), *limits), lowering
        return lowering

    return register


class Emitter:
    """A computed scalar is written with one axis, which broadcasts the same."""

    def __init__(self, graph: Graph, precisions: Precisions) -> None:
        self.float_type: np.dtype[Any] = FLOAT  # the current node's
        self._graph = graph
        self._precisions = precisions
        self._input_names, self._output_names = edge_names(graph)
        self._stem = ""
        self._serials = count(1)
        self._operations: list[Operation] = []
        self._forms: dict[Value, dict[np.dtype[Any], Var]] = {}  # first as it was computed, then its casts
        self._matrices: dict[object, Var] = {}

    def program(self) -> Program:
        inputs = {self._input_names[name]: value for name, value in self._graph.inputs.items()}
        self._forms |= {value: {value.dtype: Var(name)} for name, value in inputs.items()}
        for node in self._graph.nodes:
            self._stem, self.float_type = identifier(node.origin.name), self._precisions.of(node)
            first = _LOWERINGS[node.op](self, node)
            for offset, value in enumerate(node.outputs):
                self._forms[value] = {self._type_of(value): Var(first.source, first.position + offset)}

        self._stem, self.float_type = "output", FLOAT
        outputs: dict[str, Var] = {}
        for name, value in self._graph.outputs.items():
            result = self.read(value)
            needs_copy = value.data is not None or result.source in inputs or result in outputs.values()
            outputs[self._output_names[name]] = self.emit("identity", x=result) if needs_copy else result
        self._keep_needed(outputs)
        read = {var.source for operation in self._operations for var in operation.reads}
        for name in inputs:
            if name not in read:  # Core ML rejects an input that nothing reads
                self.emit("identity", x=Var(name))
        return Program({name: value.spec for name, value in inputs.items()}, self._operations, outputs)

    def emit(self, op: str, **arguments: Any) -> Var:
        """An argument is a value of the graph, a Var, or a setting. Floats take the current node's type."""
        return self._append(op, {key: self._argument(given) for key, given in arguments.items()})

    def read(self, value: Value) -> Var:
        dtype, forms = self._type_of(value), self._forms.setdefault(value, {})
        if dtype not in forms:
            if value.data is not None:
                forms[dtype] = self.constant(value.data)
            else:
                forms[dtype] = self.emit("cast", x=self.as_computed(value), dtype=TYPE_NAMES[dtype])
        return forms[dtype]

    def as_computed(self, value: Value) -> Var:
        return next(iter(self._forms[value].values()))

    def constant(self, data: Array) -> Var:
        return self._append("const", {"val": (rounded(data, self.float_type) if data.dtype.kind == "f" else data)[()]})

    def transposed(self, matrix: Value) -> Var:
        """A constant matrix, written once however many layers share it."""
        assert matrix.data is not None
        if (key := (matrix, self.float_type)) not in self._matrices:
            self._matrices[key] = self.constant(matrix.data.T)
        return self._matrices[key]

    def _type_of(self, value: Value) -> np.dtype[Any]:
        return self.float_type if value.is_float else value.dtype

    def _argument(self, given: Any) -> Any:
        if isinstance(given, Value):
            return self.read(given)
        if isinstance(given, float | np.floating):
            return rounded(np.array(given), self.float_type)[()]
        return [*map(self._argument, given)] if isinstance(given, list) else given

    def _append(self, op: str, arguments: dict[str, Any]) -> Var:
        # coremltools names an operation's settings by adding to its name, so no input or output may begin with that.
        edges = (*self._input_names.values(), *self._output_names.values())
        names = (f"{self._stem}_{serial}" for serial in self._serials)
        name = next(name for name in names if not any(edge.startswith(name) for edge in edges))
        self._operations.append(Operation(op, name, arguments))
        return Var(name)

    def _keep_needed(self, outputs: dict[str, Var]) -> None:
        """A lowering that does its operand's work too leaves that operand unread."""
        needed = {var.source for var in outputs.values()}
        for operation in reversed(self._operations):
            if operation.name in needed:
                needed.update(var.source for var in operation.reads)
        self._operations = [operation for operation in self._operations if operation.name in needed]
