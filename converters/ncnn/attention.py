"""Unmasked attention with its four dense layers as one MultiHeadAttention, which needs no Permute between them."""

import math
from typing import NamedTuple

from edgekit.converters.ncnn.emitter import Emitter, data_of
from edgekit.converters.ncnn.network import Weight
from edgekit.graph.ir import Graph, Node, Value

_BY_HEADS, _KEYS_BY_HEADS = (0, 2, 1, 3), (0, 2, 3, 1)


class Attention(NamedTuple):
    heads: int
    layers: tuple[Node, ...]  # those that give the queries, the keys, the values and the result


def _chain(graph: Graph, value: Value, *ops: str) -> list[Node] | None:
    """The nodes that lead to the value through their first inputs, last first, if they serve nothing else."""
    nodes = []
    for op in ops:
        if not (node := value.made_by(op)) or graph.uses(value) > 1 or node.attrs.get("fp32"):
            return None
        nodes.append(node)
        value = node.inputs[0]
    return nodes


def _projection(graph: Graph, value: Value, perm: tuple[int, ...]) -> Node | None:
    found = _chain(graph, value, "Transpose", "Reshape", "Dense")
    return found[2] if found and found[0]["perm"] == perm else None


def attention_before(graph: Graph, dense: Node) -> Attention | None:
    found = _chain(graph, dense.inputs[0], "Reshape", "Transpose", "MatMul", "Softmax", "MatMul")
    if not found:
        return None
    _, transpose, mixing, softmax, scoring = found
    if transpose["perm"] != _BY_HEADS or softmax["axis"] != 3:
        return None
    operands = (*scoring.inputs, mixing.inputs[1])
    perms = (_BY_HEADS, _KEYS_BY_HEADS, _BY_HEADS)
    layers = (*filter(None, (_projection(graph, *pair) for pair in zip(operands, perms, strict=True))), dense)
    _, heads, _, size = mixing.output.shape
    if len(layers) < 4 or any(x.shape[:2] != (1, heads) for x in operands) or operands[0].shape[3] != size:
        return None
    # Older releases take only square weights, and no layer can share them.
    weights = [layer.inputs[1] for layer in layers]
    fits = all(weight.shape == (heads * size,) * 2 and graph.uses(weight) == 1 for weight in weights)
    return Attention(heads, layers) if fits else None


def multi_head_attention(e: Emitter, attention: Attention) -> None:
    """The layers already added for its parts are left unread, and so go."""
    *projections, last = attention.layers
    width = last.inputs[2].size
    weights = []
    for layer in attention.layers:
        weight, bias = map(data_of, layer.inputs[1:])
        if layer is projections[0]:  # it divides the scores by this, and older releases cannot be told not to
            weight, bias = (array * math.sqrt(width // attention.heads) for array in (weight, bias))
        weights += [e.weight(weight.T), Weight(bias)]
    inputs = [e.read(x, (x.size // width, width)) for x in (layer.inputs[0] for layer in projections)]
    params = {0: width, 1: attention.heads, 2: width**2}
    e.bind(last.output, e.layer("MultiHeadAttention", inputs, inputs[0].shape, params, weights))
