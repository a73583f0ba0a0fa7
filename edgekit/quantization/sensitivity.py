"""Sensitivity ranking: which nodes to promote to a higher precision, by the noise removed for the cost."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from edgekit.graph.analyses.cost import macs, total_macs, work
from edgekit.graph.ir import Node, Value
from edgekit.graph.quant_params import weight_position
from edgekit.quantization.plan import QuantizationPlan
from edgekit.quantization.sites import SiteFinder, Sites

LEAST_SHARE = 0.5  # of MACs, or of weights where only they are quantized: below it, a model is mostly float
PREFERRED_SHARE = 0.805  # every promotion that keeps this is tried before any that does not
_LOWERING_SLACK = 0.02  # a format may add constants or work of its own
_EVALUATED_IN_FULL = 8
_MAX_MIXES = 200
_NEGLIGIBLE = 1e-3
_PREDICTION_ERROR_DB = 10.0

Noise = Mapping[Value | Node, float]  # what quantizing a value adds to the outputs, or rounding a node's constants


@dataclass(frozen=True)
class PrecisionMix:
    promoted: frozenset[Node] = frozenset()
    sqnr_db: float = math.inf  # predicted, from the calibration samples
    preferred: bool = True
    noisiest: Node | None = None


@dataclass(frozen=True)
class _State:
    promoted: frozenset[Node]
    sites: Sites
    quantized: list[Node]
    noise: float
    cost: float
    share: float


def rank_by_sensitivity(plan: QuantizationPlan, noise: Noise) -> list[PrecisionMix]:
    search = _MixSearch(plan, noise)
    state = search.state(frozenset())
    mixes = [search.mix(state, True)]
    for least in (PREFERRED_SHARE, LEAST_SHARE + _LOWERING_SLACK):
        while len(mixes) < _MAX_MIXES and (better := search.next_state(state, least)):
            state = better
            mixes.append(search.mix(state, least == PREFERRED_SHARE))
    return mixes


def next_mix(mixes: Sequence[PrecisionMix], tried: int, sqnr_db: float) -> int:
    """The first mix after `tried` that is predicted to reach `sqnr_db`, or the last preferred one if that is near."""
    above = range(tried + 1, len(mixes))
    chosen = next((index for index in above if mixes[index].sqnr_db >= sqnr_db), above[-1])
    preferred = [index for index in range(tried + 1, chosen + 1) if mixes[index].preferred]
    return preferred[-1] if preferred and mixes[preferred[-1]].sqnr_db > sqnr_db - _PREDICTION_ERROR_DB else chosen


class _MixSearch:
    def __init__(self, plan: QuantizationPlan, noise: Noise) -> None:
        self._plan, self._noise = plan, noise
        self._finder = SiteFinder(plan.graph, plan.scheme)
        weights = {node: node.inputs[weight_position(node)] for node in plan.weights}
        stored = sum(value.size for value in plan.graph.constants if value.is_float)
        self._size = {node: value.size / plan.graph.uses(value) / stored for node, value in weights.items()}
        self._share, self._cost = self._size, self._size
        if plan.scheme.integer_ops:
            capable, all_macs = self._finder.find(plan.float_nodes).results, max(total_macs(plan.graph), 1)
            self._share = {node: macs(node) / all_macs for node in capable}
            all_work = sum(map(work, capable)) or 1
            self._cost = self._size | {node: work(node) / all_work + self._size.get(node, 0) for node in capable}

    def _noise_of(self, items: Iterable[Value | Node]) -> float:
        return sum(self._noise.get(item, 0) for item in items)

    def state(self, promoted: frozenset[Node]) -> _State:
        sites = self._finder.find(self._plan.float_nodes | promoted)
        kept = sites.results.keys() | (self._size.keys() - promoted)
        quantized = [node for node in self._cost if node in kept]
        noise = self._noise_of(sites.activations) + self._noise_of(quantized)
        cost = -sum(self._cost[node] for node in quantized)
        return _State(promoted, sites, quantized, noise, cost, sum(self._share.get(node, 0) for node in quantized))

    def mix(self, state: _State, preferred: bool) -> PrecisionMix:
        blame = {node: self._noise.get(node, 0) for node in state.quantized}
        for value, nodes in state.sites.activations.items():
            blame[nodes[0]] += self._noise.get(value, 0)
        sqnr_db = -10 * math.log10(state.noise) if state.noise > 0 else math.inf
        return PrecisionMix(state.promoted, sqnr_db, preferred, max(blame, key=blame.__getitem__, default=None))

    def next_state(self, state: _State, least_share: float) -> _State | None:
        """Promotions are ranked by a quick estimate, and the best few are evaluated with all their consequences."""
        promotions = [
            (gain / sum(self._cost[node] for node in nodes), nodes)
            for nodes, gain in self._promotions(state)
            if gain > _NEGLIGIBLE * state.noise
            if state.share - sum(self._share.get(node, 0) for node in nodes) >= least_share
        ]
        promotions.sort(key=lambda promotion: -promotion[0])
        states = (self.state(state.promoted.union(nodes)) for _, nodes in promotions[:_EVALUATED_IN_FULL])
        better = (after for after in states if after.noise < state.noise)
        return max(
            better, key=lambda after: (state.noise - after.noise) / (after.cost - state.cost + 1e-12), default=None
        )

    def _promotions(self, state: _State) -> Iterator[tuple[list[Node], float]]:
        """A single node, or all that need one value quantized; and the noise that would go with them."""
        touched: dict[Node, list[Value]] = {}
        for value, nodes in state.sites.activations.items():
            for node in nodes:
                touched.setdefault(node, []).append(value)
        for group in (*([node] for node in state.quantized), *state.sites.activations.values()):
            members = dict.fromkeys(group)
            near = dict.fromkeys(value for node in members for value in touched.get(node, ()))
            freed = (value for value in near if all(node in members for node in state.sites.activations[value]))
            yield list(members), self._noise_of(members) + self._noise_of(freed)
