"""Rules that give the same result with less arithmetic or fewer copies, also where branches meet, as in a U-Net."""

import itertools
import math

import numpy as np

from edgekit.graph.axes import is_padded, reshape_groups, step_of, with_item, with_rank
from edgekit.graph.builder import Builder, Replacement, RuleSet, rewrites
from edgekit.graph.ir import Node, Value
from edgekit.graph.ops import UNARY
from edgekit.graph.rules.fold import factor_of, parameters_of, per_channel, shift_of

_MOST_MOVES = 4
_DEPTHWISE_KERNELS = ((3, 3), (5, 5))  # runtimes have code for these that is about twice as fast as for any other
_MILD = 16  # a scale within this factor of 1 keeps values in the range of fp16, where a device computes in that
_ENLARGING = ("Upsample", "ResizeLinear")
_NARROW = 32  # with more outputs, Winograd's method saves as many products, and pays for its transforms

STRENGTH_REDUCTIONS = RuleSet()
JOINS = RuleSet()


def _moved_from_a_layer(b: Builder, value: Value) -> bool:
    """Whether only moves lie between a layer and the value, and nothing else reads any of them."""
    for _ in range(_MOST_MOVES):
        if b.uses[value] > 1 or not (node := value.made_by("Reshape", "Transpose", "Conv", "Dense")):
            return False
        if node.op in ("Conv", "Dense"):
            return b.uses[node.inputs[1]] <= 1
        value = node.inputs[0]
    return False


@STRENGTH_REDUCTIONS.rewrites("Mul", "Div", "Add")
def constant_towards_layer(b: Builder, node: Node) -> Replacement:
    """Move(x) * c = Move(x * c), and likewise for + c, where the layer that gives x can then take c in."""
    x, constant = node.inputs
    if (shift_of(node) if node.op == "Add" else factor_of(node)) is None or not _moved_from_a_layer(b, x):
        return None
    if not (move := b.fusable(x, "Reshape", "Transpose")):
        return None
    (source,) = move.inputs
    if constant.rank:
        if move.op != "Reshape":
            return None
        sizes = with_rank(constant.shape, x.rank)
        kept = {old[0]: sizes[new[0]] for old, new in reshape_groups(source.shape, x.shape) if len(old + new) == 2}
        if math.prod(kept.values()) != constant.size:
            return None
        constant = b.reshape(constant, (kept.get(axis, 1) for axis in range(source.rank)))
    return b.like(move, b.like(node, source, constant))


@STRENGTH_REDUCTIONS.rewrites("Mul", "Div")
def scale_before_product(b: Builder, node: Node) -> Replacement:
    """(x @ y) * s = (x * s) @ y, where x is the smaller or comes from a layer, and s < 1 so that nothing overflows."""
    scores, scale = node.inputs
    if scale.rank or (factor := factor_of(node)) is None or not 1 / _MILD <= abs(factor) < 1:
        return None
    if not (product := b.fusable(scores, "MatMul")):
        return None
    x, y = product.inputs
    return b.like(product, b.like(node, x, scale), y) if x.size < scores.size or _moved_from_a_layer(b, x) else None


@STRENGTH_REDUCTIONS.rewrites("Conv")
def scale_past_shift(b: Builder, node: Node) -> Replacement:
    """Conv(x s + t) = Conv((x + t / s) s), whose s folds into the weights. Without padding t does too."""
    x, weight, bias = node.inputs
    add = x.made_by("Add")
    multiply = add.inputs[0].made_by("Mul", "Div") if add else None
    if not add or not multiply or b.uses[weight] > 1 or not parameters_of(node):
        return None
    scale, shift = per_channel(factor_of(multiply), x, node), per_channel(shift_of(add), x, node)
    if scale is None or shift is None or not ((abs(scale) > 1 / _MILD) & (abs(scale) < _MILD)).all():
        return None
    # Other readers would keep both steps alive, so this one must then need neither.
    if b.uses[multiply.output] > 1 or (b.uses[x] > 1 and (is_padded(node["pads"]) or abs(shift / scale).max() > 8)):
        return None
    b.absorb(add)
    b.absorb(multiply)
    by_channel = (-1, *[1] * (x.rank - 2))
    shifted = b.add(multiply.inputs[0], (shift / scale).reshape(by_channel))
    return b.like(node, b.mul(shifted, scale.reshape(by_channel)), weight, bias)


@rewrites("HardSigmoid")
def hard_sigmoid_into_layer(b: Builder, node: Node) -> Replacement:
    """HardSigmoid(x W + c) = Clip(x (W a) + (c a + b), 0, 1), where a runtime fuses only the Clip."""
    layer = b.fusable(node.inputs[0], "Conv", "Dense")
    if not layer or not parameters_of(layer) or b.uses[layer.inputs[1]] > 1 or not 1 / _MILD < node["alpha"] < _MILD:
        return None
    x, weight, bias = layer.inputs
    scaled = b.like(layer, x, b.mul(weight, node["alpha"]), b.add(b.mul(bias, node["alpha"]), node["beta"]))
    return b.clip(scaled, 0, 1)


