"""Makes one ONNX model with open axes from the same model at several sizes.

The graph has only fixed shapes, so each size is written by itself, and the results are compared. Where a constant
differs between them, it is computed from the size of a tensor that explains it in all of them. That is an inference
from a few examples, so the result must be checked at every size.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from fractions import Fraction

import numpy as np
import onnx
from onnx import helper, numpy_helper

from edgekit.converters.base import UnlikeSizesError
from edgekit.converters.listing import MOST_KEPT
from edgekit.tensors import Array, Shape

PerSize = tuple[int, ...]  # one number, at each size

_SAME_SHAPE = ("FakeQuantize",)  # vendors' operators, which ONNX cannot infer


def with_open_axes(models: Sequence[onnx.ModelProto], approximate: bool) -> onnx.ModelProto:
    """The first is the largest, and is changed. `approximate` lets its constants stand for the others' roundings."""
    lead, *others = models
    alike = [model for model in others if not _difference(lead, model)]
    if not alike:
        raise UnlikeSizesError(_difference(lead, others[0]))
    return _AxisOpener([lead, *alike], approximate).open()


def _difference(one: onnx.ModelProto, other: onnx.ModelProto) -> str:
    for mine, theirs in zip(one.graph.node, other.graph.node, strict=False):
        if (mine.op_type, len(mine.input), mine.attribute) != (theirs.op_type, len(theirs.input), theirs.attribute):
            return f"`{mine.name}` ({mine.op_type}) is not the same operator at every size"
    return "" if len(one.graph.node) == len(other.graph.node) else "the sizes need different operators"


def infer_types(model: onnx.ModelProto) -> dict[str, onnx.TypeProto.Tensor]:
    """Of the inputs and the computed tensors. The weights pose as inputs, since inference would copy them."""
    graph = model.graph
    light = helper.make_graph([], "light", graph.input, graph.output)
    for node in graph.node:
        is_foreign = node.op_type in _SAME_SHAPE
        light.node.append(helper.make_node("Identity", node.input[:1], node.output) if is_foreign else node)
    for stored in graph.initializer:
        if np.prod(stored.dims) <= MOST_KEPT:
            light.initializer.append(stored)
        else:
            light.input.append(helper.make_tensor_value_info(stored.name, stored.data_type, stored.dims))
    inferred = onnx.shape_inference.infer_shapes(helper.make_model(light, opset_imports=model.opset_import)).graph
    return {value.name: value.type.tensor_type for value in (*graph.input, *inferred.value_info, *graph.output)}


def shape_of(tensor: onnx.TypeProto.Tensor) -> Shape:
    return tuple(dim.dim_value for dim in tensor.shape.dim)


