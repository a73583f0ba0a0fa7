"""A layer's weights and bias, in the order that its operator wants and in the form that the plan gave them."""

from edgekit.converters.half import bias_survives_halving, worth_halving
from edgekit.converters.tflite.emitter import Emitter, int32
from edgekit.converters.tflite.flatbuffer import Steps
from edgekit.graph.axes import Perm, permute
from edgekit.graph.ir import INT64, Node, Value
from edgekit.graph.quant_params import channel_axis, quantize_bias, quantize_weights
from edgekit.tensors import Spec


def weight_and_bias(e: Emitter, node: Node, perm: Perm) -> tuple[int, int]:
    x, weight, bias = node.inputs
    if "weights" not in node.attrs:
        # Both are fp16 or neither is: LiteRT 1.2's XNNPACK reads the bias as the weight's type, and gives garbage.
        half = False
        if e.tensors.half and weight.data is not None and bias.data is not None:
            half = worth_halving(weight.data) and bias_survives_halving(weight.data, bias.data)
        return _floats(e, weight, perm, half), _floats(e, bias, (0,), half)

    steps = Steps(node["weights"].scales, axis=perm.index(channel_axis(node)), bits=node["weights"].bits)
    levels = e.tensors.once((weight, perm), lambda: e.tensors.stored(quantize_weights(node).transpose(perm), steps))
    if e.grid:
        sums, sum_steps = quantize_bias(node, e.tensors.grids[x])
        # At 16 bits a bias of 32 selects much faster kernels, but a depthwise convolution has none.
        needs_64_bits = e.grid.dtype.itemsize == 2 and node.attrs.get("group") == x.shape[-1] > 1
        return levels, e.tensors.stored(sums.astype(INT64) if needs_64_bits else sums, Steps(sum_steps))
    if node.op not in e.scheme.kept_narrow:
        shape, version = permute(weight.shape, perm), 5 if steps.bits == 8 else 6
        return e.tensors.once((levels, "widened"), lambda: e.tensors.widened(levels, shape, version)), _floats(e, bias)
    return levels, _floats(e, bias)  # the runtime quantizes each row of the input as it runs


def _floats(e: Emitter, x: Value, perm: Perm = (0,), half: bool = False) -> int:
    def write() -> int:
        if x.data is not None:
            return e.tensors.constant(x.data.transpose(perm), half)
        if x.rank == 1:
            return e.tensors.plain(x)
        turned = e.tensors.temporary(Spec(x.dtype, permute(x.shape, perm)))
        e.emit("TRANSPOSE", [x, int32(perm)], turned)
        return turned

    return e.tensors.once((x, perm, half), write)
