"""Picks the golden sample, and sets what a device must reach on it."""

import math
from pathlib import Path

from edgekit.bundle.golden import GoldenSample
from edgekit.bundle.signature import ModelFiles
from edgekit.graph.ir import Graph
from edgekit.graph.pieces import pieces_of
from edgekit.reference.accuracy import Bar, judge
from edgekit.runners.local import run_model
from edgekit.tensors import Tensors
from edgekit.verification.truth import Truth

_ROUNDING_DB = 60.0
_USUAL_FLOOR_DB = 30.0  # where a metric stands in for the floor
_OTHER_KERNELS_DB = 6.0  # one sample, through another processor's kernels, strays this far
_OTHER_TIES = 0.01


def _bars(expected: Tensors, got: Tensors, graph: Graph, bar: Bar) -> dict[str, float]:
    """One sample may lie below a floor that all of them hold, so its own figure here counts too."""
    bars = {}
    floor = _ROUNDING_DB if bar.min_sqnr_db is None else bar.min_sqnr_db
    floor = floor if math.isfinite(floor) else _USUAL_FLOOR_DB
    for name, value in graph.outputs.items():
        own = judge(expected[name][None], got[name][None], Bar(-math.inf), pieces_of(value))
        if own.sqnr_db is not None:
            bars[name] = round(min(floor, own.sqnr_db) - _OTHER_KERNELS_DB, 1)
        elif own.agreement is not None:
            bars[name] = round(max(own.agreement - _OTHER_TIES, 0), 4)
    return bars


def golden_of(model: ModelFiles, folder: Path, graph: Graph, truth: Truth, bar: Bar) -> GoldenSample:
    index = truth.most_telling()
    bars = _bars(truth.outputs[index], run_model(model, folder, [truth.inputs[index]])[0], graph, bar)
    parts = {name: pieces for name, value in graph.outputs.items() if (pieces := pieces_of(value)) is not None}
    return GoldenSample(truth.inputs[index], truth.outputs[index], parts, bars)
