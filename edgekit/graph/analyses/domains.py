"""The range of each input over which a build must be exact: from `--input-range`, the samples, or a default."""

import re
from collections.abc import Mapping

import numpy as np

from edgekit.graph.analyses import overflow
from edgekit.graph.analyses.intervals import MOVES, Interval, interval_of, remainder_of
from edgekit.graph.analyses.overflow import INT32_WIDTH, Width, find_indices, whole_span
from edgekit.graph.builder import Builder
from edgekit.graph.ir import Domain, Graph, Node, Value
from edgekit.graph.ops import COMPARISONS
from edgekit.graph.rewriting import copy

_IDS = 2**18  # the largest vocabularies
_AUDIO, _PIXELS = 2**15, 255
_HEADROOM = 4  # over the samples
_MASK_NAME = re.compile(r"mask|token_type|segment", re.IGNORECASE)
_CARRIES_SIZE = (*MOVES, "Concat", "Pad", "Where", "Cast", "Add", "Sub", "Mul", "Neg", "Abs", "ReduceSum")


def with_domains(graph: Graph, domains: Mapping[str, Domain]) -> Graph:
    inputs = {name: Value(x.dtype, x.shape, domain=domains.get(name, x.domain)) for name, x in graph.inputs.items()}
    return copy(graph, Builder(), {graph.inputs[name]: x for name, x in inputs.items()}).with_inputs(inputs)


def declared_spans(graph: Graph) -> dict[str, Interval]:
    return {name: Interval(*x.domain.declared) for name, x in graph.inputs.items() if x.domain.declared}


def wanted_spans(graph: Graph, width: Width) -> dict[str, Interval]:
    """What any app might pass. A route that is exact for these goes before one that is not."""
    expected = _expected_spans(graph)
    return {
        name: _with_samples(x, _ordinary_span(graph, name, width, _AUDIO).join(expected.get(x, Interval(0, 0))))
        for name, x in graph.inputs.items()
    } | declared_spans(graph)


def least_spans(graph: Graph, width: Width) -> dict[str, Interval]:
    """What will do where no route is exact for more: the samples with room to spare, or else ordinary values."""
    spans = {}
    for name, x in graph.inputs.items():
        span = _ordinary_span(graph, name, width, _PIXELS)
        if x.domain.sampled:
            is_exponent = any(node.op == "Pow" and node.inputs[1] is x for node in graph.readers[x])
            span = Interval.around_zero(Interval(*x.domain.sampled).peak * (1 if is_exponent else _HEADROOM)).clip(span)
        spans[name] = _with_samples(x, span)
    return spans | declared_spans(graph)


def _with_samples(x: Value, span: Interval) -> Interval:
    return (span.join(Interval(*x.domain.sampled)) if x.domain.sampled else span).clip(whole_span(x))


def _ordinary_span(graph: Graph, name: str, width: Width, float_peak: int) -> Interval:
    x = graph.inputs[name]
    if x.is_float:
        return Interval.around_zero(float_peak)
    if x.dtype.itemsize >= 4 and _MASK_NAME.search(name):
        return Interval(0, 1)
    if width.half_floats:
        return Interval.around_zero(overflow.WHOLE_IN_FP16 if _is_only_tested(graph, x) else overflow.LARGEST_FP16)
    return Interval.around_zero(_IDS)


def _is_only_tested(graph: Graph, start: Value) -> bool:
    """Against small numbers, as by a one-hot code. A large one fails such a test even when it is rounded."""
    pending = [start]
    while pending:
        if (value := pending.pop()) in graph.outputs.values():
            return False
        for node in graph.readers[value]:
            if not overflow.compares_with_small_number(node):
                if node.op not in (*MOVES, "Cast") or node.inputs[0] is not value:
                    return False
                pending.append(node.output)
    return True


def _expected_spans(graph: Graph) -> dict[Value, Interval]:
    """A test expects numbers as large as its bound, a remainder large ones, and a hash bucket ids of any size."""
    found: dict[Value, Interval] = {}
    indices = find_indices(graph)
    for node in reversed(graph.nodes):
        result = node.output
        if not any(x.dtype.kind in "iu" for x in node.inputs):
            continue
        if node.op in COMPARISONS:
            span, sources = Interval.around_zero(_finite_bound(node)), node.inputs
        elif remainder := remainder_of(node):
            is_bucket = result in indices.addresses or result in indices.bounds
            span, sources = Interval.of_type(result.dtype) if is_bucket else INT32_WIDTH.holds, remainder[:1]
        elif result in found and node.op in _CARRIES_SIZE:
            span = found[result].clip(INT32_WIDTH.holds) if node.op == "Mul" else found[result]  # a factor leaves room
            sources = node.inputs[:1] if node.op in MOVES else node.inputs
        else:
            continue
        found |= {x: span.join(found.get(x, span)) for x in sources if x.dtype.kind in "iu"}
    return found


def _finite_bound(comparison: Node) -> float:
    bounds = (interval_of(x.data).peak for x in comparison.inputs if x.data is not None)
    return max((bound for bound in bounds if bound < np.iinfo(comparison.inputs[0].dtype).max - 1), default=0)
