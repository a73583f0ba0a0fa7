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
from edgekit.metrics.accuracy import Tolerance, judge
from edgekit.quantization.calibration import subsample
from edgekit.quantization.fp16.ranking import round_to_fp16
from edgekit.quantization.plan import QuantizationPlan
from edgekit.tensors import Array, Tensors
from edgekit.verification.emulation import feeds_for, run_graph, with_fp16_rounding
from edgekit.verification.reference_data import ReferenceData, spread_indices, stack_runs

_SAMPLES = 2
_PLAIN_FP16_DB = 50.0  # above it no layer is to blame, and looking would add half to the conversion's time
_MOST_LAYERS = 256
_LAYER_WORDS = ("conv", "gemm", "matmul", "fully_connected", "einsum", "attention", "lstm", "gru", "rnn")
_log = logging.getLogger(__name__)


def quantized_layer_errors(
    plan: QuantizationPlan, promoted: frozenset[Node], reference: ReferenceData
) -> LayerErrors | None:
    return _predict_errors("quantization", _errors_of_plan, plan, promoted, _pick_inputs(reference))


def fp16_layer_errors(
    written: WrittenModel, accuracy: Accuracy, computes_in_fp16: bool, reference: ReferenceData
) -> LayerErrors | None:
    emulated = accuracy.sqnr_db_in_fp16 if computes_in_fp16 else None
    if min(accuracy.worst_sqnr_db, math.inf if emulated is None else emulated) >= _PLAIN_FP16_DB:
        return None
    cause: Rounding = "fp16 arithmetic" if computes_in_fp16 else "fp16 weights"
    feeds = feeds_for(written, _pick_inputs(reference))
    return _predict_errors(cause, _errors_of_fp16, written.graph, computes_in_fp16, feeds)


def _pick_inputs(reference: ReferenceData) -> list[Tensors]:
    order = sorted(range(len(reference.inputs)), key=reference.most_informative_input().__ne__)
    return [reference.inputs[index] for index in order[:_SAMPLES]]


def _predict_errors(cause: Rounding, function: Callable[..., list[LayerError]], *arguments: Any) -> LayerErrors | None:
    _log.info("Following the error through the layers")
    try:
        layers = isolated(function, *arguments)
    except VendorError:  # ONNX Runtime cannot run the graph
        return None
    return LayerErrors(cause=cause, count=len(arguments[-1]), layers=tuple(layers)) if layers else None


def _errors_of_plan(plan: QuantizationPlan, promoted: frozenset[Node], feeds: Sequence[Tensors]) -> list[LayerError]:
    layers, exact = _tag_layers(plan.graph)
    return _compare_layers(layers, exact, replace(plan, graph=exact).quantize(promoted), feeds)


def _errors_of_fp16(graph: Graph, computes_in_fp16: bool, feeds: Sequence[Tensors]) -> list[LayerError]:
    def with_fp16_weights(b: Builder, node: Node, inputs: list[Value]) -> Sequence[Value]:
        stored = macs(node) and not node.attrs.get("fp32")
        return b.node(
            node.op, [round_to_fp16(b, x) if stored and x.data is not None else x for x in inputs], node.attrs
        )

    layers, exact = _tag_layers(graph)
    rounded = with_fp16_rounding(exact, None) if computes_in_fp16 else copy(exact, Builder(), rebuild=with_fp16_weights)
    return _compare_layers(layers, exact, rounded, feeds)


def _tag_layers(graph: Graph) -> tuple[dict[str, Origin], Graph]:
    """The layers by key, and the graph with their results under those keys, which a copy of it keeps."""
    nodes = [node for node in graph.nodes if macs(node) and node.output.is_float]
    layers, results = {}, {}
    for key, node in ((f"layer{pick}", nodes[pick]) for pick in spread_indices(len(nodes), _MOST_LAYERS)):
        named = (origin for origin in node.origins if any(word in origin.op.lower() for word in _LAYER_WORDS))
        layers[key] = next(named, node.origin)
        results[key] = _activation_of(graph, node)
    return layers, Graph(graph.inputs, graph.outputs, results)


def _activation_of(graph: Graph, layer: Node) -> Value:
    """The layer's result after its activation. Before it, calibration clips the values that it would discard."""
    reached = [layer.output]
    for value in reached:  # which grows
        for node in graph.readers[value]:
            of_itself = node.op in ELEMENTWISE and all(x in reached or x.data is not None for x in node.inputs)
            if of_itself and node.output.spec == value.spec and node.output not in reached:
                reached.append(node.output)
    return reached[-1]


def _compare_layers(
    layers: dict[str, Origin], exact: Graph, rounded: Graph, feeds: Sequence[Tensors]
) -> list[LayerError]:
    if not layers:
        return []
    expected, got = (run_graph(_expose_layers(graph), feeds) for graph in (exact, rounded))
    figures = (_sqnr_db(stack_runs(expected, key), stack_runs(got, key)) for key in layers)
    return [
        LayerError(name=name, op=op, sqnr_db=figure)
        for (name, op), figure in zip(layers.values(), figures, strict=True)
        if figure is not None
    ]


def _sqnr_db(expected: Array, got: Array) -> float | None:
    """Without the offset, as for the outputs."""
    offset = expected.mean() if np.isfinite(expected).all() and np.ptp(expected) else 0
    return judge(expected - offset, got - offset, Tolerance(-math.inf)).sqnr_db


def _expose_layers(graph: Graph) -> Graph:
    b = Builder()
    return graph.with_outputs({key: subsample(b, value) for key, value in graph.tensors.items()})
