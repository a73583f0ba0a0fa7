"""Arithmetic, comparisons, activations and casts."""

import numpy as np

from edgekit.converters.lowering import FLOATS
from edgekit.converters.tflite.emitter import FUSED_CLIPS, MAX_RANK, Emitter, Lowering, lowers
from edgekit.converters.tflite.flatbuffer import TensorScales, options, tensor_type
from edgekit.converters.tflite.integer_edges import IntegerEdge
from edgekit.graph.analyses.intervals import may_be_infinite, may_be_zero
from edgekit.graph.ir import FLOAT, INT32, INT64, Node
from edgekit.graph.support import only_if, types

SHORT_NUMBERS = types(FLOAT, INT32)
NUMBERS = types(FLOAT, INT32, INT64)


def _plain(code: str, *settings: str) -> Lowering:
    """One operator on the node's inputs. `settings` are attributes that its options call as we do."""

    def lower(e: Emitter, node: Node) -> None:
        table = options(node.op, **{key: node[key] for key in settings}) if settings else None
        e.emit(code, [*node.inputs], node.output, table=table)

    return lower


for _op in ("Abs", "Neg", "Sign", "Exp", "Log", "Floor", "Ceil", "Round", "Sin", "Cos", "Tanh"):
    lowers(_op, FLOATS)(_plain(_op.upper()))
for _op, _code in {"Sigmoid": "LOGISTIC", "HardSwish": "HARD_SWISH"}.items():
    lowers(_op, FLOATS)(_plain(_code))
for _op, _code in {"Min": "MINIMUM", "Max": "MAXIMUM", "Mod": "FLOOR_MOD"}.items():
    lowers(_op, NUMBERS)(_plain(_code))
for _op, _code in {"Equal": "EQUAL", "Greater": "GREATER", "GreaterOrEqual": "GREATER_EQUAL"}.items():
    lowers(_op, NUMBERS)(_plain(_code))
for _op in ("And", "Or", "Not"):
    lowers(_op)(_plain(f"LOGICAL_{_op.upper()}"))
lowers("Pow", SHORT_NUMBERS)(_plain("POW"))
lowers("Where", types(FLOAT, INT32, INT64, operand=1))(_plain("SELECT_V2"))
lowers("Elu", only_if(lambda node: node["alpha"] == 1, "its alpha is not 1"))(_plain("ELU"))
lowers("LeakyRelu", FLOATS)(_plain("LEAKY_RELU", "alpha"))
lowers("Gelu", FLOATS)(_plain("GELU", "approximate"))


@lowers("PRelu", FLOATS, only_if(lambda node: node.inputs[0].shape == node.output.shape, "it broadcasts its input"))
def prelu(e: Emitter, node: Node) -> None:
    x, slope = node.inputs
    by_channel = x.rank == 4 and slope.shape[-1:] == x.shape[-1:] == (slope.size,)
    e.emit("PRELU", [x, slope.data.reshape(1, 1, -1) if by_channel and slope.data is not None else slope], node.output)


@lowers(("Add", "Sub", "Mul"), NUMBERS)
@lowers("Div", SHORT_NUMBERS)
def arithmetic(e: Emitter, node: Node) -> None:
    output, activation = e.fuse_activation(node)
    any_scales = {"potScaleInt16": False} if e.qparams and node.op in ("Add", "Sub") else {}
    table = options(node.op, fusedActivationFunction=activation, **any_scales)
    e.emit(node.op.upper(), [*node.inputs], output, table=table)


@lowers("Sqrt", FLOATS)
def square_root(e: Emitter, node: Node) -> None:
    fuses = not may_be_zero(node.inputs[0]) and not may_be_infinite(node.inputs[0])  # XNNPACK's RSQRT gives NaN there
    reciprocal = fuses and e.absorb_reader(
        node.output, lambda n: n.op == "Div" and n.inputs[0].scalar == 1 and n.output.shape == node.output.shape
    )
    e.emit("RSQRT" if reciprocal else "SQRT", [*node.inputs], (reciprocal or node).output)


@lowers("Clip", only_if(lambda node: (node["low"], node["high"]) in FUSED_CLIPS, "its bounds are not a ReLU's"))
def clip(e: Emitter, node: Node) -> None:
    e.emit(FUSED_CLIPS[node["low"], node["high"]][0], [*node.inputs], node.output)


@lowers("Quantize", FLOATS, rank=MAX_RANK)
def quantize(e: Emitter, node: Node) -> None:
    (x,) = node.inputs
    if not e.tensors.share_quantized(node.output, x):
        # A quantized input is dequantized first, since XNNPACK requantizes with a factor of only 8 bits.
        e.emit("QUANTIZE", [e.tensors.plain(x)], node.output)


@lowers("Cast")
def cast(e: Emitter, node: Node) -> None:
    if edge := e.integer_edges.get(node):
        return _integer_edge(e, node, edge)
    table = options("Cast", inDataType=tensor_type(node.inputs[0].dtype), outDataType=tensor_type(node["dtype"]))
    e.emit("CAST", [*node.inputs], node.output, table=table)


def _integer_edge(e: Emitter, cast: Node, edge: IntegerEdge) -> None:
    """The input or output is itself the quantized tensor, or one QUANTIZE away from it."""
    is_input, own = cast.output.is_float, e.tensors.qparams.get(edge.floats)
    integers = cast.inputs[0] if is_input else cast.output
    if own and own.dtype == integers.dtype and e.tensors.join(integers, edge.floats, is_input):
        ends = []
    else:
        ends = [e.tensors.plain(integers), e.tensors.quantized(edge.floats) if own else e.tensors.plain(edge.floats)]
    e.tensors.file.set_scales(e.tensors.plain(integers), TensorScales(np.array([edge.scale], FLOAT), edge.zero_point))
    if ends:
        source, result = ends if is_input else ends[::-1]
        e.emit("QUANTIZE", [source], result)
