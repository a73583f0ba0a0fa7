"""Runs graphs on a Vulkan driver as they are lowered and repaired, with no check that could turn one away."""

from functools import partial
from pathlib import Path

import numpy as np

from edgekit.converters.base import Candidate, write
from edgekit.frontends.base import load_normalised
from edgekit.frontends.onnx.model import OnnxSource
from edgekit.isolation import isolated
from edgekit.runtime.backends import run_all
from edgekit.runtime.backends.base import Engine
from edgekit.runtime.mapping import feed_of, results_of, setup_of
from harness.checks import _in_onnxruntime
from harness.drafts import dry_run

_FLOORS_DB = {"fp16": 35, "fp32": 70}


def _run_each(jobs):
    """LiteRT may use its CPU, as in an app, only for a model that was not promised whole."""
    from edgekit.runtime.backends import litert_gpu

    def options(more, given, **settings):
        return real(given | more, **settings)

    real, on, results = litert_gpu.Options, litert_gpu.HardwareAccelerator, []
    for file, sample, setup, feed, whole in jobs:
        litert_gpu.Options = partial(options, on.GPU if whole else on.CPU)
        results.append((_in_onnxruntime(file, [sample])[0], run_all(setup, [feed])[0]))
    return results


def _holds(want, got, floor_db):
    if want.dtype.kind != "f" or want.shape != got.shape:
        return np.array_equal(want, got)
    finite = np.isfinite(want)
    signal, noise = (np.linalg.norm(x.astype(float)) for x in (want[finite], want[finite] - got[finite]))
    return np.array_equal(want[~finite], got[~finite], equal_nan=True) and noise <= signal * 10 ** (-floor_db / 20)


def wrong_on_the_gpu(graphs, target, precision):
    """The outputs that are wrong, of graphs that are each a `Net` with its outputs."""
    candidate, jobs, written = Candidate(target, precision, "gpu"), [], {}
    for name, (net, outputs) in graphs.items():
        (folder := Path(name).resolve()).mkdir()
        source, sample = OnnxSource.read(file := net.save(outputs, folder / "model.onnx")), net.sample()
        model = load_normalised(source, source.inputs((), {}, None))
        draft = dry_run(model.graph, candidate)
        files = written[name] = write(draft, candidate, folder, model.inputs.specs, model.outputs).model
        setup = setup_of(files, folder, Engine("gpu", half=precision == "fp16"))
        jobs.append((str(file), sample, setup, feed_of(files, sample), draft.placement.whole))
    return [
        f"{name}: {output}"
        for (name, files), (want, arrays) in zip(written.items(), isolated(_run_each, jobs), strict=True)
        for output, got in results_of(files, arrays).items()
        if not _holds(want[output], got, _FLOORS_DB[precision])
    ]
