"""Puts the preprocessing of `--image-input` in front of a graph."""

from dataclasses import replace

from edgekit.graph.builder import Builder
from edgekit.graph.importer import Imported
from edgekit.graph.ir import Graph, Origin, Value
from edgekit.graph.rewriting import copy, rewrite
from edgekit.graph.rules.fold import FOLD
from edgekit.graph.rules.simplify import SIMPLIFY
from edgekit.samples.image_input import ImageInput


def with_image_input(model: Imported, image: ImageInput | None) -> Imported:
    """The scale and the order of colours go into the first convolution's weights where they can."""
    if not image:
        return model
    inputs, prequantized = model.inputs, model.prequantized
    ranges = {name: span for name, span in inputs.value_ranges.items() if name != image.name}  # it takes any pixel
    inputs = replace(inputs, value_ranges=ranges)
    return replace(
        model,
        graph=rewrite(_from_pixels(model.graph, image), (*SIMPLIFY, *FOLD)),
        inputs=replace(inputs, specs=inputs.specs | {image.name: image.spec}, notes=(*inputs.notes, *image.notes)),
        prequantized=prequantized and replace(prequantized, graph=_from_pixels(prequantized.graph, image)),
    )


def _from_pixels(graph: Graph, image: ImageInput) -> Graph:
    b = Builder(SIMPLIFY)
    b.origins = (Origin(image.name, "image input"),)
    old, pixels = graph.inputs[image.name], Value(*image.spec)
    x, axis = b.cast(pixels, old.dtype), 3
    if image.steps.layout == "nchw":
        x, axis = b.transpose(x, (0, 3, 1, 2)), 1
    shift, spread, swapped = image.shift, image.spread, {}
    if image.steps.channels == "bgr":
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