@STRENGTH_REDUCTIONS.rewrites("Add")
def residual_into_gate(b: Builder, node: Node) -> Replacement:
    """x + x g = x (g + 1), where g is the smaller."""
    for x, other in (node.inputs, node.inputs[::-1]):
        if x.is_float and (product := other.made_by("Mul")) and x in product.inputs:
            gate = product.inputs[product.inputs[0] is x]
            if gate.size < x.size and b.fusable(other, "Mul"):
                return b.mul(x, b.add(gate, 1))
    return None


@STRENGTH_REDUCTIONS.rewrites("Conv", "Dense")
def two_layers_as_one(b: Builder, node: Node) -> Replacement:
    """(x V + a) W + c = x (V W) + (a W + c) for a pointwise W, where V W has fewer weights than the two."""
    inner = b.fusable(node.inputs[0], node.op)
    if not inner or not (first := parameters_of(inner)) or not (second := parameters_of(node)):
        return None
    (v, a), (w, c) = first, second
    if v.size // a.size * c.size >= v.size + w.size or max(b.uses[layer.inputs[1]] for layer in (inner, node)) > 1:
        return None
    if node.op == "Dense":
        return b.like(inner, inner.inputs[0], b.constant(v @ w), b.constant(a @ w + c))
    if max(inner["group"], node["group"], *w.shape[2:], *node["strides"]) > 1 or is_padded(node["pads"]):
        return None
    w = w.reshape(c.size, a.size)
    return b.like(inner, inner.inputs[0], b.constant(np.tensordot(w, v, 1)), b.constant(w @ a + c))


@STRENGTH_REDUCTIONS.rewrites("Conv")
def without_idle_taps(b: Builder, node: Node) -> Replacement:
    """The outer taps of a kernel add nothing if they only ever meet padding."""
    x, weight, bias = node.inputs
    if weight.data is None or b.uses[weight] > 1 or max(node["dilations"]) > 1:
        return None
    spans, taps, pads = weight.shape[2:], [], []
    axes = zip(x.shape[2:], node.output.shape[2:], spans, node["strides"], node["pads"], strict=True)
    for size, count, span, stride, (before, after) in axes:
        taps.append(range(max(before - (count - 1) * stride, 0), min(before + size, span)))
        pads.append((before - taps[-1].start, after - (span - taps[-1].stop)))
    left = tuple(map(len, taps))
    if left == spans or not all(taps):
        return None
    if node["group"] > 1 and spans in _DEPTHWISE_KERNELS and 2 * math.prod(left) > math.prod(spans):
        return None
    kept = b.op("Slice", weight, ranges=(*map(range, weight.shape[:2]), *taps))
    return b.like(node, x, kept, bias, pads=tuple(pads))


@STRENGTH_REDUCTIONS.rewrites("Dense")
def one_hot_as_look_up(b: Builder, node: Node) -> Replacement:
    """OneHot(i) W + c is row i of W + c, and c alone for an i outside the classes."""
    x, weight, bias = node.inputs
    cast = b.fusable(x, "Cast")
    test = b.fusable(cast.inputs[0], "Equal") if cast else None
    if not test or not (found := parameters_of(node)):
        return None
    (indices, classes), count = test.inputs, weight.shape[0]
    if indices.dtype.kind != "i" or indices.dtype.itemsize < 4 or indices.shape != (*x.shape[:-1], 1):
        return None
    if classes.data is None or classes.shape[-1:] != (count,) or classes.data.ravel().tolist() != [*range(count)]:
        return None
    table = b.add(b.constant(np.pad(found[0], ((1, 1), (0, 0)))), bias)
    rows = b.add(b.clip(b.reshape(indices, x.shape[:-1]), -1, count), 1)
    return b.op("Gather", table, rows, axis=0, wraps=False)


@STRENGTH_REDUCTIONS.rewrites(*UNARY)
def function_of_the_table(b: Builder, node: Node) -> Replacement:
    """f(Table[i]) = f(Table)[i], where the table is the smaller."""
    gather = b.fusable(node.inputs[0], "Gather")
    if not gather or node.op in ("Cast", "Quantize"):
        return None
    table, indices = gather.inputs
    if table.data is None or table.size > node.output.size or b.uses[table] > 1:
        return None
    return b.like(gather, b.like(node, table), indices)


def _rejoin(b: Builder, first: Value, second: Value, axis: int) -> Value | None:
    one, other = first.made_by("Slice"), second.made_by("Slice")
    if not one or not other or one.inputs != other.inputs:
        return None
    head, tail = one["ranges"][axis], other["ranges"][axis]
    if with_item(one["ranges"], axis, tail) != other["ranges"] or step_of(head) != 1 or step_of(tail) != 1:
        return None
    both = range(head[0], tail[-1] + 1)
    return b.like(one, *one.inputs, ranges=with_item(one["ranges"], axis, both)) if tail[0] == head[-1] + 1 else None


@JOINS.rewrites("Concat")
def neighbouring_slices_as_one(b: Builder, node: Node) -> Replacement:
    """Concat(x[i:j], x[j:k], y) = Concat(x[i:k], y)."""
    parts = [node.inputs[0]]
    for part in node.inputs[1:]:
        both = _rejoin(b, parts[-1], part, node["axis"])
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


@JOINS.rewrites("Conv")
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
