import json

import pytest
from click.testing import CliRunner
from harness.net import Net

import edgekit
from edgekit.cli import main


def convert(output, precision="fp32", outputs=("y",), target="tflite", **options):
    net = Net()
    x = net.conv(net.input(1, 3, 8, 8), 3, 64)
    model = net.save([net.Add(x, float(index), outputs=[name]) for index, name in enumerate(outputs, 1)])
    return edgekit.convert(model, device="host", target=target, precision=precision, output=output, **options).path


def worse(*bundles, fail_on="any"):
    found = edgekit.inspect(*bundles, fail_on=fail_on)
    return {change.worse for change in found.changes if change.worse}, bool(found.failure)


def test_size_and_accuracy_fail_only_when_worse_asked_for_and_beyond_the_allowance():
    exact, small = convert("exact"), convert("small", "fp16")
    assert worse(exact, exact) == (set(), False)
    assert worse(exact, small) == ({"accuracy"}, True)
    assert worse(small, exact) == ({"size"}, True)
    assert worse(small, exact, fail_on="accuracy, signature") == ({"size"}, False)
    assert worse(small, exact, fail_on=["size:150%", "any"]) == (set(), False)
    assert worse(exact, small, fail_on="accuracy:20dB")[1]
    assert not worse(exact, small, fail_on="accuracy:140dB")[1]

    done = CliRunner().invoke(main, ["inspect", "small", "exact", "--fail-on", "size", "--json"])
    assert done.exit_code == 1
    assert json.loads(done.stdout)["failure"] == "size got worse (model, package)"
    done = CliRunner().invoke(main, ["inspect", "small", "exact"])
    assert (done.exit_code, done.stdout.count("WORSE")) == (0, 2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("before", "after", "breaks"),
    [
        ({}, {"outputs": ("y", "z")}, False),
        ({"outputs": ("y", "z")}, {}, True),
        ({"outputs": ("y", "z")}, {"outputs": ("z", "y")}, True),
        ({}, {"io": "native"}, True),
        ({}, {"target": "ncnn"}, False),
        ({"image_input": "x"}, {"image_input": "x", "mean": 0.5}, False),
        ({"image_input": "x"}, {"image_input": "x", "resize": "crop"}, True),
        ({"class_names": ["a", "b"]}, {"class_names": ["b", "a"]}, True),
    ],
)
def test_the_signature_is_worse_if_an_app_would_break(before, after, breaks):
    assert worse(convert("a", **before), convert("b", **after), fail_on="signature")[1] == breaks


@pytest.mark.parametrize(
    ("other", "fail_on", "words"),
    [(None, "size", "needs two bundles"), ("b", "sise", "did you mean `size`"), ("b", "size:5", "not an allowance")],
)
def test_bad_requests(other, fail_on, words):
    with pytest.raises(edgekit.InputError, match=words):
        edgekit.inspect("a", other, fail_on=fail_on)
