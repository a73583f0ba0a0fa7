"""From a float graph and samples to a plan and its ladder, in three passes over the samples. For a child process."""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from edgekit.graph.builder import Builder
from edgekit.graph.ir import Graph, Node, Value
from edgekit.graph.quant_params import QuantParams, constant_qparams, weight_position
from edgekit.quantization.equalise import equalising_scales, with_scales
from edgekit.quantization.guards import tiny_guards
from edgekit.quantization.limits import limits_of
from edgekit.quantization.plan import QuantizationPlan, fixed_grid, sharing_weights
from edgekit.quantization.probing import Kinds, Probe, Tempering, finite
from edgekit.quantization.ranges import Histogram
from edgekit.quantization.rounding import Moments, rounded
from edgekit.quantization.scheme import FIXED_RANGES, LAYERS, Scheme
from edgekit.quantization.sensitivity import Noise, PrecisionMix, rank_by_sensitivity
from edgekit.quantization.sites import SiteFinder, Sites
from edgekit.tensors import Array, Tensors

_MOST_ELEMENTS = 2**17  # of one value in one sample, for its histogram
_SUM_LIMIT = 2.0**30  # a bias is added to sums of 32 bits
_RESCALE_LIMITS = (2.0**-30, 2.0**7)  # of the factor from a layer's sums to its result's levels, in integer kernels


def calibrate(
    graph: Graph, scheme: Scheme, kinds: Kinds, samples: Iterable[Tensors], aim_db: float = math.inf
) -> tuple[QuantizationPlan, list[PrecisionMix] | None]:
    """Weights alone seldom need a layer lifted, so their ladder is left to `rank_layers`."""
    graph = scheme.prepared(graph)
    scales = equalising_scales(graph, scheme, kinds, samples, aim_db) if scheme.computed else {}
    graph = with_scales(graph, scheme, scales)
    probe = Probe(graph, kinds)
    sites = SiteFinder(graph, scheme).find()
    sharers = sharing_weights(graph, scheme)
    moments = {
        node: shared for nodes in sharers if nodes[0].op in LAYERS for shared in [Moments(nodes[0])] for node in nodes
    }
    grids = _grids(_observe(probe, _touched(sites), moments, samples), sites, scheme)
    floats = frozenset(node for node in sites.results if not _can_snap(node, sites, grids))
    guards = {guard.path[0] for guard in tiny_guards(graph)}
    plan = QuantizationPlan(graph, scheme, {}, {}, grids, floats := floats | guards, scales)
    for nodes in sharers:
        least_steps = np.max([_least_steps(node, sites, plan) for node in nodes], axis=0)
        known = None if guards.intersection(nodes) else moments.get(nodes[0])  # a corrected bias would swamp its guard
        plan.weights.update(
            dict.fromkeys(nodes, rounded(nodes[0], scheme.weight_bits, scheme.highest_weight, known, least_steps))
        )
        if scheme.weight_bits < 8:
            plan.wider.update(
                dict.fromkeys(nodes, rounded(nodes[0], 8, replace(scheme, weight_bits=8).highest_weight, known))
            )
    plan = replace(
        plan, floats=floats | {node for node in sites.results.keys() - floats if _too_fine(node, sites, plan)}
    )
    return rank_layers(plan, kinds, samples) if scheme.computed else (plan, None)


def rank_layers(
    plan: QuantizationPlan, kinds: Kinds, samples: Iterable[Tensors]
) -> tuple[QuantizationPlan, list[PrecisionMix]]:
    """It gives the plan back, since the ladder names its nodes."""
    sites = SiteFinder(plan.graph, plan.scheme).find()
    mixes = rank_by_sensitivity(plan, _noise(Probe(plan.graph, kinds), plan, sites, samples))
    return plan, mixes[:1] if plan.scheme.no_floats else mixes


def _touched(sites: Sites) -> list[Value]:
    """Every value that may be snapped, whichever nodes are lifted."""
    read = (value for node in sites.results for value in node.inputs if value.data is None)
    return list(dict.fromkeys((*sites.snapped, *read)))


def _can_snap(node: Node, sites: Sites, grids: dict[Value, QuantParams]) -> bool:
    operands = node.inputs[:1] if node.op in LAYERS else node.inputs
    values = (*operands, result) if (result := sites.results[node]) in sites.snapped else operands
    return all(value in grids if value.data is None else np.abs(value.data).max() < 1e8 for value in values)


