"""Passes that change a graph's inputs and outputs: `--io native`, `--image-input`, and pixels as floats."""

from dataclasses import dataclass, field, replace

import numpy as np

from edgekit.bundle.signature import AxisRange
from edgekit.graph.axes import Perm, inverse, moves_data, permute
from edgekit.graph.builder import Builder
from edgekit.graph.dump import dump
from edgekit.graph.imported import Imported
from edgekit.graph.ir import FLOAT, Graph, Node, Origin, Value
from edgekit.graph.ops import ELEMENTWISE
from edgekit.graph.rewriting import copy, rewrite
from edgekit.graph.rules.canonical import product_with_weights
from edgekit.graph.rules.fold import FOLD
from edgekit.graph.rules.layout import SINK_TRANSPOSES
from edgekit.graph.rules.simplify import SIMPLIFY
from edgekit.samples.image_input import ImageInput

_KEEP_AXES = (*ELEMENTWISE, "Pad", "ReflectPad", "Slice", "Concat")


@dataclass(frozen=True)
class EdgePerms:
    """By tensor name: the transpose to apply to an input on the way in, and to an output on the way out."""

    inputs: dict[str, Perm] = field(default_factory=dict)
    outputs: dict[str, Perm] = field(default_factory=dict)


def drop_edge_transposes(graph: Graph) -> tuple[Graph, EdgePerms]:
    """For `--io native`: the transposes at the inputs and outputs become the caller's to apply, or to avoid."""
    inputs = {}
    for name in graph.inputs:
        if perm := _first_transpose(graph, graph.inputs[name]):
            turned = _with_input_transposed(graph, name, perm)
            if _elements_moved(turned) < _elements_moved(graph):
                graph, inputs[name] = turned, perm
    graph, outputs = _without_output_transposes(graph)
    return dump("native io", graph), EdgePerms(inputs, outputs)


def cancel_transposes(graph: Graph) -> Graph:
    """For a model that had its channels last, whose every operator on images arrives between two transposes.

    One is left at each input and output. That of an input comes first, so that padding and scales fold into a layer.
    """
    graph = rewrite(graph, (*SIMPLIFY, product_with_weights, *SINK_TRANSPOSES), "cancel transposes")
    for name, old in graph.inputs.items():
        if old.is_float and (perm := _first_transpose(graph, old)):
            turned = _with_input_transposed(graph, name, perm)
            if _elements_moved(turned) + old.size <= _elements_moved(graph):
                b = Builder(SIMPLIFY)
                b.origins = (Origin(name, "input"),)
                graph = copy(turned, b, {turned.inputs[name]: b.transpose(old, perm)}).with_inputs(graph.inputs)
    return graph


def _first_transpose(graph: Graph, start: Value) -> Perm | None:
    """The nearest transpose that the value reaches with its axes unchanged."""
    reached = {start}
    for node in graph.nodes:
        if reached.intersection(node.inputs):
            if node.op == "Transpose" and moves_data(node.inputs[0].shape, node["perm"]):
                return node["perm"]
            if node.op in _KEEP_AXES and node.output.rank == start.rank:
                reached.add(node.output)
    return None


def _with_input_transposed(graph: Graph, name: str, perm: Perm) -> Graph:
    old = graph.inputs[name]
    new = Value(old.dtype, permute(old.shape, perm))
    b = Builder(SIMPLIFY)
    turned = copy(graph, b, {old: b.transpose(new, inverse(perm))}).with_inputs(graph.inputs | {name: new})
    return rewrite(turned, (*SIMPLIFY, *SINK_TRANSPOSES), "try native input")


def _without_output_transposes(graph: Graph) -> tuple[Graph, dict[str, Perm]]:
    outputs, perms = dict(graph.outputs), {}
    for name, value in graph.outputs.items():
        # The caller reshapes after transposing, so a reshape behind the transpose goes too.
        last = reshape.inputs[0] if (reshape := value.made_by("Reshape")) else value
        if (transpose := last.made_by("Transpose")) and moves_data(transpose.inputs[0].shape, transpose["perm"]):
            outputs[name], perms[name] = transpose.inputs[0], transpose["perm"]
    return graph.with_outputs(outputs), perms


def _elements_moved(graph: Graph) -> int:
    """By the transposes that are not at an output."""
    transposes = (node for node in _without_output_transposes(graph)[0].nodes if node.op == "Transpose")
    return sum(node.output.size for node in transposes if moves_data(node.inputs[0].shape, node["perm"]))


