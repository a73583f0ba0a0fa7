"""Rescales channels so that they share one grid more evenly. The weights on either side take up the scales."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from edgekit.graph.axes import with_rank
from edgekit.graph.builder import Builder
from edgekit.graph.ir import FLOAT, Graph, Node, Value
from edgekit.graph.rewriting import copy
from edgekit.quantization.limits import limits_of
from edgekit.quantization.probing import Kinds, Probe, Tempering, finite
from edgekit.quantization.regions import Region, channels_of, regions_in
from edgekit.quantization.scheme import Scheme
from edgekit.quantization.sites import SiteFinder, Sites
from edgekit.tensors import Array, Tensors

_STRENGTHS = (0, 0.25, 0.5, 0.75, 1)
_LOUD = 0.8  # the quantile of the channels' reaches that counts as loud
_LEAST_REACH = 0.002  # of the widest channel's
_COMPENSATED = 0.3  # about how much of the weights' rounding noise is left after compensation
_WORTH_A_NODE = 0.02  # of all the noise: what a scale must save if it needs a multiplication of its own
_UNCOUNTED_DB = 12.0  # the estimate here leaves out headroom, weights, and errors that add up
_SMALL = 0.002  # of all the elements snapped: multiplying so few costs nothing


@dataclass
class _Channels:
    least: Array
    most: Array
    sensitivity: Array
    variance: Array
    usual_reach: Array  # the mean of each sample's
    square_reach: Array


def _regions(graph: Graph, scheme: Scheme, sites: Sites) -> list[Region]:
    regions = [region for region in regions_in(graph, scheme, sites) if region.values[0].shape[region.axis] > 1]
    return [region for region in regions if region.is_free or not scheme.no_floats]


def with_scales(graph: Graph, scheme: Scheme, scales: Mapping[int, Array]) -> Graph:
    regions = _regions(graph, scheme, SiteFinder(graph, scheme).find()) if scales else []
    return _rescaled(graph, {regions[index]: own for index, own in scales.items()}) if scales else graph


def equalising_scales(
    graph: Graph, scheme: Scheme, kinds: Kinds, samples: Iterable[Tensors], aim_db: float
) -> dict[int, Array]:
    """By each region's number. All that cost nothing; those that need a large Mul, only until `aim_db` seems safe."""
    sites = SiteFinder(graph, scheme).find()
    if not (regions := _regions(graph, scheme, sites)):
        return {}
    wanted = [(value, region.axis) for region in regions for value in region.values if value in sites.snapped]
    wanted += [
        (value, channels_of(sink))
        for region in regions
        for sink in region.sinks
        for value in (sink.inputs[0], sink.output)
    ]
    wanted += [(value, min(1, value.rank - 1)) for value in sites.snapped.keys() - dict(wanted) if value.rank]
    seen = _survey(Probe(graph, kinds), sorted(set(wanted), key=lambda pair: _order(graph, *pair)), samples)
    choices = {region: _best_scales(region, scheme, sites, seen) for region in regions}
    axes = dict(wanted)
    total = sum(_grid_noise(seen[value, axes[value]], 1.0, scheme) for value in sites.snapped if value in axes)
    least = total - sum(saved for _, saved in choices.values())
    small = _SMALL * sum(value.size for value in sites.snapped)
    chosen = {}
    for region in sorted(choices, key=lambda region: (not region.is_free, -choices[region][1])):
        scales, saved = choices[region]
        affordable = total > 10 ** (-(aim_db + _UNCOUNTED_DB) / 10) or region.values[0].size < small
        if saved > 0 and (region.is_free or (affordable and saved > _WORTH_A_NODE * least)):
            chosen[region], total = scales, total - saved
    return {index: chosen[region] for index, region in enumerate(regions) if region in chosen}


def _order(graph: Graph, value: Value, axis: int) -> tuple[int, int, int]:
    node = value.node
    return (node.serial, node.outputs.index(value), axis) if node else (-1, [*graph.inputs.values()].index(value), axis)


def _survey(
    probe: Probe, wanted: Sequence[tuple[Value, int]], samples: Iterable[Tensors]
) -> dict[tuple[Value, int], _Channels]:
    b = probe.b

    def by_channel(op: str, x: Value, axis: int) -> Value:
        return b.reduce(op, b.reshape(x, (math.prod(x.shape[:axis]), x.shape[axis], -1)), (0, 2))

    def figures(x: Value, axis: int) -> Value:
        g = probe.gradient(x)
        parts = (
            ("ReduceMin", x),
            ("ReduceMax", x),
            ("ReduceSum", b.mul(g, g)),
            ("ReduceMean", x),
            ("ReduceMean", b.mul(x, x)),
        )
        return b.concat([by_channel(op, operand, axis) for op, operand in parts], 0)

    seen = {(x, axis): _Channels(*np.zeros((6, x.shape[axis]))) for x, axis in wanted}
    limits, tempering = {(x, axis): limits_of(probe.graph, x) for x, axis in wanted}, Tempering()
    for count, run in enumerate(probe.run({key: figures(*key) for key in wanted}, samples), 1):
        found = {key: finite(array[..., 0]) for key, array in run.items()}
        weight = tempering.weight(sum(float(rows[2] @ rows[4]) for rows in found.values()))
        for key, (least, most, sensitivity, mean, square) in found.items():
            channels, (least, most) = seen[key], np.clip((least, most), *limits[key])
            channels.usual_reach += (np.maximum(-least, most) - channels.usual_reach) / count
            channels.square_reach += (np.maximum(-least, most) ** 2 - channels.square_reach) / count
            channels.least, channels.most = np.minimum(channels.least, least), np.maximum(channels.most, most)
            channels.sensitivity += weight * sensitivity
            variance = square - mean**2 if key[0].size > mean.size else square
            channels.variance += (np.maximum(variance, 0) - channels.variance) / count
    for channels in seen.values():
        channels.sensitivity *= tempering.to_mean()
    return seen


