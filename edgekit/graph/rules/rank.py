"""The same work on tensors of lower rank: axes that an operator treats alike merge into one."""

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from itertools import groupby

from edgekit.graph.axes import permute, with_item, with_rank
from edgekit.graph.builder import Apply, Builder, Replacement, Rule, RuleSet
from edgekit.graph.ir import Node, Value
from edgekit.graph.ops import BROADCASTING, REDUCTIONS, UNARY
from edgekit.tensors import Shape

SAFE_RANK = 4  # every format takes this, so these rules leave such nodes alone

LOWER_RANK = RuleSet()


def _lowers_rank(*ops: str) -> Callable[[Apply], Rule]:
    """Like `rewrites`, for the nodes that have a tensor above the safe rank."""

    def add(apply: Apply) -> Rule:
        @functools.wraps(apply)
        def if_too_high(b: Builder, node: Node) -> Replacement:
            return apply(b, node) if max(x.rank for x in (*node.inputs, *node.outputs)) > SAFE_RANK else None

        return LOWER_RANK.rewrites(*ops)(if_too_high)

    return add


def _runs(shape: Shape, kinds: Sequence[Hashable]) -> list[list[int]]:
    """Neighbouring axes of one kind, leaving out those of size one."""
    axes = [axis for axis, size in enumerate(shape) if size != 1]
    return [list(run) for _, run in groupby(axes, kinds.__getitem__)]


def _merge_axes(b: Builder, x: Value, runs: list[list[int]], rank: int) -> Value:
    shape = with_rank(x.shape, rank)
    return b.reshape(x, [math.prod(permute(shape, run)) for run in runs])


def _flatten_around(b: Builder, x: Value, axis: int) -> Value:
    return b.reshape(x, (math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])))


def _broadcast_fully(b: Builder, x: Value, shape: Shape) -> Value:
    x = b.with_rank(x, len(shape))
    for axis, size in enumerate(shape):
        if x.shape[axis] != size:
            x = b.reshape(b.expand(_flatten_around(b, x, axis), (size, 1)), with_item(x.shape, axis, size))
    return x


@_lowers_rank(*UNARY, *BROADCASTING)
def elementwise_on_fewer_axes(b: Builder, node: Node) -> Replacement:
    """Axes along which the same operands broadcast merge. If too many remain, the operands are expanded first."""
    shape = node.output.shape
    is_broadcast = ([size == 1 for size in with_rank(x.shape, len(shape))] for x in node.inputs)
    runs = _runs(shape, list(zip(*is_broadcast, strict=True)))
    if len(runs) > SAFE_RANK:
        inputs = [b.reshape(_broadcast_fully(b, x, shape), [-1]) for x in node.inputs]
    else:
        inputs = [_merge_axes(b, x, runs, len(shape)) for x in node.inputs]
    return b.reshape(b.like(node, *inputs), shape)


@_lowers_rank("Expand")
def expand_axis_by_axis(b: Builder, node: Node) -> Replacement:
    """Each expanded axis needs only the axes before it and after it, merged."""
    return _broadcast_fully(b, node.inputs[0], node.output.shape)


@_lowers_rank("Transpose")
def transpose_on_fewer_axes(b: Builder, node: Node) -> Replacement:
    """Axes that travel together merge. If too many remain, each in turn is moved to its place."""
    (x,) = node.inputs
    kept = [axis for axis, size in enumerate(x.shape) if size != 1]
    order = [axis for axis in node["perm"] if axis in kept]
    neighbours = groupby(order, lambda axis: kept.index(axis) - order.index(axis))
    runs = [list(run) for _, run in neighbours]
    current = sorted(runs)
    if len(runs) <= SAFE_RANK:
        return b.reshape(b.transpose(_merge_axes(b, x, current, x.rank), map(current.index, runs)), node.output.shape)
    moved = x
    for place, run in enumerate(runs):
        if (found := current.index(run)) != place:
            parts = current[:place], current[place:found], [run], current[found + 1 :]
            sizes = [math.prod(x.shape[axis] for axes in part for axis in axes) for part in parts]
            moved = b.regroup(moved, sizes, (0, 2, 1, 3))
            current.insert(place, current.pop(found))
    return b.reshape(moved, node.output.shape)


@_lowers_rank(*REDUCTIONS)
def reduce_run_by_run(b: Builder, node: Node) -> Replacement:
    """Neighbouring reduced axes merge, and runs of them are reduced one after another."""
    (x,) = node.inputs
    for run in _runs(x.shape, [axis in node["axes"] for axis in range(x.rank)]):
        if run[0] in node["axes"]:
            grouped = b.reshape(x, (math.prod(x.shape[: run[0]]), math.prod(permute(x.shape, run)), -1))
            x = b.reshape(b.like(node, grouped, axes=(1,)), [1 if i in run else n for i, n in enumerate(x.shape)])
    return x


@_lowers_rank("Concat", "Softmax", "LogSoftmax", "CumSum", "ArgMax", "ArgMin", "TopK")
def around_one_axis(b: Builder, node: Node) -> Replacement:
    """The axes before the operator's own merge, as do those after it."""
    results = b.node(node.op, [_flatten_around(b, x, node["axis"]) for x in node.inputs], node.attrs | {"axis": 1})
    return [b.reshape(result, output.shape) for result, output in zip(results, node.outputs, strict=True)]


@_lowers_rank("Gather")
def gather_on_fewer_axes(b: Builder, node: Node) -> Replacement:
    """Gather with the indices flattened, around its one axis."""
    x, indices = node.inputs
    gathered = b.like(node, _flatten_around(b, x, node["axis"]), b.reshape(indices, [-1]), axis=1)
    return b.reshape(gathered, node.output.shape)


@_lowers_rank("Slice", "Pad", "ReflectPad")
def edges_axis_by_axis(b: Builder, node: Node) -> Replacement:
    """Slicing and padding treat each axis by itself."""
    (x,) = node.inputs
    for axis, size in enumerate(node.output.shape):
        lines = _flatten_around(b, x, axis)
        if node.op == "Slice":
            lines = b.slice(lines, 1, node["ranges"][axis])
        else:
            lines = b.like(node, lines, pads=((0, 0), node["pads"][axis], (0, 0)))
        x = b.reshape(lines, with_item(x.shape, axis, size))
    return x


@_lowers_rank("Dense", "LayerNorm")
def rows_merged(b: Builder, node: Node) -> Replacement:
    """An operator on the last axis sees all others as rows."""
    x, *parameters = node.inputs
    return b.reshape(b.like(node, b.reshape(x, (-1, x.shape[-1])), *parameters), node.output.shape)


@_lowers_rank("MatMul")
def batches_merged(b: Builder, node: Node) -> Replacement:
    """The batch axes of a product merge, once both sides have them all."""
    batch = node.output.shape[:-2]
    x, y = (b.reshape(_broadcast_fully(b, v, batch + v.shape[-2:]), (-1, *v.shape[-2:])) for v in node.inputs)
    return b.reshape(b.matmul(x, y), node.output.shape)
