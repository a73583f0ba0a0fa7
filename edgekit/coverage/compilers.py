"""Lays a compiler's answer over the rules' verdict: the compiler decides, and the rules explain."""

from collections.abc import Callable
from dataclasses import replace

from edgekit.converters.listing import Operator, Tensor
from edgekit.coverage.oracles import Compiled, Oracle
from edgekit.coverage.rules import Objection
from edgekit.coverage.verdict import Verdict, origin_of


def with_compiler(predicted: Verdict, compiled: Compiled, oracle: Oracle) -> Verdict:
    by_name = {name: operator for operator in predicted.listing for name in operator.names}
    listing, refused = list(predicted.listing), {}
    for name, said in compiled.refused.items():
        if operator := by_name.get(name) or _renamed(name, by_name):
            unexplained = Objection("compiler", f"{oracle.title} leaves it" + (f": {said}" if said else ""))
            refused[operator] = predicted.refused.get(operator, unexplained)
    if compiled.refused and not refused and oracle.extra:  # the runtime added a node of its own, and keeps it
        name = next(iter(compiled.refused))
        listing.append(Operator("inserted node", (), (Tensor(name, "float32", ()),), {}, None))
        refused[listing[-1]] = Objection("compiler", "the runtime adds it on loading, and leaves it to the CPU")
    return Verdict(listing, refused, oracle.name, compiled.partitions)


def learning_from(compiled: Verdict) -> Callable[[Verdict], Verdict]:
    """Adds to the rules' verdicts that the very operators which a compiler refused are refused."""

    def identity(operator: Operator) -> object:
        return origin_of(operator), operator.kind, tuple((tensor.type, tensor.shape) for tensor in operator.inputs)

    known = {identity(operator): objection for operator, objection in compiled.refused.items()}

    def amended(verdict: Verdict) -> Verdict:
        learnt = {operator: known[key] for operator in verdict.listing if (key := identity(operator)) in known}
        return replace(verdict, refused=learnt | verdict.refused)

    return amended


def _renamed(name: str, by_name: dict[str, Operator]) -> Operator | None:
    """ONNX Runtime names what it fuses or copies after the node that it began from."""
    stems = [name.partition(mark)[0] for mark in ("_token_", "/duplicated", "/MatMulAddFusion") if mark in name]
    return next((by_name[stem] for stem in stems if stem in by_name), None)
