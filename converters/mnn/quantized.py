"""Replaces the tags in a converted model with the plan's grids and levels.

MNN's files do not say which operators compute on levels. Its runtime takes any that it can whose inputs and result all
have grids, after spreading grids to the tensors around a copy, a pooling or a resize, however badly they fit there.
So every tensor beside one with a grid is declared to be floats, which stops the spreading.
"""

from collections import Counter
from itertools import count

from edgekit.converters.mnn.kernels import store_levels
from edgekit.converters.mnn.net import Operator, Type, operators, rewritten, tensor_count
from edgekit.converters.mnn.tags import Site, Tags, without_tags
from edgekit.graph.analyses.cost import macs
from edgekit.graph.quant_params import QuantParams
from edgekit.isolation import VendorError

_CONVOLUTIONS = (Type.CONVOLUTION, Type.DEPTHWISE)
_RESHAPES = (Type.CONVERT_LAYOUT, Type.RESHAPE, Type.SQUEEZE, Type.UNSQUEEZE)  # the converter adds these around a layer
_AFTER_A_LAYER = (*_RESHAPES, Type.STRIDED_SLICE)  # the slice drops spare channels
# The runtime leaves these in floats when their result's grid is not their input's.
_NOT_TAKEN = (
    *_RESHAPES,
    *(Type.TRANSPOSE, Type.STRIDED_SLICE, Type.CONCAT, Type.SHAPE, Type.POOLING, Type.REDUCTION),
    *(Type.MATMUL, Type.DECONVOLUTION, Type.RELU, Type.CLIP, Type.SIGMOID, Type.TANH),
)
_UNARY_TAKEN = (0, 1, 22)  # Abs, Neg and Sign; the others would need a table


def with_plan(model: bytearray, tags: Tags) -> bytearray:
    ops = operators(model)
    tagged = {op: site for op in ops if op.type == Type.RELU and (site := tags.sites.get(op.first_number()))}
    grids, integer = _placed(ops, tagged)
    _store_layers(ops, tags, grids, integer)
    # A tag between two grids stays, as the copy that changes the grid.
    removed = {op for op, site in tagged.items() if site.grid and grids.get(op.inputs[0]) == site.grid}
    ops = _guarded(without_tags(ops, tagged, removed), grids, integer, tensor_count(model))
    declared: dict[int, QuantParams | None] = {}
    for op in ops:
        if not grids.keys().isdisjoint(tensors := op.inputs + op.outputs):
            declared |= {tensor: grids.get(tensor) for tensor in tensors}
    return rewritten(model, ops, declared)


def _placed(ops: list[Operator], tagged: dict[Operator, Site]) -> tuple[dict[int, QuantParams], set[Operator]]:
    """The tensors' grids, and the operators that the plan has working on levels."""
    makers = {tensor: op for op in ops for tensor in op.outputs}
    reads = Counter(tensor for op in ops for tensor in op.inputs)
    grids: dict[int, QuantParams] = {}
    integer = set()
    for op in ops:
        if op.type in _RESHAPES and op.inputs[0] in grids:
            grids[op.outputs[0]] = grids[op.inputs[0]]
        elif (site := tagged.get(op)) and site.grid:
            grids[op.outputs[0]], source = site.grid, op
            # The grid holds from where the value is made, as long as nothing else wants it unrounded.
            while (source is op or source.type in _AFTER_A_LAYER) and reads[tensor := source.inputs[0]] == 1:
                if tensor in grids or makers[tensor] in tagged or not _may_give(makers[tensor], site.grid, grids):
                    break
                grids[tensor], source = site.grid, makers[tensor]
            if site.maker:
                integer.add(source)
                if macs(site.maker) and not (source.type in _CONVOLUTIONS and source.inputs[0] in grids):
                    raise VendorError(f"it parted {site.maker.origin} from its quantized input or result")
    return grids, integer


def _may_give(op: Operator, grid: QuantParams, grids: dict[int, QuantParams]) -> bool:
    """A pooling stays in floats only while its two grids differ."""
    if op.type == Type.POOLING and op.inputs[0] in grids:
        return grids[op.inputs[0]].scale != grid.scale
    return op.type != Type.INPUT


def _store_layers(ops: list[Operator], tags: Tags, grids: dict[int, QuantParams], integer: set[Operator]) -> None:
    missing = dict(tags.layers)
    for op in ops:
        if op.type in _CONVOLUTIONS and op.weights.size and (layer := missing.pop(op.weights[0].item(), None)):
            store_levels(op, layer, (grids[op.inputs[0]], grids[op.outputs[0]]) if op in integer else None)
    if missing:
        raise VendorError(f"it changed the weights of {', '.join(str(layer.origin) for layer in missing.values())}")


def _guarded(
    ops: list[Operator], grids: dict[int, QuantParams], integer: set[Operator], tensors: int
) -> list[Operator]:
    """A float operator that the runtime might take onto levels reads copies in floats."""
    guarded, copies, fresh = [], dict[int, int](), count(tensors)
    for op in ops:
        if op not in integer and _might_be_taken(op, grids):
            for tensor in op.inputs:
                if tensor in grids and tensor not in copies:
                    copies[tensor] = next(fresh)
                    guarded.append(op.copying(tensor, copies[tensor]))
            op.inputs = [copies.get(tensor, tensor) for tensor in op.inputs]
        guarded.append(op)
    return guarded


def _might_be_taken(op: Operator, grids: dict[int, QuantParams]) -> bool:
    if op.type == Type.BINARY:
        return all(tensor in grids for tensor in op.inputs)
    return op.first_number("<i4") in _UNARY_TAKEN if op.type == Type.UNARY else op.type not in _NOT_TAKEN