def _observe(
    probe: Probe, values: list[Value], moments: dict[Node, Moments], samples: Iterable[Tensors]
) -> dict[Value, Histogram]:
    """Fills the moments too."""
    b = probe.b
    wanted: dict[tuple[object, str], Value] = {}
    for value in values:
        flat = b.reshape(value, (-1,))
        wanted[value, "x"], wanted[value, "g"] = thinned(b, value), thinned(b, probe.gradient(value))
        wanted[value, "least"], wanted[value, "most"] = (b.reduce(op, flat, [0]) for op in ("ReduceMin", "ReduceMax"))
    for layer in moments:
        g = probe.gradient(layer.output)
        wanted[layer, "x"] = layer.inputs[0]
        wanted[layer, "g"] = b.reduce("ReduceSum", b.mul(g, g), [g.rank - 1 if layer.op == "Dense" else 1])

    histograms, tempering = {value: Histogram(*limits_of(probe.graph, value)) for value in values}, Tempering()
    for run in probe.run(wanted, samples) if wanted else ():
        with np.errstate(all="ignore"):
            effects = np.array([(effect := run[value, "g"] * run[value, "x"]) @ effect for value in values])
        weight = tempering.weight(finite(effects).sum())
        for value, effect in zip(values, effects, strict=True):
            sensitivity = np.square(run[value, "g"], dtype=np.float64) * weight
            sensitivity = sensitivity if np.isfinite(effect) else finite(sensitivity)
            histograms[value].add(run[value, "x"], sensitivity, run[value, "least"].item(), run[value, "most"].item())
        for layer, known in moments.items():
            known.add(layer, run[layer, "x"], finite(run[layer, "g"]))
    return histograms


def thinned(b: Builder, x: Value) -> Value:
    """Every n-th element, with an n that favours no row, column or channel."""
    step = next(step for step in range(-(-x.size // _MOST_ELEMENTS), x.size + 2) if math.gcd(step, x.size) == 1)
    return b.slice(b.reshape(x, (-1,)), 0, range(0, x.size, step))


def _grids(histograms: dict[Value, Histogram], sites: Sites, scheme: Scheme) -> dict[Value, QuantParams]:
    bits = scheme.activation_bits
    grids = {value: grid for value, seen in histograms.items() if (grid := seen.grid(bits, scheme.symmetric))}
    for node, result in sites.results.items():
        if node.op in FIXED_RANGES:
            grids[result] = fixed_grid(node, scheme)
    return grids


def _least_steps(node: Node, sites: Sites, plan: QuantizationPlan) -> Array:
    """A channel whose weights are nearly zero needs coarser steps, or its bias would not fit the kernel's sums."""
    if node not in sites.results or node in plan.floats:
        return np.zeros(1 if node.op == "Gather" else node.inputs[2].size)
    reads, gives = plan.grids[node.inputs[0]], plan.grids.get(sites.results[node])
    bias = np.abs(np.asarray(node.inputs[2].data))
    return np.maximum(bias / _SUM_LIMIT, gives.scale * _RESCALE_LIMITS[0] if gives else 0) / reads.scale


def _too_fine(node: Node, sites: Sites, plan: QuantizationPlan) -> bool:
    """Whether the result's steps are so much finer than the inputs' that integer kernels refuse them."""
    if not plan.scheme.gives_integers(node):
        return False
    result = plan.grids[sites.results[node]]
    if node in plan.weights:
        steps = [plan.grids[node.inputs[0]].scale, float(plan.weights[node].grid.scales.max())]
    else:
        steps = [(plan.grids[x] if x.data is None else constant_qparams(x.data, result)).scale for x in node.inputs]
    coarsest = math.prod(steps) if node.op in (*LAYERS, "MatMul", "Mul") else max(steps)
    return coarsest / result.scale > _RESCALE_LIMITS[1]


def _noise(probe: Probe, plan: QuantizationPlan, sites: Sites, samples: Iterable[Tensors]) -> Noise:
    """What each source of error adds to the outputs by itself, to first order."""
    b = probe.b
    errors: dict[Value | Node, tuple[Value, Value]] = {
        value: (value, b.sub(_snapped(b, value, grid), value)) for value, grid in plan.grids.items()
    }
    for node, found in plan.weights.items():
        inputs = list(node.inputs)
        inputs[weight_position(node)] = b.sub(found.weights(node), inputs[weight_position(node)])
        if node.op in LAYERS:
            inputs[2] = b.mul(inputs[2], 0) if found.bias_shift is None else b.constant(found.bias_shift)
        errors[node] = node.output, b.like(node, *inputs)
    for node in sites.results:
        if node not in errors and node not in plan.floats and any(x.data is not None for x in node.inputs):
            like = next(plan.grids[x] for x in node.inputs if x.data is None)
            inputs = [
                x if x.data is None else b.constant(constant_qparams(x.data, like).fake_quantize(x.data))
                for x in node.inputs
            ]
            errors[node] = node.output, b.sub(b.like(node, *inputs), node.output)
    if not errors:
        return {}

    wanted = {item: probe.dot(probe.gradient(value), error) for item, (value, error) in errors.items()}
    noises = np.array([finite(np.array(list(run.values()))) ** 2 for run in probe.run(wanted, samples)])
    # Some samples are touchy throughout, as near a classifier's boundary. They set the level, but not the ranking.
    touchiness = (noises / np.maximum(noises.mean(0), 1e-300)).mean(1) + 1e-9
    weights = 1 / (touchiness + np.median(touchiness))
    return dict(zip(wanted, (weights @ noises * touchiness.mean() / (weights @ touchiness)).tolist(), strict=True))


def _snapped(b: Builder, x: Value, grid: QuantParams) -> Value:
    levels = b.clip(b.op("Round", b.mul(x, 1 / grid.scale)), grid.low - grid.zero_point, grid.high - grid.zero_point)
    return b.mul(levels, grid.scale)
