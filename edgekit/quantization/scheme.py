"""What a format can do at a quantized precision."""

from collections.abc import Callable
from dataclasses import dataclass

from edgekit.graph.ir import Graph, Node
from edgekit.graph.quant_params import weight_position
from edgekit.quantization.last_layers import with_float_tails

LAYERS = ("Conv", "ConvTranspose", "Dense")
# Integer kernels give these ranges, whatever the file says.
FIXED_RANGES = {"Sigmoid": (0, 1), "Softmax": (0, 1), "Tanh": (-1, 1)}
_FEWEST_TABLE_COLUMNS = 16  # a row's own step takes four bytes


def _any_node(node: Node) -> bool:
    return True


@dataclass(frozen=True)
class Scheme:
    """It crosses to a child process, so its functions must be those of a module."""

    weight_bits: int = 8
    stored: tuple[str, ...] = (*LAYERS, "Gather")  # the operators whose weights it can hold as levels
    computed: tuple[str, ...] = ()  # those that it can compute on levels; none, for a weight-only precision
    accepts: Callable[[Node], bool] = _any_node  # rules out single nodes, for any of these
    # Whether an integer operator gives levels, and so is followed by a Quantize, at most a Clip later.
    # Otherwise it gives floats, and only its inputs are quantized.
    integer_results: bool = False
    float_results: tuple[str, ...] = ()  # the exceptions to that
    # Operators that move the levels of their first input, on the same grid. Concat does if all its parts share one.
    carried: tuple[str, ...] = ()
    kept_narrow: tuple[str, ...] = ("Gather",)  # their weights stay levels in memory even when they compute in floats
    activation_bits: int = 8
    symmetric: bool = False  # an activation's zero must be level 0
    narrow_products: bool = False  # its kernels add pairs of products in 16 bits, so weights stay within ±64
    no_floats: bool = False  # the accelerator has none, so no layer is lifted and all between layers is quantized
    prepare: Callable[[Graph], Graph] | None = None  # brings those operators into the forms that the format has

    @property
    def highest_weight(self) -> int:
        return min(2 ** (self.weight_bits - 1) - 1, 64 if self.narrow_products else 127)

    def prepared(self, graph: Graph) -> Graph:
        graph = self.prepare(graph) if self.prepare else graph
        return with_float_tails(graph) if self.integer_results and not self.no_floats else graph

    def stores(self, node: Node) -> bool:
        if node.op not in self.stored or not node.output.is_float or not self.accepts(node):
            return False
        weight = node.inputs[weight_position(node)]
        if node.op == "Gather":
            is_table = weight.rank == 2 and node["axis"] == 0 and weight.shape[1] >= _FEWEST_TABLE_COLUMNS
            return is_table and weight.data is not None
        grouped_transpose = node.op == "ConvTranspose" and node["group"] > 1
        return all(value.data is not None for value in node.inputs[1:]) and not grouped_transpose

    def gives_integers(self, node: Node) -> bool:
        return self.integer_results and node.op not in self.float_results

    def carries(self, node: Node) -> bool:
        lands_on_grid = node.op != "Concat" and (node.op != "Pad" or node["value"] == 0)
        return node.op in self.carried and node.output.is_float and lands_on_grid and self.accepts(node)

    def computes(self, node: Node) -> bool:
        if node.op in LAYERS:
            return node.op in self.computed and self.stores(node)
        by_channel = node.op == "Mul" and any(value.data is not None and value.size > 1 for value in node.inputs)
        if by_channel and not self.no_floats:
            return False  # a scale for each channel is there because they would not share a grid
        floats = all(value.is_float for value in (*node.inputs, *node.outputs))
        return node.op in self.computed and floats and self.accepts(node)
