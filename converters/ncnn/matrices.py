"""Dense layers and matrix products."""

from edgekit.converters.ncnn.attention import attention_before, multi_head_attention
from edgekit.converters.ncnn.elementwise import FLOATS
from edgekit.converters.ncnn.emitter import Emitter, data_of, lowers
from edgekit.converters.ncnn.network import Weight
from edgekit.converters.ncnn.weighted import weighted
from edgekit.graph.ir import Node
from edgekit.graph.rules.layout import swaps_last_two
from edgekit.graph.support import only_if

_BIAS_BY_COLUMN = 4


def inner_product(e: Emitter, node: Node) -> None:
    """The layer's input as one vector."""
    x, weight, bias = node.inputs
    weighted(e, node, "InnerProduct", e.read(x, (x.size,)), bias.shape, {0: bias.size, 2: weight.size})


@lowers(
    "Dense",
    FLOATS,
    only_if(
        lambda node: "weights" not in node.attrs or node.output.size == node.inputs[2].size,
        "it is quantized and has several rows",
    ),
    any_rank=True,
)
def dense(e: Emitter, node: Node) -> None:
    x, weight, bias = node.inputs
    depth, columns = weight.shape
    rows = x.size // depth
    if e.fuses_attention and (attention := attention_before(e.graph, node)):
        multi_head_attention(e, attention)
    elif e.graph.uses(weight) > 1 and not e.holds_levels(node):  # layers can share a blob, but not weights
        inputs = [e.read(x, (rows, depth)), e.read(weight, weight.shape), e.read(bias, (1, columns))]
        e.bind(node.output, e.layer("Gemm", inputs, (rows, columns), {}))
    elif rows == 1:
        inner_product(e, node)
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
