"""What a graph implies about the values that index its tables: the original fails on any that lie outside."""

from typing import NamedTuple

from edgekit.graph.intervals import EVERYTHING, MOVES, Interval, interval_of
from edgekit.graph.ir import Graph, Node, Value

# Their results are right in the low bits, even if a term on the way wraps around.
_RING = (*MOVES, "Concat", "Pad", "Where", "Cast", "Add", "Sub", "Mul", "Neg", "ReduceSum", "CumSum")
_KEEPS_EVERY_ELEMENT = ("Reshape", "Transpose", "Expand", "Concat", "Pad")


class Indices(NamedTuple):
    bounds: dict[Value, Interval]
    addresses: set[Value]  # integers that serve only as terms of an index


def find_indices(graph: Graph) -> Indices:
    found, results = Indices({}, set()), set(graph.outputs.values())

    def bound(value: Value, interval: Interval) -> None:
        if value.data is None:
            found.bounds[value] = interval.clip(found.bounds.get(value, EVERYTHING))

    def only_addresses(value: Value, reader: Node) -> bool:
        is_index = reader.op == "Gather" and reader.inputs[0] is not value
        return is_index or (reader.op in _RING and reader.output in found.addresses)

    for node in reversed(graph.nodes):
        result = node.output
        if node.op == "Gather":
            rows = node.inputs[0].shape[node["axis"]]
            bound(node.inputs[1], Interval(-rows if node["wraps"] else 0, rows - 1))
        if result.dtype.kind not in "iu":
            continue
        if result not in results and all(only_addresses(result, reader) for reader in graph.readers[result]):
            found.addresses.add(result)
        if result in found.addresses and (size := _wrapped_size(node)):
            bound(node.inputs[0], Interval(-size, size - 1))
        if interval := found.bounds.get(result):
            for value, implied in _implied(node, interval):
                bound(value, implied)
    return found


def _implied(node: Node, result: Interval) -> list[tuple[Value, Interval]]:
    x = node.inputs[0]
    widens = node.op == "Cast" and x.dtype.kind in "iu" and x.dtype.itemsize <= node.output.dtype.itemsize
    if widens or node.op in _KEEPS_EVERY_ELEMENT:
        return [(value, result) for value in node.inputs]
    if node.op in ("Add", "Sub") and (data := node.inputs[1].data) is not None:
        low, high = interval_of(data)
        low, high = (low, high) if node.op == "Sub" else (-high, -low)
        return [(x, Interval(result.low + low, result.high + high))]
    return []


def _wrapped_size(node: Node) -> int | None:
    """For i - Min(Max(i, -1), 0) * size, which counts a negative index from the end, the largest size."""
    product = node.inputs[1].made_by("Mul") if node.op == "Sub" else None
    upper = product.inputs[0].made_by("Min") if product else None
    lower = upper.inputs[0].made_by("Max") if upper and upper.inputs[1].scalar == 0 else None
    if not product or not lower or lower.inputs[0] is not node.inputs[0] or lower.inputs[1].scalar != -1:
        return None
    sizes = product.inputs[1].data
    return None if sizes is None else int(sizes.max())
