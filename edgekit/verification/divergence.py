"""Finds the first node at which a converted model parts from the original."""

import logging
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from edgekit.converters.base import Candidate, build
from edgekit.errors import RefusedError
from edgekit.graph.ir import Node, Value
from edgekit.isolation import VendorError
from edgekit.metrics.accuracy import Tolerance, judge
from edgekit.runners.local import run_model
from edgekit.verification.reference_data import ReferenceData, spread_indices, stack_runs

_TENSORS_A_ROUND = 24  # two rounds search 600 nodes; showing every tensor at once would also undo every fusion
_log = logging.getLogger(__name__)


def first_divergence(candidate: Candidate, reference: ReferenceData, tolerance: Tolerance, work: Path) -> str:
    """A clause that names the node, or says why none can be named."""
    _log.info("Looking for the node where %s parts from the original", candidate.target)
    graph = reference.model.graph
    names = {value: name for name, value in graph.tensors.items()}
    # In a model that came with its channels last, the original's tensors are transposes of those in the graph.
    turned = {node.inputs[0]: value for value in names if (node := value.made_by("Transpose"))}
    results = (value if value in names else turned.get(value) for node in graph.nodes for value in node.outputs)
    suspects = [value for value in dict.fromkeys(results) if value]
    culprit: Node | None = None
    try:
        while suspects:
            picks = spread_indices(len(suspects), _TENSORS_A_ROUND)
            tensors = {names[suspects[index]]: suspects[index] for index in picks}
            if (position := _first_wrong(tensors, candidate, reference, tolerance, work)) is None:
                break
            culprit = suspects[picks[position]].node
            suspects = suspects[picks[position - 1] + 1 if position else 0 : picks[position]]
    except (VendorError, RefusedError):
        if not culprit:
            return "its inner tensors could not be read, so no node can be named"
    if not culprit:
        return "no node differs when its result is read, so the fault lies in how the runtime fuses them"
    return f"the two first part at {', '.join(map(str, culprit.origins))}"


def _first_wrong(
    tensors: Mapping[str, Value], candidate: Candidate, reference: ReferenceData, tolerance: Tolerance, work: Path
) -> int | None:
    model, (_, expected) = reference.model, reference.original.run(reference.inputs, reference.constants, list(tensors))
    specs = {name: value.spec for name, value in tensors.items()}
    with tempfile.TemporaryDirectory(dir=work) as folder:
        graph = model.graph.with_outputs(dict(tensors))
        written = build(graph, replace(candidate, io="original"), Path(folder), model.inputs.specs, specs)
        runs = run_model(written.model, Path(folder), reference.inputs)
    wrong = (judge(stack_runs(expected, name), stack_runs(runs, name), tolerance).fault for name in tensors)
    return next((position for position, fault in enumerate(wrong) if fault), None)
