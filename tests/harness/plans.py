"""Hands a writer a plan without the planner, and runs that plan in floats to say what the file must compute."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from edgekit.converters.base import WrittenModel, build, format_of
from edgekit.graph.analyses.outputs import describe_outputs
from edgekit.graph.builder import Builder
from edgekit.graph.export import to_onnx
from edgekit.graph.ir import Graph
from edgekit.graph.quant_params import QuantParams
from edgekit.graph.rewriting import copy
from edgekit.isolation import isolated
from edgekit.quantization.calibration import calibrate, rank_layers
from edgekit.quantization.plan import QuantizationPlan
from edgekit.quantization.sites import SiteFinder
from edgekit.runners.local import run_model
from harness.checks import normalised, original_outputs, original_runs


class Written(NamedTuple):
    planned: Graph
    built: WrittenModel
    folder: Path

    def run(self, sample):
        return run_model(self.built.model, self.folder, [sample])[0]


def simulate(graph, sample):
    return original_outputs(to_onnx(graph).SerializeToString(), sample)


def calibrate_graph(graph, scheme, samples):
    """The plan and its precision mixes."""
    kinds = describe_outputs(graph, original_runs(to_onnx(graph).SerializeToString(), samples))
    plan, mixes = isolated(calibrate, graph, scheme, kinds, samples)
    return (plan, mixes) if mixes else isolated(rank_layers, plan, kinds, samples)


def quantize_net(net, outputs, options, promoted=()):
    """Ranges are the extremes of one sample. `promoted` holds names of the original's nodes."""
    scheme = format_of(options.target).scheme(options)
    plan = QuantizationPlan.uncalibrated(normalised(net, outputs), scheme)
    if activations := {f"site{n}": value for n, value in enumerate(SiteFinder(plan.graph, scheme).find().activations)}:
        for name, x in simulate(plan.graph.with_outputs(activations), net.sample()).items():
            plan.qparams[activations[name]] = QuantParams.covering(x.min(), x.max(), symmetric=scheme.symmetric)
    nodes = [node for node in plan.weights if any(origin.name in promoted for origin in node.origins)]
    if scheme.weight_bits < 8:
        plan = replace(
            plan,
            promoted_weights=QuantizationPlan.uncalibrated(
                plan.graph, replace(scheme, weight_bits=8, prepare=None)
            ).weights,
        )
    return plan.quantize(nodes)


def mark_fp32(graph, *ops):
    """With the mark `fp32` on these operators, or else on all."""

    def rebuild(b, node, inputs):
        return b.node(node.op, inputs, node.attrs | ({"fp32": True} if node.op in ops or not ops else {}))

    return copy(graph, Builder(), rebuild=rebuild)


def write_model(graph, options, folder="written"):
    Path(folder).mkdir()
    signature = ({name: value.spec for name, value in side.items()} for side in (graph.inputs, graph.outputs))
    return Written(graph, build(graph, options, Path(folder), *signature), Path(folder))


def sqnr_db(got, expected):
    """Of the worst output."""
    ratios = [np.linalg.norm(got[name] - want) / (np.linalg.norm(want) + 1e-9) for name, want in expected.items()]
    return -20 * np.log10(np.max(ratios) + 1e-12)