class _AxisOpener:
    def __init__(self, models: Sequence[onnx.ModelProto], approximate: bool) -> None:
        self._models, self._graph, self._approximate = models, models[0].graph, approximate
        self._constants = [{tensor.name: tensor for tensor in model.graph.initializer} for model in models]
        self._types = [infer_types(model) for model in models]
        self._axes: dict[str, list[PerSize]] = {}  # of the tensors so far, by the first model's names
        self._nodes: list[onnx.NodeProto] = []
        self._made: dict[object, str] = {}

    def open(self) -> onnx.ModelProto:
        graphs = [model.graph for model in self._models]
        for twins in zip(*(graph.input for graph in graphs), strict=True):
            self._note([value.name for value in twins])
        for nodes in zip(*(graph.node for graph in graphs), strict=True):
            node = onnx.NodeProto()
            node.CopyFrom(nodes[0])
            operands = zip(*(twin.input for twin in nodes), strict=True)
            node.input[:] = [self._operand(node, position, names) for position, names in enumerate(operands)]
            self._nodes.append(node)
            for names in zip(*(twin.output for twin in nodes), strict=True):
                self._note(names)
        self._graph.ClearField("node")
        self._graph.node.extend(self._nodes)
        read = {name for node in self._nodes for name in node.input}
        for index in reversed(range(len(self._graph.initializer))):
            if self._graph.initializer[index].name not in read:
                del self._graph.initializer[index]
        self._declare_open()
        return self._models[0]

    def _note(self, names: Sequence[str]) -> None:
        shapes = [shape_of(own[name]) if name in own else () for own, name in zip(self._types, names, strict=True)]
        self._axes[names[0]] = list(zip(*shapes, strict=False))

    def _declare_open(self) -> None:
        names: dict[PerSize, str] = {}
        for value in (*self._graph.input, *self._graph.output):
            for dim, per_size in zip(value.type.tensor_type.shape.dim, self._axes[value.name], strict=True):
                if len(set(per_size)) > 1:
                    dim.dim_param = names.setdefault(per_size, f"size_{len(names)}")

    def _operand(self, node: onnx.NodeProto, position: int, names: Sequence[str]) -> str:
        tensors = [known.get(name) for known, name in zip(self._constants, names, strict=True)]
        if not any(tensors):
            return names[0]
        arrays = [numpy_helper.to_array(tensor) for tensor in tensors if tensor]
        if len(arrays) == len(tensors) and len({array.ndim for array in arrays}) == 1:
            with suppress(LookupError):
                return self._derive_constant(node, position, names[0], arrays)
        raise UnlikeSizesError(
            f"a constant of `{node.name}` ({node.op_type}) depends on the size in a way that is not understood"
        )

    def _derive_constant(self, node: onnx.NodeProto, position: int, name: str, arrays: Sequence[Array]) -> str:
        """Raises LookupError."""
        largest = arrays[0]
        same_shape = all(array.shape == largest.shape for array in arrays)
        starts = (largest[tuple(map(slice, array.shape))] for array in arrays)
        begins_alike = all(map(np.array_equal, starts, arrays))
        if same_shape and not begins_alike and largest.dtype == np.int64 and largest.size <= MOST_KEPT:
            entries = list(zip(*(array.ravel().tolist() for array in arrays), strict=True))
            if (node.op_type, position) == ("Reshape", 1):
                entries = self._for_reshape(entries, self._axes.get(node.input[0], []))
            vector = self._vector(entries, node)
            return vector if largest.ndim else self._emit("Squeeze", vector)
        if not begins_alike and not self._approximate:
            raise LookupError
        if same_shape:
            return name
        # A table of positions, say, of which each size takes the start.
        ends = self._vector(list(zip(*(array.shape for array in arrays), strict=True)), node)
        return self._emit("Slice", name, self._store([0] * largest.ndim), ends)

    def _for_reshape(self, entries: list[PerSize], before: list[PerSize]) -> list[PerSize]:
        """Reshape can say "as before" and "the rest", which spares the runtime the arithmetic."""
        count = len(entries[0])
        entries = [
            (0,) * count if len(set(c)) > 1 and before[axis : axis + 1] == [c] else c for axis, c in enumerate(entries)
        ]
        if varying := [axis for axis, per_size in enumerate(entries) if len(set(per_size)) > 1]:
            entries[max(varying, key=lambda axis: entries[axis])] = (-1,) * count
        return entries

    def _vector(self, entries: Sequence[PerSize], reader: onnx.NodeProto) -> str:
        if all(len(set(per_size)) == 1 for per_size in entries):
            return self._store([per_size[0] for per_size in entries])
        parts = [self._number(per_size, reader) for per_size in entries]
        return parts[0] if len(parts) == 1 else self._emit("Concat", *parts, axis=0)

    def _number(self, per_size: PerSize, reader: onnx.NodeProto) -> str:
        if len(set(per_size)) == 1:
            return self._store([per_size[0]])
        lines = ((_fit_line(known, per_size), name, axis) for name, axis, known in self._sources(reader))
        fits = [(*line, name, axis) for line, name, axis in lines if line]
        if not fits:
            raise LookupError
        slope, offset, name, axis = min(fits, key=lambda fit: _complexity(*fit[:2]))  # of equals, the first
        number = self._emit("Gather", self._emit("Shape", name), self._store([axis]))
        for op, operand, idle in (("Mul", slope.numerator, 1), ("Add", offset, 0), ("Div", slope.denominator, 1)):
            number = number if operand == idle else self._emit(op, number, self._store([operand]))
        return number

    def _sources(self, reader: onnx.NodeProto) -> Iterator[tuple[str, int, PerSize]]:
        """Reading an inner tensor's shape may keep it from being fused, so the inputs and the reader's own lead."""
        for name in dict.fromkeys((*(value.name for value in self._graph.input), *reader.input, *self._axes)):
            for axis, per_size in enumerate(self._axes.get(name, ())):
                if len(set(per_size)) > 1 and all(per_size):
                    yield name, axis, per_size

    def _store(self, numbers: Sequence[int]) -> str:
        if (key := tuple(numbers)) not in self._made:
            self._made[key] = f"open_axes/{len(self._made)}"
            self._graph.initializer.append(numpy_helper.from_array(np.array(key, np.int64), self._made[key]))
        return self._made[key]

    def _emit(self, op: str, *inputs: str, **attributes: int) -> str:
        if (key := (op, *inputs)) not in self._made:
            self._made[key] = name = f"open_axes/{len(self._made)}"
            self._nodes.append(helper.make_node(op, inputs, [name], name=name, **attributes))  # type: ignore[arg-type]
        return self._made[key]


def _complexity(slope: Fraction, offset: int) -> tuple[bool, ...]:
    return slope != 1 or offset != 0, slope.denominator > 1, offset != 0


def _fit_line(known: PerSize, wanted: PerSize) -> tuple[Fraction, int] | None:
    """The p/q and r for which wanted = (known * p + r) / q at every size."""
    other = next(index for index, number in enumerate(known) if number != known[0])
    slope = Fraction(wanted[other] - wanted[0], known[other] - known[0])
    offsets = {want * slope.denominator - have * slope.numerator for have, want in zip(known, wanted, strict=True)}
    return (slope, offsets.pop()) if len(offsets) == 1 else None
