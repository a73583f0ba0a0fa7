"""Runs the user's model as it is. `run_original` is for a child process."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from edgekit.tensors import Tensors

if TYPE_CHECKING:  # it imports ONNX, which most runs do without
    from edgekit.source.cutting import Cut


def run_original(
    path: Path, cut: "Cut | None", feeds: Sequence[Tensors], probes: Sequence[str] = ()
) -> tuple[str, list[Tensors]]:
    """What ran the model, and its outputs for each feed: the declared ones, or else the tensors named in `probes`."""
    import onnxruntime

    engine = f"onnxruntime {onnxruntime.__version__}"
    if not cut and not probes:
        try:
            return engine, _in_onnxruntime(path, feeds)
        except Exception:  # noqa: BLE001 - its errors share no base class; the copy below meets a real one again
            pass

    from edgekit.reference.tidy import tidied

    model = tidied(path, cut, probes)
    try:
        return engine, _in_onnxruntime(model.SerializeToString(), feeds)
    except Exception as refusal:
        if "while running" in str(refusal):  # it has the kernels, so the inputs are at fault
            raise
        try:
            return _in_evaluator(model, feeds)
        except Exception:  # noqa: BLE001
            raise refusal from None


def _in_onnxruntime(model: Path | bytes, feeds: Sequence[Tensors]) -> list[Tensors]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return [dict(zip(names, session.run(None, feed), strict=True)) for feed in feeds]


def _in_evaluator(model: Any, feeds: Sequence[Tensors]) -> tuple[str, list[Tensors]]:
    import onnx.reference

    evaluator = onnx.reference.ReferenceEvaluator(model)
    runs = [zip(evaluator.output_names, map(np.asarray, evaluator.run(None, feed)), strict=True) for feed in feeds]
    return f"onnx {onnx.__version__} reference evaluator", list(map(dict, runs))