def _grid_noise(channels: _Channels, scales: Array | float, scheme: Scheme) -> float:
    below, above = (-channels.least * scales).max(), (channels.most * scales).max()
    step = (2 * max(below, above) if scheme.symmetric else below + above) / 2**scheme.activation_bits
    return float(step**2 / 12 * (channels.sensitivity / scales**2).sum())


def _by_input_channel(layer: Node, weight: Array) -> Array:
    """A view as [groups, outputs, inputs, taps]."""
    if layer.op == "Dense":
        return weight.T[None, :, :, None]
    return weight.reshape(layer["group"], len(weight) // layer["group"], weight.shape[1], -1)


def _trusted_reach(channels: _Channels) -> Array:
    """Relative to the widest channel. One that only few samples excite may be as loud as the others elsewhere."""
    # Not the extremes: scaled by those, all samples would seem to stop at one hard limit, which the next would pass.
    reach = channels.usual_reach + 2 * np.sqrt(np.maximum(channels.square_reach - channels.usual_reach**2, 0))
    steadiness = np.clip(channels.usual_reach / np.maximum(reach, 1e-30) * 2 - 0.5, 0, 1)
    loud = np.maximum(reach, np.quantile(reach, _LOUD))
    return np.maximum(reach**steadiness * loud ** (1 - steadiness) / reach.max(), _LEAST_REACH)


def _best_scales(
    region: Region, scheme: Scheme, sites: Sites, seen: dict[tuple[Value, int], _Channels]
) -> tuple[Array, float]:
    """The scales, and the noise that they save."""
    grids = [seen[value, region.axis] for value in region.values if value in sites.snapped]
    reaches = [_trusted_reach(channels) for channels in grids if channels.usual_reach.any()]
    if not reaches:
        return np.ones(1), 0.0
    layers = [
        (np.abs(_by_input_channel(sink, data)).max(3), data.size // sink.inputs[2].size, sink)
        for sink in region.sinks
        if (data := sink.inputs[1].data) is not None
    ]

    def noise(scales: Array) -> float:
        total = sum(_grid_noise(channels, scales, scheme) for channels in grids)
        for peaks, width, sink in layers:
            groups = len(peaks)
            steps = (peaks / scales.reshape(groups, 1, -1)).max(2) / scheme.highest_weight
            power = (seen[sink.inputs[0], region.axis].variance * scales**2).reshape(groups, -1).mean(1) * width
            sensitivity = seen[sink.output, region.axis].sensitivity.reshape(groups, -1)
            total += _COMPENSATED * float((steps**2 / 12 * power[:, None] * sensitivity).sum())
        return total

    tried = [np.max(reaches, axis=0) ** -strength for strength in _STRENGTHS]
    noises = [noise(scales) for scales in tried]
    return tried[np.argmin(noises)].astype(FLOAT), noises[0] - min(noises)


def _rescaled(graph: Graph, chosen: dict[Region, Array]) -> Graph:
    reading = {sink: region for region in chosen for sink in region.sinks}
    writing = {source: region for region in chosen for source in region.sources}

    def rebuild(b: Builder, node: Node, inputs: list[Value]) -> Sequence[Value]:
        if node not in reading and node not in writing:
            return b.node(node.op, inputs, node.attrs)
        x, weight, bias = inputs[0], np.array(node.inputs[1].data, order="C"), np.array(node.inputs[2].data)
        if region := reading.get(node):
            view = _by_input_channel(node, weight)
            view /= chosen[region].reshape(len(view), 1, -1, 1)
            x = x if region.sources else b.mul(x, region.spread(chosen[region]))
        if region := writing.get(node):
            scales = chosen[region]
            weight = weight * (
                scales.reshape(with_rank(scales.shape, weight.ndim)[::-1]) if node.op == "Conv" else scales
            )
            bias = bias * scales
        result = b.like(node, x, b.constant(weight), b.constant(bias))
        return [b.mul(result, region.spread(1 / chosen[region])) if region and not region.sinks else result]

    changed = {value for region in chosen if region.sources and region.sinks for value in region.values}
    named = {name: value for name, value in graph.tensors.items() if value not in changed}
    return copy(Graph(graph.inputs, graph.outputs, named), Builder(), rebuild=rebuild)
