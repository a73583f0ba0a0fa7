"""Finds the fp16 build of a candidate that holds in fp16 arithmetic too, as phones compute it."""

import logging
import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from edgekit.bundle.manifest import Lifted, Quantization
from edgekit.converters.base import Options, format_of
from edgekit.graph.ir import Graph, Origin
from edgekit.isolation import VendorError, isolated
from edgekit.planning.candidates import arithmetic
from edgekit.planning.every_size import at_every_size
from edgekit.planning.fitting import fitted_to_arithmetic
from edgekit.planning.trials import Loser, Trials, Winner
from edgekit.quantization.half import wide_ladder, with_wide
from edgekit.quantization.ladder import Rung, next_rung
from edgekit.quantization.masks import with_small_masks
from edgekit.stash import stashed

_MOST_SAMPLES = 8
_MARGINS_DB = (3, 9, 21, math.inf)  # above the floor, for each further try
_log = logging.getLogger(__name__)


def _is_inexact(outcome: Winner | Loser, fault_in_fp16: str) -> bool:
    return bool(fault_in_fp16) if isinstance(outcome, Winner) else outcome.accuracy is not None


def _marked(graph: Graph, wide: Collection[Origin], options: Options) -> Graph:
    return fitted_to_arithmetic(with_wide(graph, {node for node in graph.nodes if node.origin in wide}), options)


@dataclass
class HalfSearch:
    trials: Trials

    def attempt(self, options: Options, within_budgets: bool) -> Winner | Loser:
        plain = result = self._try(options, self._graph, Rung(), within_budgets)
        if format_of(options.target).keeps_wide(options):
            rungs = self._rungs()
            while _is_inexact(*result) and (found := next(rungs, None)):
                result = self._try(options, *found, within_budgets)
            result = plain if _is_inexact(*result) and isinstance(plain[0], Winner) else result
        outcome, fault = result
        if isinstance(outcome, Loser) or not fault or arithmetic(options) == "fp16":
            return outcome  # where there is no other arithmetic, `planning/arithmetic.py` takes the fault up
        advice = f"keep the runtime's fp16 arithmetic off: imitated in it, {fault}"
        return replace(outcome, notes=(*outcome.notes, advice))

    @cached_property
    def _graph(self) -> Graph:
        return with_small_masks(self.trials.model.graph)

    @cached_property
    def _ladder(self) -> tuple[Graph, list[Rung]]:
        _log.info("Looking for the nodes that need fp32")
        truth = self.trials.truth
        try:
            samples = stashed(truth.calibration.spread(_MOST_SAMPLES)) if truth.calibration else truth.inputs
            return isolated(wide_ladder, self._graph, truth.kinds, samples, truth.probed_inputs())
        except VendorError:
            return self._graph, []

    def _rungs(self) -> Iterator[tuple[Graph, Rung]]:
        graph, rungs = self._ladder
        height = -1 if rungs and rungs[0].lifted else 0
        for margin in _MARGINS_DB:
            if height < len(rungs) - 1:
                height = next_rung(rungs, height, max(self.trials.min_sqnr_db, 0) + margin)
                yield graph, rungs[height]

    def _try(self, options: Options, graph: Graph, rung: Rung, within_budgets: bool) -> tuple[Winner | Loser, str]:
        """The build, and what goes wrong with it in fp16 arithmetic."""
        marked, writer = fitted_to_arithmetic(with_wide(graph, rung.lifted), options), format_of(options.target)
        result = self.trials.attempt(
            options, marked, within_budgets, locate=not rung.lifted and not writer.keeps_wide(options)
        )
        origins = dict.fromkeys(node.origin for node in graph.nodes if node in rung.lifted)
        result = at_every_size(
            self.trials, result, lambda model: _marked(model.graph, origins, options), within_budgets
        )
        if isinstance(result, Loser):
            return result, ""
        if rung.lifted:
            lifted = tuple(Lifted(name=name, op=op, precision="fp32") for name, op in origins)
            count = min(len(self.trials.truth.calibration or ()), _MOST_SAMPLES)
            result = replace(result, quantization=Quantization(calibration_samples=count, lifted=lifted))
        return (result, "") if writer.half_arithmetic else self.trials.imitate(result)
