"""Advice on nodes that a target cannot express: which targets can, and how to cut the nodes off."""

from collections.abc import Collection, Iterable, Sequence

from edgekit.converters.base import Candidate, format_of, lower_as_far_as_possible
from edgekit.errors import EdgekitError, RefusedError
from edgekit.frontends.base import ModelFile, Source, load_normalised
from edgekit.graph.imported import Imported, UnreadableError
from edgekit.graph.ir import Graph, Origin
from edgekit.graph.passes.normalise import normalise
from edgekit.graph.support import Refusal, describe, refusals
from edgekit.source.signature import Inputs
from edgekit.targets import TARGETS, Target


def _refused_by(graph: Graph, target: Target) -> list[Refusal] | None:
    """None for a target that cannot be used here at all."""
    try:
        return refusals(lower_as_far_as_possible(graph, Candidate(target)).graph, format_of(target).support)
    except (ImportError, EdgekitError):
        return None


def operator_hint(
    original: ModelFile, graph: Graph, refused: Iterable[Refusal], unreadable: Collection[Origin] = ()
) -> str:
    """`refused` are nodes of the graph; `unreadable` ones never reached it."""
    targets_for: dict[Origin, list[str]] = {refusal.origin: [] for refusal in refused}
    for target in TARGETS if targets_for else ():
        if (also_refused := _refused_by(graph, target)) is not None:
            for origin in targets_for.keys() - {refusal.origin for refusal in also_refused}:
                targets_for[origin].append(target)
    by_targets: dict[str, list[str]] = {}
    for origin, targets in targets_for.items():
        by_targets.setdefault(", ".join(targets) or "no target", []).append(str(origin))
    advice = [f"{targets} can take {', '.join(nodes)}" for targets, nodes in by_targets.items()]

    flag = original.flag_that_cuts_off({origin.name for origin in (*targets_for, *unreadable)}, graph.tensors)
    how = f"`{flag}` converts the model" if flag else "export the model"
    advice.append(f"{how} without what is refused, which the app must then do itself")
    if flag and flag.startswith("--inputs"):
        advice.append("`--shape` and `--samples` then describe those tensors")
    return "; ".join(advice)


def load_or_explain(source: Source, inputs: Inputs, allowed: Sequence[Candidate]) -> Imported:
    try:
        return load_normalised(source, inputs)
    except UnreadableError as error:
        raise _explain_unreadable(error, source, allowed) from None


def _explain_unreadable(error: UnreadableError, source: Source, allowed: Sequence[Candidate]) -> RefusedError:
    """Add what the allowed targets would refuse in the part that could be read, so that one cut is enough."""
    graph = normalise(error.readable)
    by_target = {
        target: _refused_by(graph, target) for target in dict.fromkeys(candidate.target for candidate in allowed)
    }
    usable = [(target, refused) for target, refused in by_target.items() if refused is not None]
    target, refused = min(usable, key=lambda pair: len(pair[1]), default=("", []))
    message = error.message + (f"\n  and {target} cannot express {describe(refused)}" if refused else "")
    return RefusedError(message, operator_hint(source.original, graph, refused, error.origins))
