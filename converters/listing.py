"""A lowered graph as the runtime will see it: the format's own operators, each with the node that it came from."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from edgekit.graph.ir import Graph, Node, Value
from edgekit.graph.quant_params import weight_position, without_marks
from edgekit.quantization.integer_tensors import find_integer_tensors
from edgekit.quantization.scheme import Scheme
from edgekit.tensors import Array, Shape

QUANTIZED = "quantized "  # before the name of a type whose integers stand for floats
MOST_KEPT = 16  # elements of a constant that is kept with its values, as settings are


@dataclass(frozen=True)
class Tensor:
    name: str
    type: str
    shape: Shape
    constant: bool = False
    values: Array | None = field(default=None, compare=False)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        name = self.type.removeprefix(QUANTIZED)
        return self.size * (np.dtype(name).itemsize if name in np.sctypeDict else 1)


@dataclass(frozen=True, eq=False)
class Operator:
    kind: str
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    attrs: Mapping[str, Any]
    node: Node | None  # None for one that only hands on an input or an output
    names: tuple[str, ...] = ()  # by which the runtime's tools know it


Listing = list[Operator]  # in running order, without the work on constants that is done once on loading


def fold_constants(operators: Iterable[Operator], folded: Iterable[str]) -> Listing:
    """`folded` are the kinds that a runtime evaluates on loading when all their inputs are constant."""
    kinds, constants = set(folded), dict[str, Tensor]()
    listing = []
    for operator in operators:
        inputs = tuple(constants.get(tensor.name, tensor) for tensor in operator.inputs)
        if operator.kind in kinds and all(tensor.constant for tensor in inputs):
            constants |= {tensor.name: replace(tensor, constant=True) for tensor in operator.outputs}
        else:
            listing.append(replace(operator, inputs=inputs))
    return listing


def readers_of(listing: Listing) -> dict[Operator, list[Operator]]:
    """Those of each operator's results, also through reshapes, which a runtime may drop."""
    by_tensor: dict[str, list[Operator]] = {}
    readers: dict[Operator, list[Operator]] = {}
    for operator in reversed(listing):
        readers[operator] = [reader for result in operator.outputs for reader in by_tensor.get(result.name, ())]
        for operand in operator.inputs:
            by_tensor.setdefault(operand.name, []).append(operator)
            by_tensor[operand.name] += readers[operator] if is_reshape(operator) else ()
    return readers


def is_reshape(operator: Operator) -> bool:
    return operator.kind.lower() == "reshape"


def core_listing(graph: Graph, scheme: Scheme | None) -> Listing:
    """For a format whose vendor turns each core operator into one of its own."""
    quantized = find_integer_tensors(graph, scheme)
    tensors: dict[Value, Tensor] = {}

    def tensor(value: Value, is_weight: bool = False) -> Tensor:
        kind = f"{QUANTIZED}int8" if is_weight or value in quantized.qparams else value.dtype.name
        return tensors.setdefault(value, Tensor(str(len(tensors)), kind, value.shape, value.data is not None))

    def operator(node: Node) -> Operator:
        weights = weight_position(node) if "weights" in node.attrs else None
        inputs = tuple(tensor(value, position == weights) for position, value in enumerate(node.inputs))
        attrs = without_marks(node.attrs) | {"kept_in_fp32": node.attrs.get("fp32", False)}
        return Operator(attrs.get("op_type", node.op), inputs, tuple(map(tensor, node.outputs)), attrs, node)

    return list(map(operator, graph.nodes))
