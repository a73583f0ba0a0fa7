"""Sensitivity ranking for fp16: the order in which to keep nodes in fp32."""

import math
from collections.abc import Collection, Sequence
from itertools import chain

import numpy as np

from edgekit.graph.analyses.cost import work
from edgekit.graph.builder import Builder
from edgekit.graph.ir import FLOAT, Graph, Node, Value
from edgekit.graph.rewriting import replace_nodes
from edgekit.quantization.fp16.constants import FP16, FP16_MAX
from edgekit.quantization.fp16.rescale import floats_in
from edgekit.quantization.probing import GradientProbe, OutputKinds, finite
from edgekit.quantization.sensitivity import PrecisionMix
from edgekit.tensors import Tensors

_SAFE_PEAK = FP16_MAX / 2  # the next sample may reach further
_DB_BETWEEN_MIXES = 1.0
_PROBE_WEIGHT = 0.1  # a probe input's SQNR may be 10 dB below the tolerance


def keep_in_fp32(graph: Graph, in_fp32: Collection[Node]) -> Graph:
    return replace_nodes(graph, in_fp32, lambda b, node, inputs: b.node(node.op, inputs, node.attrs | {"fp32": True}))


def round_to_fp16(b: Builder, value: Value) -> Value:
    is_rounded = (cast := value.made_by("Cast")) and cast.inputs[0].dtype == FP16
    return b.cast(b.cast(value, FP16), FLOAT) if value.dtype == FLOAT and not is_rounded else value


def rank_for_fp32(
    graph: Graph, kinds: OutputKinds, samples: Sequence[Tensors], probes: Sequence[Tensors]
) -> tuple[Graph, list[PrecisionMix]]:
    """First what overflows, then what adds most noise for its cost. The mixes refer to the graph that is returned."""
    noise = _measure_noise(graph, kinds, samples, probes)
    causes = {
        item: [item] if isinstance(item, Node) else [*filter(None, [item.node]), *graph.readers[item]] for item in noise
    }
    left = sum(share for share in noise.values() if share < math.inf)
    in_fp32 = {node for item, share in noise.items() if share == math.inf for node in causes[item]}
    mixes: list[PrecisionMix] = []
    for item in sorted(noise, key=lambda item: -noise[item] / (sum(map(work, causes[item])) + 1)):
        if 0 < noise[item] < math.inf:
            sqnr_db = -10 * math.log10(max(left, 1e-20))
            if not mixes or sqnr_db > mixes[-1].sqnr_db + _DB_BETWEEN_MIXES:
                mixes.append(PrecisionMix(frozenset(in_fp32), sqnr_db, noisiest=next(iter(causes[item]), None)))
            in_fp32.update(causes[item])
            left -= noise[item]
    last_db = mixes[-1].sqnr_db + _DB_BETWEEN_MIXES if mixes else math.inf
    return graph, [*mixes, PrecisionMix(frozenset(in_fp32), last_db)]


def _measure_noise(
    graph: Graph, kinds: OutputKinds, samples: Sequence[Tensors], probes: Sequence[Tensors]
) -> dict[Value | Node, float]:
    """What rounding each value, or each node's constants, adds to the outputs. Infinite for what overflows."""
    probe = GradientProbe(graph, kinds)
    b = probe.b
    values = floats_in(graph)
    errors: dict[Value | Node, tuple[Value, Value]] = {
        x: (x, round_to_fp16(b, b.clip(x, -FP16_MAX, FP16_MAX))) for x in values
    }
    too_large: set[Value | Node] = set()
    for node in graph.nodes:
        constants = [x.data for x in node.inputs if x.data is not None and x.dtype == FLOAT]
        if any(np.abs(data).max(initial=0, where=np.isfinite(data)) > FP16_MAX for data in constants):
            too_large.add(node)
        elif constants and node.output.dtype == FLOAT:
            rounded = (x if x.data is None else round_to_fp16(b, x) for x in node.inputs)
            errors[node] = node.output, b.like(node, *rounded)
    wanted = {(item, "effect"): probe.dot(probe.gradient(x), b.sub(moved, x)) for item, (x, moved) in errors.items()}
    wanted |= {(x, "peak"): b.reduce("ReduceMax", b.op("Abs", b.reshape(x, (-1,))), [0]) for x in values}
    wanted |= {(graph.outputs[name], "output"): graph.outputs[name] for name in kinds}

    totals = np.zeros(len(errors))
    for index, run in enumerate(probe.run(wanted, chain(samples, probes)) if wanted else ()):
        results = {name: run[graph.outputs[name], "output"] for name in kinds}
        weight = 1 / len(samples) if index < len(samples) else _PROBE_WEIGHT / _loudness(kinds, results)
        totals += weight * finite(np.array([run[item, "effect"] for item in errors])) ** 2
        too_large.update(x for x in values if _SAFE_PEAK < run[x, "peak"].item() < math.inf)
    return dict(zip(errors, totals.tolist(), strict=True)) | dict.fromkeys(too_large, math.inf)


def _loudness(kinds: OutputKinds, results: Tensors) -> float:
    """How many times the usual energy the outputs have, and so how much more noise they bear."""
    signals = ((signal, results[name]) for name, kind in kinds.items() for signal in kind.signals)
    ratios = (signal.error(x, x).energy / signal.usual.energy for signal, x in signals if signal.usual.energy)
    return max([1.0, *ratios])
