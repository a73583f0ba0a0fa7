"""Converts with the public API, then compares on a fresh input, with none of edgekit's own measures."""

import numpy as np

import edgekit
from edgekit.frontends.base import load_normalised
from edgekit.frontends.onnx.model import OnnxSource
from edgekit.isolation import isolated


def _in_onnxruntime(file, samples):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(file, options)
    names = [output.name for output in session.get_outputs()]
    return [dict(zip(names, session.run(None, sample), strict=True)) for sample in samples]


def original_outputs(file, sample):
    return original_runs(file, [sample])[0]


def original_runs(file, samples):
    return isolated(_in_onnxruntime, file, samples)


def assert_same(got, expected, tolerance=2e-4):
    """Equal names, types and shapes; floats within `tolerance` of the largest ordinary value."""
    assert list(got) == list(expected)
    for name, want in expected.items():
        assert (got[name].dtype, got[name].shape) == (want.dtype, want.shape), name
        if want.dtype.kind == "f":
            peak = np.abs(want[np.abs(want.astype(float)) < 1e30]).max(initial=0)
            np.testing.assert_allclose(got[name], want, rtol=1e-5, atol=tolerance * peak + 2e-6, err_msg=name)
        else:
            np.testing.assert_array_equal(got[name], want, err_msg=name)


def converted(net, outputs, target="tflite", precision="fp32", device="host", tolerance=2e-4, **options):
    """The bundle, once it has matched the original on an input that edgekit never saw."""
    file = net.save(outputs)
    options = {"samples": net.save_samples(), "output": "bundle"} | options
    bundle = edgekit.convert(file, device=device, target=target, precision=precision, **options)
    sample = net.sample()
    assert_same(edgekit.run(bundle, sample), original_outputs(file, sample), tolerance)
    return bundle


def normalised(net, outputs, **const):
    source = OnnxSource.read(net.save(outputs))
    return load_normalised(source, source.inputs((), const, None)).graph


def ops(graph):
    return [node.op for node in graph.nodes]
