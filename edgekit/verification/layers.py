"""Predicts how much error has built up at each layer, by running a build's roundings beside the floats."""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from edgekit.bundle.accuracy import Accuracy, LayerError, LayerErrors, Rounding
from edgekit.converters.base import WrittenModel
from edgekit.graph.analyses.cost import macs
from edgekit.graph.builder import Builder
from edgekit.graph.ir import Graph, Node, Origin, Value
from edgekit.graph.ops import ELEMENTWISE
from edgekit.graph.rewriting import copy
from edgekit.isolation import VendorError, isolated
from edgekit.quantization.calibration import thinned
from edgekit.quantization.half import halved
from edgekit.quantization.plan import QuantizationPlan
from edgekit.reference.accuracy import Tolerance, judge
from edgekit.tensors import Array, Tensors
from edgekit.verification.emulation import feeds_for, in_half, run_graph
from edgekit.verification.reference_data import ReferenceData, stacked

_SAMPLES = 2
_PLAIN_FP16_DB = 50.0  # above it no layer is to blame, and looking would add half to the conversion's time
_MOST_LAYERS = 256
_LAYER_WORDS = ("Conv", "Gemm", "MatMul", "Einsum", "Attention", "LSTM", "GRU", "RNN")
_log = logging.getLogger(__name__)


def quantized_layer_errors(
    plan: QuantizationPlan, lifted: frozenset[Node], reference: ReferenceData
) -> LayerErrors | None:
    return _predicted("quantization", _of_plan, plan, lifted, _some_inputs(reference))


def half_layer_errors(
    built: WrittenModel, accuracy: Accuracy, computes_in_half: bool, reference: ReferenceData
) -> LayerErrors | None:
    imitated = accuracy.sqnr_db_in_fp16 if computes_in_half else None
    if min(accuracy.worst_sqnr_db, math.inf if imitated is None else imitated) >= _PLAIN_FP16_DB:
        return None
    cause: Rounding = "fp16 arithmetic" if computes_in_half else "fp16 weights"
    return _predicted(cause, _of_half, built.graph, computes_in_half, feeds_for(built, _some_inputs(reference)))


def _some_inputs(reference: ReferenceData) -> list[Tensors]:
    return [
        reference.inputs[index]
        for index in sorted(range(len(reference.inputs)), key=reference.most_telling().__ne__)[:_SAMPLES]
    ]


def _predicted(cause: Rounding, function: Callable[..., list[LayerError]], *arguments: Any) -> LayerErrors | None:
    _log.info("Following the error through the layers")
    try:
        layers = isolated(function, *arguments)
    except VendorError:  # ONNX Runtime cannot run the graph
        return None
    return LayerErrors(cause=cause, count=len(arguments[-1]), layers=tuple(layers)) if layers else None


def _of_plan(plan: QuantizationPlan, lifted: frozenset[Node], feeds: Sequence[Tensors]) -> list[LayerError]:
    layers, exact = _tagged(plan.graph)
    return _compared(layers, exact, replace(plan, graph=exact).quantized(lifted), feeds)


def _of_half(graph: Graph, computes_in_half: bool, feeds: Sequence[Tensors]) -> list[LayerError]:
    def with_half_weights(b: Builder, node: Node, inputs: list[Value]) -> Sequence[Value]:
        stored = macs(node) and not node.attrs.get("fp32")
        return b.node(node.op, [halved(b, x) if stored and x.data is not None else x for x in inputs], node.attrs)

    layers, exact = _tagged(graph)
    rounded = in_half(exact, None) if computes_in_half else copy(exact, Builder(), rebuild=with_half_weights)
    return _compared(layers, exact, rounded, feeds)


def _tagged(graph: Graph) -> tuple[dict[str, Origin], Graph]:
    """The layers by key, and the graph with their results under those keys, which a copy of it keeps."""
    nodes = [node for node in graph.nodes if macs(node) and node.output.is_float]
    picks = np.linspace(0, len(nodes) - 1, min(len(nodes), _MOST_LAYERS)).round().astype(int)
    layers, results = {}, {}
    for key, node in ((f"layer{pick}", nodes[pick]) for pick in picks):
        named = (origin for origin in node.origins if any(word in origin.op for word in _LAYER_WORDS))
        layers[key] = next(named, node.origin)
        results[key] = _activated(graph, node)
    return layers, Graph(graph.inputs, graph.outputs, results)


def _activated(graph: Graph, layer: Node) -> Value:
    """The layer's result after its activation. Before it, calibration clips the values that it would discard."""
    reached = [layer.output]
    for value in reached:  # which grows
        for node in graph.readers[value]:
            of_itself = node.op in ELEMENTWISE and all(x in reached or x.data is not None for x in node.inputs)
            if of_itself and node.output.spec == value.spec and node.output not in reached:
                reached.append(node.output)
    return reached[-1]


def _compared(layers: dict[str, Origin], exact: Graph, rounded: Graph, feeds: Sequence[Tensors]) -> list[LayerError]:
    if not layers:
        return []
    expected, got = (run_graph(_showing(graph), feeds) for graph in (exact, rounded))
    figures = (_sqnr_db(stacked(expected, key), stacked(got, key)) for key in layers)
    return [
        LayerError(name=name, op=op, sqnr_db=figure)
        for (name, op), figure in zip(layers.values(), figures, strict=True)
        if figure is not None
    ]


def _sqnr_db(expected: Array, got: Array) -> float | None:
    """Without the offset, as for the outputs."""
    offset = expected.mean() if np.isfinite(expected).all() and np.ptp(expected) else 0
    return judge(expected - offset, got - offset, Tolerance(-math.inf)).sqnr_db


def _showing(graph: Graph) -> Graph:
    b = Builder()
    return graph.with_outputs({key: thinned(b, value) for key, value in graph.tensors.items()})
