import numpy as np
import pytest
from harness import cases
from harness.checks import assert_same, original_outputs
from harness.tflite_cases import CASES
from harness.tflite_net import TfliteNet, litert_runs

import edgekit
from edgekit.converters.base import Candidate, build
from edgekit.frontends.base import load_normalised
from edgekit.frontends.opening import read_model
from edgekit.runners.local import run_model


@pytest.mark.parametrize("name", CASES)
@pytest.mark.sampled
def test_case_is_as_in_litert_over_several_calls(name):
    file = (net := TfliteNet()).save(CASES[name](net))
    samples = [net.sample() for _ in range(3)]
    bundle = edgekit.convert(file, device="host", target="ort", precision="fp32", samples=samples, output="bundle")
    states = {}
    for sample, expected in zip(samples, litert_runs(file, samples), strict=True):
        got = edgekit.run(bundle, sample | states)
        states = {state.input: got.pop(state.output) for state in bundle.manifest.states or ()}
        assert_same(got, expected)


def _write(file, target, folder):
    """Without the check, which `tests/operators/` makes of every case."""
    source = read_model(file)
    model = load_normalised(source, source.inputs((), (), None))
    folder.mkdir()
    return build(model.graph, Candidate(target), folder, model.inputs.specs, model.outputs).model


@pytest.mark.parametrize("name", cases.CASES)
@pytest.mark.sampled
def test_onnx_case_survives_the_way_to_tflite_and_back(name, tmp_path):
    net, outputs = cases.built(name)
    file, sample = net.save(outputs), net.sample()
    there = _write(file, "tflite", tmp_path / "there")
    back = _write(tmp_path / "there" / there.files[0], "ort", tmp_path / "back")
    # The file itself may hold an input or output in a narrower type, which a bundle's caller never sees.
    (got,) = run_model(back, tmp_path / "back", [{x.name: np.asarray(sample[x.name], x.dtype) for x in back.inputs}])
    results = {x.name: array.astype(x.dtype) for x, array in zip(there.outputs, got.values(), strict=True)}
    assert_same(results, original_outputs(file, sample))
