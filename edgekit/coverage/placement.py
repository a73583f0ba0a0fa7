"""From the objections to single operators to the figures and reasons that a user reads."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from edgekit.bundle.placement import Evidence, Fallback, Placement, Repair
from edgekit.converters.base import Options, listing_of
from edgekit.converters.listing import Listing, Operator
from edgekit.coverage.partitions import crossing_bytes, partitions
from edgekit.coverage.rules import Objection, Objections, objections
from edgekit.device_profiles.accelerator_rules import Rules
from edgekit.graph.analysis import macs
from edgekit.graph.ir import Graph, Node, Origin

_MULTIPLIES = re.compile("conv|matmul|gemm|connected|product|dense|lstm|gru", re.IGNORECASE)
_STRANDED = Objection("partition", "it lies outside the largest partition, and the runtime takes no other")
_FIXES = {
    "operator": "replace it in the model",
    "type": "compute it in another type",
    "rank": "merge axes in the model",
    "attribute": "change that setting in the model",
    "size": "make the input smaller, or split this step",
    "partition": "it follows from the other fallbacks",
    "compiler": "replace it in the model",
}


class Verdict(NamedTuple):
    listing: Listing
    refused: Objections
    compiler: str | None = None  # that gave it, if not the rules
    partitions: int | None = None  # as that compiler counted them

    def macs_by_operator(self) -> dict[Operator, int]:
        """A node may take several operators, of which one does its arithmetic."""
        mains: dict[Node, Operator] = {}
        for operator in self.listing:
            if operator.node and _MULTIPLIES.search(operator.kind):
                mains.setdefault(operator.node, operator)
        return {operator: macs(node) for node, operator in mains.items()}

    def cost(self) -> tuple[int, int, int]:
        """Less is better."""
        work = self.macs_by_operator()
        count = max(len(partitions(self.listing, self.refused)), 1)
        return sum(work.get(operator, 0) for operator in self.refused), count, len(self.refused)


def predict(graph: Graph, options: Options, rules: Rules) -> Verdict:
    listing = listing_of(graph, options)
    return Verdict(listing, objections(listing, rules, options.platform))


def origin_of(operator: Operator) -> Origin:
    return operator.node.origin if operator.node else Origin(operator.outputs[0].name, "output")


def placement_of(verdict: Verdict, rules: Rules, repairs: Sequence[Repair] = ()) -> Placement:
    listing, refused = verdict.listing, dict(verdict.refused)
    parts = sorted(partitions(listing, refused), key=len, reverse=True)
    taken = parts[: rules.most_partitions]
    refused |= {operator: _STRANDED for part in parts[len(taken) :] for operator in part}
    work = verdict.macs_by_operator()
    node_share = 1 - len(refused) / max(len(listing), 1)
    on_cpu = sum(work.get(operator, 0) for operator in refused)
    evidence: Evidence = "compiler" if verdict.compiler else "tested rules" if rules.tested_against else "documents"
    return Placement(
        accelerator=rules.title,
        basis="compiled" if verdict.compiler else "predicted",
        evidence=evidence,
        source=verdict.compiler or rules.tested_against or rules.source,
        mac_share=_floored(1 - on_cpu / total if (total := sum(work.values())) else node_share),
        node_share=_floored(node_share),
        partitions=len(taken) if verdict.partitions is None else verdict.partitions,
        crossing_bytes=crossing_bytes(listing, refused),
        fallbacks=tuple(dict.fromkeys(_fallback(*pair) for pair in refused.items())),
        repairs=tuple(repairs),
    )


def _floored(share: float) -> float:
    """Only all of it may read as 1."""
    return int(share * 1e4 + 1e-9) / 1e4


def _fallback(operator: Operator, objection: Objection) -> Fallback:
    name, op = origin_of(operator)
    cut = (
        "" if objection.cause == "partition" else ", or cut it off with `--inputs` or `--outputs` and do it in the app"
    )
    fix = objection.fix or _FIXES[objection.cause] + cut
    return Fallback(name=name, op=op, lowered=operator.kind, cause=objection.cause, reason=objection.reason, fix=fix)