def with_image_input(model: Imported, image: ImageInput | None) -> Imported:
    """Puts the preprocessing in front. Its scale and colour order go into the first weights where they can."""
    if not image:
        return model
    inputs, prequantized = model.inputs, model.prequantized
    ranges = {name: span for name, span in inputs.value_ranges.items() if name != image.name}  # it takes any pixel
    inputs = replace(inputs, value_ranges=ranges)
    if image.preprocessing.layout == "nchw":
        model = _with_channels_last(replace(model, inputs=inputs), image.name)
        inputs = model.inputs
    return replace(
        model,
        graph=rewrite(_from_pixels(model.graph, image), (*SIMPLIFY, *FOLD), "image input"),
        inputs=replace(inputs, specs=inputs.specs | {image.name: image.spec}, notes=(*inputs.notes, *image.notes)),
        prequantized=prequantized and replace(prequantized, graph=_from_pixels(prequantized.graph, image)),
    )


def _with_channels_last(model: Imported, image: str) -> Imported:
    """Renumbers the picture's axes that have a range."""
    if not (varying := model.varying):
        return model

    def moved(name: str, axis: int) -> int:
        return (0, 3, 1, 2)[axis] if name == image else axis

    def move(span: AxisRange) -> AxisRange:
        return span.model_copy(update={"axis": moved(span.input, span.axis)})

    lengths = tuple(
        length.model_copy(update={"axes": tuple((name, moved(name, axis)) for name, axis in length.axes)})
        for length in varying.padding.inputs
    )
    inputs = replace(model.inputs, lengths=tuple(tuple(map(move, group)) for group in model.inputs.lengths))
    padding = varying.padding.model_copy(update={"inputs": lengths})
    return replace(model, inputs=inputs, varying=replace(varying, padding=padding))


def _from_pixels(graph: Graph, image: ImageInput) -> Graph:
    b = Builder(SIMPLIFY)
    b.origins = (Origin(image.name, "image input"),)
    old, pixels = graph.inputs[image.name], Value(*image.spec)
    x, axis = b.cast(pixels, old.dtype), 3
    if image.preprocessing.layout == "nchw":
        x, axis = b.transpose(x, (0, 3, 1, 2)), 1
    shift, spread, swapped = image.shift, image.spread, {}
    if image.preprocessing.channels == "bgr":
        if axis == 1 and (weights := _first_weights(graph, old)):
            swapped = {weight: b.flip(weight, 1) for weight in weights}
            shift, spread = shift[::-1], spread[::-1]
        else:
            x = b.flip(x, axis)
    by_channel = (-1, *[1] * (3 - axis))
    if shift.any():
        x = b.add(x, -shift.reshape(by_channel))
    b.origins = ()  # or the convolution that takes the scale in would be reported under this name
    if (spread != 1).any():
        x = b.mul(x, 1 / spread.reshape(by_channel))
    return copy(graph, b, swapped | {old: b.reshape(x, old.shape)}).with_inputs(graph.inputs | {image.name: pixels})


def _first_weights(graph: Graph, x: Value) -> list[Value]:
    """If only plain convolutions read the value, their weights."""
    weights = [node.inputs[1] for node in graph.readers[x] if node.op == "Conv" and node["group"] == 1]
    own = [weight for weight in weights if weight.data is not None and graph.uses(weight) == 1]
    return own if x.rank == 4 and len(own) == graph.uses(x) else []


def with_pixels_as_floats(graph: Graph) -> Graph:
    """The caller casts each uint8 input that is only cast to float, for runtimes whose cast is missing or slow."""
    inputs, floats = dict(graph.inputs), dict[Node, Value]()
    for name, value in graph.inputs.items():
        casts = [node for node in graph.readers[value] if node.op == "Cast" and node["dtype"] == FLOAT]
        if value.dtype == np.uint8 and casts and len(casts) == graph.uses(value):
            inputs[name] = Value(FLOAT, value.shape)
            floats |= dict.fromkeys(casts, inputs[name])
    if not floats:
        return graph
    return copy(
        graph,
        Builder(),
        rebuild=lambda b, node, new: [floats[node]] if node in floats else b.node(node.op, new, node.attrs),
    ).with_inputs(inputs)
