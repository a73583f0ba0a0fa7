"""Whatever the graph and whichever nodes are promoted, a file is about as exact as its plan is in floats."""

import numpy as np
import pytest
from harness.checks import normalised, original_outputs
from harness.plans import calibrate_graph, simulate, sqnr_db, write_model
from harness.random_graphs import RandomGraph

from edgekit.converters.base import Candidate, format_of, scheme_of
from edgekit.targets import TARGETS

BUILDS = [
    Candidate(target, precision)
    for target in TARGETS
    for precision in format_of(target).precisions("cpu")
    if precision not in ("fp32", "fp16")
] + [Candidate(target, precision, "qualcomm-htp") for target in ("tflite", "ort") for precision in ("int8", "a16w8")]
BUILDS.append(Candidate("tensorrt", "int8", "gpu"))
EXACT_ENOUGH_DB = 30
TIES_DB = 8  # kernels round ties their own way, which adds as much noise again, and few elements measure it roughly


def pytest_generate_tests(metafunc):
    metafunc.parametrize("seed", range(metafunc.config.getoption("--graphs") // 4))


def stack_runs(runs):
    return {name: np.stack([run[name] for run in runs]) for name in runs[0]}


@pytest.mark.parametrize("candidate", BUILDS, ids=str)
def test_a_random_graph_is_written_as_planned(seed, candidate):
    graph = RandomGraph(seed)
    graph.add_layer()
    graph.grow(7)
    graph.add_layer()
    net, outputs = graph.net, [graph.values[-1][0], graph.grow(11)[0]]
    samples = [net.sample() for _ in range(4)]
    plan, mixes = calibrate_graph(normalised(net, outputs), scheme_of(candidate), samples)
    quantized = plan.quantize(mixes[seed % 2 * (len(mixes) // 2)].promoted)

    file = write_model(quantized, candidate)
    expected = stack_runs([original_outputs("model.onnx", sample) for sample in samples[:2]])
    planned_db = sqnr_db(stack_runs([simulate(quantized, sample) for sample in samples[:2]]), expected)
    assert sqnr_db(stack_runs([*map(file.run, samples[:2])]), expected) > min(planned_db - TIES_DB, EXACT_ENOUGH_DB)
