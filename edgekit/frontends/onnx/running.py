"""Runs the user's ONNX model as it is, in a child process."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from edgekit.reference.streaming import closed_loop
from edgekit.tensors import Tensors

if TYPE_CHECKING:  # it imports ONNX, which most runs do without
    from edgekit.frontends.onnx.editing import Cut

_RunAll = Callable[[Any, Sequence[str]], list[Tensors]]


def run_original(
    path: Path,
    cut: "Cut | None",
    feeds: Sequence[Tensors],
    probes: Sequence[str] = (),
    states: Mapping[str, str] | None = None,
    required: int | None = None,
) -> tuple[str, list[Tensors]]:
    """As `ModelFile.run` describes."""
    import onnxruntime

    run_all = partial(_run_all, feeds, states or {}, len(feeds) if required is None else required)
    engine = f"onnxruntime {onnxruntime.__version__}"
    if not cut and not probes:
        try:
            return engine, _in_onnxruntime(path, run_all)
        except Exception:  # noqa: BLE001 - its errors share no base class; the copy below meets a real one again
            pass

    from edgekit.frontends.onnx.editing import read_tidy_model

    model = read_tidy_model(path, cut, probes)
    try:
        return engine, _in_onnxruntime(model.SerializeToString(), run_all)
    except Exception as refusal:
        if "while running" in str(refusal):  # it has the kernels, so the inputs are at fault
            raise
        try:
            return _in_evaluator(model, run_all)
        except Exception:  # noqa: BLE001
            raise refusal from None


def _in_onnxruntime(model: Path | bytes, run_all: _RunAll) -> list[Tensors]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return run_all(session, names)


def _in_evaluator(model: Any, run_all: _RunAll) -> tuple[str, list[Tensors]]:
    import onnx.reference

    evaluator = onnx.reference.ReferenceEvaluator(model)
    return f"onnx {onnx.__version__} reference evaluator", run_all(evaluator, evaluator.output_names)


def _run_all(
    feeds: Sequence[Tensors], states: Mapping[str, str], required: int, engine: Any, names: Sequence[str]
) -> list[Tensors]:
    def run(index: int, feed: Tensors) -> Tensors:
        try:
            return dict(zip(names, map(np.asarray, engine.run(None, feed)), strict=True))
        except Exception:
            if index < required:
                raise
            return {}

    return list(closed_loop(partial(map, run, count()), feeds, states))
