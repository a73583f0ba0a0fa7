"""Dense layers and matrix products."""

from edgekit.converters.ncnn.elementwise import FLOATS
from edgekit.converters.ncnn.emitter import Emitter, data_of, lowers
from edgekit.converters.ncnn.network import Weight
from edgekit.graph.ir import Node
from edgekit.graph.rules.layout import swaps_last_two
from edgekit.tensors import Array

_BIAS_BY_COLUMN = 4


def inner_product(e: Emitter, node: Node, weight: Array, bias: Array) -> None:
    """The node's input as one vector, times a weight of [outputs, inputs]."""
    x = node.inputs[0]
    output, activation = e.fuse_activation(node)
    params = {0: bias.size, 1: 1, 2: weight.size, **activation}
    e.bind(
        output, e.layer("InnerProduct", [e.read(x, (x.size,))], bias.shape, params, [e.weight(weight), Weight(bias)])
    )


@lowers("Dense", FLOATS, any_rank=True)
def dense(e: Emitter, node: Node) -> None:
    x, weight, bias = node.inputs
    depth, columns = weight.shape
    rows = x.size // depth
    if e.graph.uses(weight) > 1:  # layers cannot share weights, but they can share a blob
        inputs = [e.read(x, (rows, depth)), e.read(weight, weight.shape), e.read(bias, (1, columns))]
        e.bind(node.output, e.layer("Gemm", inputs, (rows, columns), {}))
    elif rows == 1:
        inner_product(e, node, data_of(weight).T, data_of(bias))
    else:
        params = {3: 1, 5: 1, 6: 1, 8: columns, 9: depth, 10: _BIAS_BY_COLUMN}
        weights = [e.weight(data_of(weight).T), Weight(data_of(bias), tagged=True)]
        e.bind(node.output, e.layer("Gemm", [e.read(x, (rows, depth))], (rows, columns), params, weights))


@lowers("MatMul")
def matmul(e: Emitter, node: Node) -> None:
    x, y = node.inputs
    swapped = swaps_last_two(y)
    product = Node(node.op, (x, swapped or y), {}, node.origins, node.outputs)
    blobs, shape, _ = e.operands(product, keep_from=node.output.rank - 2)
    e.bind(node.output, e.layer("MatMul", blobs, shape, {0: int(swapped is not None)}))
