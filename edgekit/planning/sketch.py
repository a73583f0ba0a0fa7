"""A candidate lowered and repaired without samples: the operators are the real ones, and the ranges are made up."""

from typing import NamedTuple

from edgekit.bundle.placement import Placement, Repair
from edgekit.converters.base import Candidate, LoweredGraph, lower, scheme_of, tune_for
from edgekit.coverage.placement import placement_of, predict
from edgekit.coverage.repair import repair
from edgekit.coverage.verdict import Verdict
from edgekit.errors import RefusedError
from edgekit.graph.importer.prequantized import Prequantized
from edgekit.graph.ir import Graph
from edgekit.planning.fitting import fitted_to_arithmetic
from edgekit.planning.shares import with_own_scales
from edgekit.quantization.plan import QuantizationPlan


class Sketch(NamedTuple):
    candidate: Candidate
    lowered: LoweredGraph
    repairs: tuple[Repair, ...]
    verdict: Verdict | None

    @property
    def placement(self) -> Placement | None:
        return placement_of(self.verdict, self.candidate, self.repairs) if self.verdict else None


def sketch(graph: Graph, candidate: Candidate, prequantized: Prequantized | None = None) -> Sketch:
    """Raises RefusedError if there can be no such build."""
    scheme = scheme_of(candidate)
    if scheme and prequantized and (own := with_own_scales(prequantized, scheme)):
        graph = own.graph
    elif scheme:
        if not (plan := QuantizationPlan.sketch(tune_for(graph, candidate), scheme)).weights:
            raise RefusedError(f"the model has no weights that {candidate.target} can quantize")
        graph = plan.quantized()
    lowered = lower(fitted_to_arithmetic(graph, candidate), candidate)
    mended = repair(lowered.graph, candidate)
    is_known = mended.verdict.listing and not mended.verdict.refused
    verdict = mended.verdict if is_known else predict(mended.graph, candidate)
    if verdict and (reason := verdict.why_fatal()):
        raise RefusedError(reason)
    return Sketch(candidate, LoweredGraph(mended.graph, lowered.perms), mended.repairs, verdict)
