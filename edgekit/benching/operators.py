"""Time by operator, and what that says bounds the model."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Literal

import numpy as np

from edgekit.benching.latency import rounded
from edgekit.bundle.manifest import Cost
from edgekit.bundle.measurement import OperatorProfile, ProfiledOperator
from edgekit.runners.job import Outcome
from edgekit.runners.runtimes.session import OperatorTime

_PRODUCTS = re.compile(
    r"conv|gemm|mat.?mul|matrix|fully.?connected|inner.?product|lstm|gru|rnn|attention|sdpa|while", re.I
)
_DEPTHWISE = re.compile(r"depth.?wise|dwconv", re.I)
_TINY_MS = 0.003  # an operator this quick is mostly the cost of calling it
_FEW_MACS_A_BYTE = 2  # products that use each weight about once wait for memory


def profile_of(outcome: Outcome, inference_ms: float, cost: Cost | None) -> OperatorProfile | None:
    """`inference_ms` is from the run without a profiler, which slows a model."""
    by_operator = defaultdict(list)
    for name, kind, seconds in _times(outcome):
        by_operator[name, kind].append(seconds * 1e3)
    if not by_operator:
        return None
    runs = min(map(len, by_operator.values()))  # one in a loop comes several times a run
    operators = [
        ProfiledOperator(name=name, type=kind, ms=rounded(np.median(times) * len(times) / runs))
        for (name, kind), times in by_operator.items()
    ]
    streams_weights = bool(cost and cost.macs < _FEW_MACS_A_BYTE * cost.weight_bytes)
    spent: dict[Literal["compute", "memory", "dispatch"], float] = {"compute": 0, "memory": 0, "dispatch": 0}
    for operator in operators:
        kind = operator.name if operator.type == "layer" else operator.type  # TensorRT gives only names
        computes = _PRODUCTS.search(kind) and not _DEPTHWISE.search(kind) and not streams_weights
        spent["dispatch" if operator.ms <= _TINY_MS else "compute" if computes else "memory"] += operator.ms
    spent["dispatch"] += max(inference_ms - sum(spent.values()), 0)
    return OperatorProfile(
        operators=tuple(sorted(operators, key=lambda operator: -operator.ms)),
        shares={name: round(ms / sum(spent.values()), 3) for name, ms in spent.items()},
        bound_by=max(spent, key=spent.__getitem__),
    )


def _times(outcome: Outcome) -> Iterator[OperatorTime]:
    for record in outcome.records["operator"]:
        kind, _, name = record.text.partition("\n")
        yield OperatorTime(name, kind, record.number / 1e9)
    for record in outcome.records["trace"]:  # ONNX Runtime's
        for event in json.loads(record.body or "[]", strict=False):
            if event.get("cat") == "Node" and event["name"].endswith("_kernel_time"):
                yield OperatorTime(
                    event["name"].removesuffix("_kernel_time"), event["args"]["op_name"], event["dur"] / 1e6
                )
