"""A candidate lowered and repaired without samples: the operators are the real ones, and the ranges are made up."""

from typing import NamedTuple

from edgekit.bundle.placement import Placement, Repair
from edgekit.converters.base import Lowered, Options, lower, scheme_of, tuned_for
from edgekit.coverage.placement import placement_of, predict, repair
from edgekit.coverage.verdict import Verdict
from edgekit.errors import RefusedError
from edgekit.graph.importer.arrival import Arrival
from edgekit.graph.ir import Graph
from edgekit.planning.fitting import fitted_to_arithmetic
from edgekit.planning.shares import with_own_scales
from edgekit.quantization.plan import Plan


class Sketch(NamedTuple):
    options: Options
    lowered: Lowered
    repairs: tuple[Repair, ...]
    verdict: Verdict | None

    @property
    def placement(self) -> Placement | None:
        return placement_of(self.verdict, self.options, self.repairs) if self.verdict else None


def sketch(graph: Graph, options: Options, arrival: Arrival | None = None) -> Sketch:
    """Raises RefusedError if there can be no such build."""
    scheme = scheme_of(options)
    if scheme and arrival and (own := with_own_scales(arrival, scheme)):
        graph = own.graph
    elif scheme:
        if not (plan := Plan.sketch(tuned_for(graph, options), scheme)).weights:
            raise RefusedError(f"the model has no weights that {options.target} can quantize")
        graph = plan.quantized()
    lowered = lower(fitted_to_arithmetic(graph, options), options)
    mended = repair(lowered.graph, options)
    is_known = mended.verdict.listing and not mended.verdict.refused
    verdict = mended.verdict if is_known else predict(mended.graph, options)
    if verdict and (reason := verdict.why_fatal()):
        raise RefusedError(reason)
    return Sketch(options, Lowered(mended.graph, lowered.perms), mended.repairs, verdict)
