"""Rules that spare the copies and the repeated work where branches meet, as in a detector's neck or a U-Net."""

import itertools

import numpy as np

from edgekit.graph.axes import is_padded, replaced, step_of
from edgekit.graph.builder import Builder, Replacement, rewrites
from edgekit.graph.ir import Node, Value
from edgekit.graph.rules.fold import parameters_of

_ENLARGING = ("Upsample", "ResizeLinear")
_NARROW = 32  # with more outputs, Winograd's method saves as many products, and pays for its transforms


def _rejoined(b: Builder, first: Value, second: Value, axis: int) -> Value | None:
    one, other = first.made_by("Slice"), second.made_by("Slice")
    if not one or not other or one.inputs != other.inputs:
        return None
    head, tail = one["ranges"][axis], other["ranges"][axis]
    if replaced(one["ranges"], axis, tail) != other["ranges"] or step_of(head) != 1 or step_of(tail) != 1:
        return None
    both = range(head[0], tail[-1] + 1)
    return b.like(one, *one.inputs, ranges=replaced(one["ranges"], axis, both)) if tail[0] == head[-1] + 1 else None


@rewrites("Concat")
def neighbouring_slices_as_one(b: Builder, node: Node) -> Replacement:
    """Concat(x[i:j], x[j:k], y) = Concat(x[i:k], y)."""
    parts = [node.inputs[0]]
    for part in node.inputs[1:]:
        both = _rejoined(b, parts[-1], part, node["axis"])
        parts[-1:] = [both] if both else [parts[-1], part]
    return b.like(node, *parts) if len(parts) < len(node.inputs) else None


def _parts_of(b: Builder, conv: Node) -> list[tuple[Value, Value]]:
    """What is joined along the channels for this convolution alone, each part with its share of the weights."""
    x, weight, _ = conv.inputs
    if conv["group"] > 1 or b.uses[weight] > 1 or b.uses[x] > 1 or not parameters_of(conv):
        return []
    concat = x.made_by("Concat")
    parts = concat.inputs if concat and concat["axis"] == 1 else (x,)
    if not any(_enlargement(b, part) for part in parts):
        return []
    ends = itertools.accumulate(part.shape[1] for part in parts)
    return [(part, b.slice(weight, 1, range(end - part.shape[1], end))) for part, end in zip(parts, ends, strict=True)]


def _enlargement(b: Builder, value: Value) -> Node | None:
    node = value.made_by(*_ENLARGING)
    return node if node and b.uses[value] <= 1 and value.size >= 2 * node.inputs[0].size else None


def _with_the_rest(b: Builder, conv: Node, term: Value, rest: list[tuple[Value, Value]]) -> Value:
    if not rest:
        return term
    x, weight = (b.concat(column, 1) for column in zip(*rest, strict=True))
    return b.add(b.like(conv, x, weight, b.constant(np.zeros(weight.shape[0]), weight.dtype)), term)


@rewrites("Conv")
def pointwise_before_enlarging(b: Builder, node: Node) -> Replacement:
    """Conv(Concat(Up(x), y)) = Up(Conv(x)) + Conv(y) for a pointwise Conv, where Up then has no more channels."""
    _, weight, bias = node.inputs
    if max(*weight.shape[2:], *node["strides"]) > 1 or is_padded(node["pads"]):
        return None
    parts = _parts_of(b, node)
    for index, (part, share) in enumerate(parts):
        if (enlarge := _enlargement(b, part)) and bias.size <= part.shape[1]:
            b.absorb(enlarge)
            term = b.like(enlarge, b.like(node, enlarge.inputs[0], share, bias))
            return _with_the_rest(b, node, term, parts[:index] + parts[index + 1 :])
    return None


@rewrites("Conv")
def doubling_into_conv(b: Builder, node: Node) -> Replacement:
    """A 3x3 Conv of pixels that were doubled is a 4x4 ConvTranspose of the originals, with 4/9 of the products."""
    _, weight, bias = node.inputs
    if weight.shape[2:] != (3, 3) or max(*node["strides"], *node["dilations"]) > 1 or {*node["pads"]} != {(1, 1)}:
        return None
    doubled, rest = [], []
    for part, share in _parts_of(b, node):
        up = _enlargement(b, part)
        if up and up.op == "Upsample" and not any(factor % 2 for factor in up["factors"]):
            doubled.append((up, share))
        else:
            rest.append((part, share))
    if bias.size > min(_NARROW, sum(share.shape[1] for _, share in doubled)):
        return None
    for up, _ in doubled:
        b.absorb(up)
    x = b.concat([b.like(up, *up.inputs, factors=tuple(by // 2 for by in up["factors"])) for up, _ in doubled], 1)
    taps = b.concat([share for _, share in doubled], 1)
    spread = np.eye(4, 3)[:, ::-1] + np.eye(4, 3, -1)[:, ::-1]  # which taps meet one of a pixel's two copies
    kernel = b.constant(np.einsum("oiyx,vy,ux->iovu", np.asarray(taps.data), spread, spread), weight.dtype)
    term = b.op("ConvTranspose", x, kernel, bias, **node.attrs | {"strides": (2, 2)})
    return _with_the_rest(b, node, term, rest)


JOINS = (neighbouring_slices_as_one, pointwise_before_enlarging)
