"""Finds the nodes after NonMaxSuppression for which padding its rows to a fixed number would change the answer."""

from collections.abc import Iterator

from edgekit.graph.importer.tracing import Operand, Step, Trace
from edgekit.graph.ir import Graph, Node, Origin
from edgekit.graph.ops import SPATIAL
from edgekit.graph.support import Refusal
from edgekit.tensors import Shape

_MIXES = "it works across the detections, so it would take padded rows for real ones"
_COUNTS = "it uses the number of detections, which is known only when the model runs"

# On constants, they only pass a count on, towards a size or an output.
_TAKES_A_COUNT = (
    *("Gather", "Slice", "Split", "Squeeze", "Unsqueeze", "Reshape", "Concat", "Cast", "Identity"),
    *("Mul", "ReduceProd", "Where", "ConstantOfShape"),
)
_TAKES_A_SIZE = ("Reshape", "Expand", "Tile")


def padding_faults(short: tuple[Graph, Trace], long: tuple[Graph, Trace]) -> list[Refusal]:
    """From two imports that differ by one row."""
    found = []
    for place, step in short[1].steps.items():
        if (twin := long[1].steps.get(place)) and (reason := _fault_of(step, twin)):
            found.append(Refusal(place[0], reason))
    return found or [Refusal(origin, _MIXES) for origin in _mixing(short[0], long[0])]


def _fault_of(step: Step, twin: Step) -> str | None:
    op, pairs = step.node.op_type, list(zip(step.inputs, twin.inputs, strict=True))
    if op in ("Shape", "Size"):
        return None
    counts = [index for index, (x, y) in enumerate(pairs) if x.shape == y.shape and x.numbers != y.numbers]
    if counts and not _passes_on(step, counts):
        return _COUNTS
    has_rows = any(x.shape != y.shape for x, y in pairs)
    results = zip(step.outputs, twin.outputs, strict=True)
    return _MIXES if has_rows and any(len(_growing(x.shape, y.shape)) != 1 for x, y in results) else None


def _passes_on(step: Step, counts: list[int]) -> bool:
    op = step.node.op_type
    if op in _TAKES_A_SIZE and counts == [1]:
        return True
    if op == "Equal":  # exporters test each size for -1
        return any(_is_negative(x) for x in step.inputs)
    only_data = op not in ("Gather", "Slice") or counts == [0]
    return op in _TAKES_A_COUNT and only_data and all(x.is_constant for x in step.inputs)


def _is_negative(x: Operand) -> bool:
    return bool(x.numbers) and max(x.numbers or ()) < 0


def _growing(short: Shape, long: Shape) -> list[int]:
    return [axis for axis, (one, other) in enumerate(zip(short, long, strict=False)) if one != other]


def _mixing(short: Graph, long: Graph) -> Iterator[Origin]:
    """Those whose result has a row for each detection, but takes it from other rows too."""
    mine, theirs = ([x for x in graph.nodes if x.origin.op != "NonMaxSuppression"] for graph in (short, long))
    for node, twin in zip(mine, theirs, strict=False):
        rows = [_growing(x.shape, y.shape) for x, y in zip(node.inputs, twin.inputs, strict=False)]
        if node.op != twin.op or (any(rows) and _mixes(node, twin, rows)):
            yield node.origin
            return


def _mixes(node: Node, twin: Node, rows: list[list[int]]) -> bool:
    """`rows` has the axes of each input along which the detections lie."""
    first = node.inputs[0]
    if len(_growing(node.output.shape, twin.output.shape)) != 1:
        return True
    if node.op in ("Concat", "Gather", "Softmax", "LogSoftmax", "CumSum", "TopK", "ArgMax", "ArgMin"):
        return any(node["axis"] in axes for axes in (rows if node.op == "Concat" else rows[:1]))
    if node.op == "Slice":
        return any(node["ranges"][axis] != range(first.shape[axis]) for axis in rows[0])
    if node.op in ("Pad", "ReflectPad"):
        return any(any(node["pads"][axis]) for axis in rows[0])
    if node.op in ("MatMul", "Dense", "LayerNorm"):
        return first.rank - 1 in rows[0]
    if node.op in ("LSTM", "GRU"):
        return rows[0] != [1]
    return node.op in (*SPATIAL, "InstanceNorm", "GridSample") and any(rows[0])
