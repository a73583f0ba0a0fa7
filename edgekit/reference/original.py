"""Runs the user's model as it is. `run_original` is for a child process."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from edgekit.reference.streaming import closed_loop
from edgekit.tensors import Tensors

if TYPE_CHECKING:  # it imports ONNX, which most runs do without
    from edgekit.source.cutting import Cut


def run_original(
    path: Path,
    cut: "Cut | None",
    feeds: Sequence[Tensors],
    probes: Sequence[str] = (),
    states: Mapping[str, str] | None = None,
) -> tuple[str, list[Tensors]]:
    """What ran the model, and its outputs for each feed: the declared ones, or else the tensors named in `probes`."""
    import onnxruntime

    states = states or {}
    engine = f"onnxruntime {onnxruntime.__version__}"
    if not cut and not probes:
        try:
            return engine, _in_onnxruntime(path, feeds, states)
        except Exception:  # noqa: BLE001 - its errors share no base class; the copy below meets a real one again
            pass

    from edgekit.reference.tidy import tidied

    model = tidied(path, cut, probes)
    try:
        return engine, _in_onnxruntime(model.SerializeToString(), feeds, states)
    except Exception as refusal:
        if "while running" in str(refusal):  # it has the kernels, so the inputs are at fault
            raise
        try:
            return _in_evaluator(model, feeds, states)
        except Exception:  # noqa: BLE001
            raise refusal from None


def _in_onnxruntime(model: Path | bytes, feeds: Sequence[Tensors], states: Mapping[str, str]) -> list[Tensors]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return _runs(session, names, feeds, states)


def _in_evaluator(model: Any, feeds: Sequence[Tensors], states: Mapping[str, str]) -> tuple[str, list[Tensors]]:
    import onnx.reference

    evaluator = onnx.reference.ReferenceEvaluator(model)
    return f"onnx {onnx.__version__} reference evaluator", _runs(evaluator, evaluator.output_names, feeds, states)


def _runs(engine: Any, names: Sequence[str], feeds: Sequence[Tensors], states: Mapping[str, str]) -> list[Tensors]:
    def run(feed: Tensors) -> Tensors:
        return dict(zip(names, map(np.asarray, engine.run(None, feed)), strict=True))

    return list(closed_loop(partial(map, run), feeds, states))
