"""Which of a listing's operators an accelerator refuses, and what that costs."""

import re
from dataclasses import dataclass

from edgekit.converters.listing import Listing, Operator
from edgekit.coverage.partitions import partitions
from edgekit.coverage.rules import Objections
from edgekit.graph.analysis import macs
from edgekit.graph.ir import Node, Origin

_MULTIPLIES = re.compile("conv|matmul|gemm|connected|product|dense|lstm|gru", re.IGNORECASE)


def origin_of(operator: Operator) -> Origin:
    return operator.node.origin if operator.node else Origin(operator.outputs[0].name, "output")


@dataclass(frozen=True)
class Verdict:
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

    def cost(self) -> tuple[int, ...]:
        """Less is better."""
        work, fatal = self.macs_by_operator(), sum(objection.fatal for objection in self.refused.values())
        count = max(len(partitions(self.listing, self.refused)), 1)
        return fatal, sum(work.get(operator, 0) for operator in self.refused), count, len(self.refused)

    def why_fatal(self) -> str | None:
        for operator, objection in self.refused.items():
            if objection.fatal:
                return f"{origin_of(operator)} would fail on the device, not fall back: {objection.reason}"
        return None
