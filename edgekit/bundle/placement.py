"""The part of the manifest that says which operators reach the accelerator."""

import re
from typing import Literal

from edgekit.documents import JsonRecord
from edgekit.errors import some_of
from edgekit.targets import Accelerator
from edgekit.tensors import count_text, size_text
from edgekit.vocabulary import Basis, Cause

Evidence = Literal["compiler", "tested rules", "documents"]

_MULTIPLIES = re.compile("conv|matmul|gemm|connected|product|dense|lstm|gru", re.IGNORECASE)


def holds_macs(kind: str) -> bool:
    """Whether an operator multiplies and accumulates, judged by its name in any runtime."""
    return bool(_MULTIPLIES.search(kind))


class Fallback(JsonRecord):
    """A node of the original that runs on the CPU, wholly or in part."""

    name: str
    op: str
    lowered: str  # the runtime's operator
    cause: Cause
    reason: str
    fix: str


class Repair(JsonRecord):
    rewrite: str
    nodes: tuple[str, ...]  # of the original

    def __str__(self) -> str:
        return f"{self.rewrite}, at {some_of(f'`{name}`' for name in dict.fromkeys(self.nodes))}"


class Stretch(JsonRecord):
    """Operators that run one after another on the same side."""

    accelerated: bool
    operators: int
    first: str  # nodes of the original
    last: str


class Placement(JsonRecord):
    accelerator: str
    basis: Basis
    evidence: Evidence
    source: str  # the compiler, the one that the rules were tested against, or the documents
    mac_share: float  # of a model with no MACs, the same as `node_share`
    node_share: float  # of the runtime's operators
    partitions: int
    crossing_bytes: int  # between the accelerator and the CPU, in one run
    stretches: tuple[Stretch, ...] = ()  # in running order
    fallbacks: tuple[Fallback, ...] = ()
    repairs: tuple[Repair, ...] = ()

    @property
    def whole(self) -> bool:
        return not self.fallbacks and self.partitions <= 1

    @property
    def extent(self) -> str:
        if self.whole:
            return f"whole on {self.accelerator}"
        mac_share, node_share = (f"{int(share * 1000) / 10:g}%" for share in (self.mac_share, self.node_share))
        parts = count_text(self.partitions, "partition")
        crossing = f"{size_text(self.crossing_bytes)} crossing"
        return f"{mac_share} of MACs and {node_share} of nodes on {self.accelerator}, in {parts} with {crossing}"

    def __str__(self) -> str:
        how = {
            "compiler": f"compiled by {self.source}",
            "tested rules": f"predicted by rules tested against {self.source}",
            "documents": "predicted from documents alone",
        }
        return f"{self.extent}; {how[self.evidence]}"

    def reasons(self) -> dict[str, str]:
        """Each reason with the nodes that it holds for, and its fix."""
        groups: dict[tuple[str, str, str], list[str]] = {}
        for fallback in self.fallbacks:
            lowered = "" if fallback.cause in ("operator", "partition") else f" as {fallback.lowered}"
            groups.setdefault((lowered, fallback.reason, fallback.fix), []).append(f"`{fallback.name}` ({fallback.op})")
        return {f"{some_of(dict.fromkeys(nodes))}{form}: {why}": fix for (form, why, fix), nodes in groups.items()}


def _describe_outside_delegate(placement: Placement) -> list[str]:
    """Leaving a delegate on the CPU costs no copy, so only the operators that hold MACs get their reasons."""
    costly = tuple(fallback for fallback in placement.fallbacks if holds_macs(fallback.lowered))
    lines = list(placement.model_copy(update={"fallbacks": costly}).reasons())
    if free := {fallback.name: fallback.op for fallback in placement.fallbacks if fallback not in costly}:
        nodes = "1 node with no MACs, which needs" if len(free) == 1 else f"{len(free)} nodes with no MACs, which need"
        lines.append(f"{nodes} no copy: {some_of(dict.fromkeys(free.values()))}")
    return lines


def placement_findings(placement: Placement | None, accelerator: Accelerator) -> list[tuple[str, str]]:
    if not placement:
        return [] if accelerator == "cpu" else [("placement", "unknown: edgekit has no rules for this accelerator")]
    lines = [("placement", str(placement)), *(("repaired", str(repair)) for repair in placement.repairs)]
    if accelerator == "cpu":
        return lines + [("outside it", text) for text in _describe_outside_delegate(placement)]
    return lines + [("on the CPU", f"{reason}; {fix}") for reason, fix in placement.reasons().items()]
