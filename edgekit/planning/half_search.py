"""Finds the fp16 build of a candidate that holds in fp16 arithmetic too, as phones compute it."""

import logging
import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from edgekit.bundle.manifest import PromotedNode, Quantization
from edgekit.converters.base import Candidate, arithmetic, format_of
from edgekit.graph.ir import Graph, Origin
from edgekit.isolation import VendorError, isolated
from edgekit.planning.every_size import at_every_size
from edgekit.planning.fitting import fitted_to_arithmetic
from edgekit.planning.trials import Loser, Trials, Winner
from edgekit.quantization.half import keep_in_fp32, rank_for_fp32
from edgekit.quantization.masks import with_small_masks
from edgekit.quantization.sensitivity import PrecisionMix, next_mix
from edgekit.spill import spill
from edgekit.targets import describe_target

_MOST_SAMPLES = 8
_MARGINS_DB = (3, 9, 21, math.inf)  # above the floor, for each further try
_log = logging.getLogger(__name__)


def _is_inexact(outcome: Winner | Loser, fault_in_fp16: str) -> bool:
    return bool(fault_in_fp16) if isinstance(outcome, Winner) else outcome.accuracy is not None


def _marked(graph: Graph, wide: Collection[Origin], candidate: Candidate) -> Graph:
    return fitted_to_arithmetic(keep_in_fp32(graph, {node for node in graph.nodes if node.origin in wide}), candidate)


@dataclass
class HalfSearch:
    trials: Trials

    def attempt(self, candidate: Candidate, within_budgets: bool) -> Winner | Loser:
        plain = result = self._try(candidate, self._graph, PrecisionMix(), within_budgets)
        if format_of(candidate.target).mixes_in_fp32(candidate):
            mixes = self._rungs()
            while _is_inexact(*result) and (found := next(mixes, None)):
                result = self._try(candidate, *found, within_budgets)
            result = plain if _is_inexact(*result) and isinstance(plain[0], Winner) else result
        outcome, fault = result
        if isinstance(outcome, Loser) or not fault or arithmetic(candidate) == "fp16":
            return outcome  # where there is no other arithmetic, `planning/arithmetic.py` takes the fault up
        advice = f"keep the runtime's fp16 arithmetic off: imitated in it, {fault}"
        return replace(outcome, notes=(*outcome.notes, advice))

    @cached_property
    def _graph(self) -> Graph:
        return with_small_masks(self.trials.model.graph)

    @cached_property
    def _ladder(self) -> tuple[Graph, list[PrecisionMix]]:
        _log.info("Looking for the nodes that need fp32")
        reference = self.trials.reference
        try:
            samples = spill(reference.calibration.spread(_MOST_SAMPLES)) if reference.calibration else reference.inputs
            return isolated(rank_for_fp32, self._graph, reference.kinds, samples, reference.probed_inputs())
        except VendorError:
            return self._graph, []

    def _rungs(self) -> Iterator[tuple[Graph, PrecisionMix]]:
        graph, mixes = self._ladder
        height = -1 if mixes and mixes[0].promoted else 0
        for margin in _MARGINS_DB:
            if height < len(mixes) - 1:
                height = next_mix(mixes, height, max(self.trials.min_sqnr_db, 0) + margin)
                yield graph, mixes[height]

    def _try(
        self, candidate: Candidate, graph: Graph, mix: PrecisionMix, within_budgets: bool
    ) -> tuple[Winner | Loser, str]:
        """The build, and what goes wrong with it in fp16 arithmetic."""
        marked, writer = fitted_to_arithmetic(keep_in_fp32(graph, mix.promoted), candidate), format_of(candidate.target)
        result = self.trials.attempt(
            candidate, marked, within_budgets, locate=not mix.promoted and not writer.mixes_in_fp32(candidate)
        )
        origins = dict.fromkeys(node.origin for node in graph.nodes if node in mix.promoted)
        result = at_every_size(
            self.trials, result, lambda model: _marked(model.graph, origins, candidate), within_budgets
        )
        if isinstance(result, Loser):
            return result, ""
        if mix.promoted:
            lifted = tuple(PromotedNode(name=name, op=op, precision="fp32") for name, op in origins)
            count = min(len(self.trials.reference.calibration or ()), _MOST_SAMPLES)
            result = replace(result, quantization=Quantization(calibration_samples=count, lifted=lifted))
        return (result, "") if describe_target(result.candidate.target).half_arithmetic else self.trials.imitate(result)
