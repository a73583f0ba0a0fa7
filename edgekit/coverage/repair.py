"""Rewrites the nodes that an accelerator refuses, and keeps each rewrite that leaves less to the CPU."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace

from edgekit.bundle.placement import Repair
from edgekit.converters.base import Candidate, format_of
from edgekit.coverage.remedies import REMEDIES
from edgekit.coverage.verdict import Verdict, origin_of
from edgekit.graph.builder import Builder, Rule
from edgekit.graph.ir import Graph, Node, Value
from edgekit.graph.rewriting import copy
from edgekit.graph.rules.accelerators import after_moving
from edgekit.graph.rules.layout import as_channels_first
from edgekit.graph.support import refusals

Judge = Callable[[Graph], Verdict]

_MOST_STEPS = 3  # a rewrite's own nodes may be refused in turn
_MOST_VERDICTS = 60
_AFFORDABLE_BYTES = 2e9  # of weights, over all the verdicts: each one lists the whole model again


@dataclass(frozen=True)
class Repaired:
    graph: Graph
    repairs: tuple[Repair, ...] = ()
    verdict: Verdict = field(default_factory=lambda: Verdict([], {}))


def repaired(graph: Graph, candidate: Candidate, judge: Judge) -> Repaired:
    size = sum(value.spec.nbytes for value in graph.constants)
    search = _Search(candidate, judge, min(_MOST_VERDICTS, max(int(_AFFORDABLE_BYTES / (size + 1)), _MOST_STEPS)))
    state, given_up = Repaired(graph, (), judge(graph)), set[object]()
    while group := next((pair for pair in _groups(state.verdict).items() if pair[0] not in given_up), None):
        if better := search.improved(state, group[1], state.verdict.cost(), _MOST_STEPS):
            state, given_up = better, set()
        else:
            given_up.add(group[0])
    return state


def _groups(verdict: Verdict) -> dict[object, list[Node]]:
    """The refused nodes, those of one kind and with one reason together."""
    groups: dict[object, list[Node]] = {}
    for operator, objection in verdict.refused.items():
        if operator.node and not objection.beyond_repair:
            groups.setdefault((operator.node.op, objection.reason), []).append(operator.node)
    return groups


@dataclass
class _Search:
    candidate: Candidate
    judge: Judge
    verdicts_left: int

    def improved(self, state: Repaired, nodes: list[Node], to_beat: tuple[int, ...], steps: int) -> Repaired | None:
        origins = {node.origin for node in nodes}
        before = {(operator.kind, origin_of(operator), why) for operator, why in state.verdict.refused.items()}
        for after in self._rewritten(state, nodes):
            if after.verdict.cost() < to_beat:
                return after
            new = {
                operator: why
                for operator, why in after.verdict.refused.items()
                if origin_of(operator) in origins and (operator.kind, origin_of(operator), why) not in before
            }
            for group in _groups(replace(after.verdict, refused=new)).values() if steps > 1 else ():
                if better := self.improved(after, group, to_beat, steps - 1):
                    return better
        return None

    def _rewritten(self, state: Repaired, nodes: list[Node]) -> Iterator[Repaired]:
        writer = format_of(self.candidate.target)
        for rule, description in REMEDIES.items():
            sites = _moves_after(state.graph, nodes) if rule is after_moving else nodes
            sites = [node for node in sites if node.op in rule.ops]
            if not sites or self.verdicts_left <= 0:
                continue
            graph, changed = _applied(state.graph, rule, set(sites))
            if changed and not refusals(graph := writer.settled(graph), writer.support):
                self.verdicts_left -= 1
                names = tuple(dict.fromkeys(node.origin.name for node in (nodes if rule is after_moving else changed)))
                yield Repaired(graph, _with(state.repairs, description, names), self.judge(graph))


def _moves_after(graph: Graph, nodes: Collection[Node]) -> list[Node]:
    moves, pending = [], list(nodes)
    while pending:
        result = pending.pop().output
        found = [node for node in graph.readers[result] if node.op in after_moving.ops and graph.uses(result) == 1]
        moves += found
        pending += found
    return moves


def _applied(graph: Graph, rule: Rule, sites: Collection[Node]) -> tuple[Graph, list[Node]]:
    changed = []

    def rebuild(b: Builder, node: Node, inputs: list[Value]) -> Sequence[Value]:
        results = b.node(node.op, inputs, node.attrs)
        if node not in sites or not results[0].node:
            return results
        found = as_channels_first(b, results[0].node, rule.apply)
        b.origins = node.origins
        if found is None:
            return results
        changed.append(node)
        return [found] if isinstance(found, Value) else found

    return copy(graph, Builder(), rebuild=rebuild), changed


def _with(repairs: tuple[Repair, ...], rewrite: str, names: tuple[str, ...]) -> tuple[Repair, ...]:
    nodes = {repair.rewrite: repair.nodes for repair in repairs}
    nodes[rewrite] = tuple(dict.fromkeys(nodes.get(rewrite, ()) + names))
    return tuple(Repair(rewrite=rewrite, nodes=names) for rewrite, names in nodes.items())
