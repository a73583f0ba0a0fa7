"""`check --against`. An edited ONNX file stands for another converter's work, since ONNX Runtime runs it as it is."""

import json
import shlex

import numpy as np
import pytest
from click.testing import CliRunner
from harness.hints import convert, hinted
from harness.net import Net

import edgekit
from edgekit.cli import main

TO_LAST, TO_FIRST = [0, 2, 3, 1], [0, 3, 1, 2]


def save(file, fill, **inputs):
    net = Net()
    return str(net.save(fill(net, *(net.input(*shape, name=name) for name, shape in inputs.items())), file))


def audit(**options):
    return edgekit.check("theirs.onnx", against="original.onnx", **options)


def command(*words):
    return CliRunner().invoke(main, ["check", "theirs.onnx", "--against", "original.onnx", *words])


def confirmed():
    """The audit with the flags that the question names."""
    with pytest.raises(edgekit.InputError, match="more than one way") as raised:
        audit()
    return audit(match=hinted(raised.value, "--match"))


def channels_last(net, x):
    return net.Transpose(net.conv(net.Transpose(x, perm=TO_FIRST), 4, 4), perm=TO_LAST, outputs=["Identity"])


def test_renamed_and_channels_last_tensors_are_matched_and_the_report_says_how():
    save("original.onnx", lambda net, x: net.conv(x, 4, 4), **{"net/image": (1, 4, 6, 6)})
    save("theirs.onnx", channels_last, **{"serving_default_net_image:0": (1, 6, 6, 4)})
    done = command("--json")
    found = json.loads(done.stdout)
    assert done.exit_code == 0 and found["accuracy"]["held_to"] == "rounding" and found["accuracy"]["probes"]
    assert [(each["by"], each["axes"]) for each in found["matches"]] == [("name", TO_LAST), ("elimination", TO_LAST)]
    assert "by name, transposed by [0, 2, 3, 1] to 1x6x6x4" in command().stdout


def test_a_wrong_file_exits_1_with_its_figures_and_a_floor_can_allow_it():
    save("original.onnx", lambda net, x: net.Tanh(x), x=(2, 8))
    save("theirs.onnx", lambda net, x: net.Mul(net.Tanh(x), 1.01), x=(2, 8))
    done = command()
    assert done.exit_code == 1 and "40.0 dB SQNR" in done.stdout and "is wrong: the output `tanh0_0`" in done.stderr
    assert audit(min_sqnr=30).failure is None and "floor of 45" in audit(min_sqnr=45).failure


@pytest.mark.sampled
def test_a_fault_that_no_sample_shows_is_found_by_a_probe():
    save("original.onnx", lambda net, x: net.Div(x, net.Add(net.Abs(x), 1e-9)), x=(2, 8))
    save("theirs.onnx", lambda net, x: net.Div(x, net.Abs(x)), x=(2, 8))
    found = audit(samples=[{"x": np.linspace(-1, 1, 16).reshape(2, 8)}])
    assert (
        found.accuracy.worst_sqnr_db > 100 and "NaN or infinity where the original has none on zeros" in found.failure
    )


def test_outputs_in_another_order_do_not_pass_until_the_user_says_so():
    save("original.onnx", lambda net, x: [net.Sin(x, outputs=["a=1"]), net.Cos(x, outputs=["b@2"])], x=(2, 8))
    save("theirs.onnx", lambda net, x: [net.Cos(x, outputs=["out0"]), net.Sin(x, outputs=["out1"])], x=(2, 8))
    found = confirmed()
    assert found.failure is None and [(x.file, x.by) for x in found.matches[1:]] == [
        ("out1", "--match"),
        ("out0", "--match"),
    ]
    assert audit(match={"a=1": "out0"}).failure


@pytest.mark.slow
def test_swapped_outputs_that_keep_their_names_are_wrong():
    save("original.onnx", lambda net, x: [net.Sin(x, outputs=["a"]), net.Cos(x, outputs=["b"])], x=(2, 8))
    save("theirs.onnx", lambda net, x: [net.Cos(x, outputs=["a"]), net.Sin(x, outputs=["b"])], x=(2, 8))
    assert "the output `a`" in audit().failure


@pytest.mark.slow
def test_inputs_of_one_shape_are_taken_in_order_or_else_asked_about():
    save("original.onnx", lambda net, a, b: net.Sub(a, b), a=(2, 8), b=(2, 8))
    save("theirs.onnx", lambda net, p, q: net.Sub(p, q), p=(2, 8), q=(2, 8))
    assert (found := audit()).failure is None and found.matches[0].by == "order"
    save("theirs.onnx", lambda net, p, q: net.Sub(q, p), p=(2, 8), q=(2, 8))
    assert command().exit_code == 2 and confirmed().failure is None
    save("theirs.onnx", lambda net, p, q: net.Add(q, p), p=(2, 8), q=(2, 8))
    assert audit().failure


@pytest.mark.slow
def test_a_transposition_that_no_shape_shows_is_asked_about():
    save("original.onnx", lambda net, x: net.conv(x, 4, 4), x=(1, 4, 4, 4))
    save("theirs.onnx", channels_last, x=(1, 4, 4, 4))
    found = confirmed()
    assert found.failure is None and [list(each.axes) for each in found.matches] == [TO_LAST, TO_LAST]


@pytest.mark.slow
@pytest.mark.parametrize(("shape", "perm"), [((5, 5), [1, 0]), ((4, 5), [1, 0]), ((1, 3, 5, 5), [0, 1, 3, 2])])
def test_a_lost_transpose_never_passes_by_itself(shape, perm):
    save("original.onnx", lambda net, x: net.Transpose(net.Tanh(x), perm=perm), x=shape)
    save("theirs.onnx", lambda net, x: net.Tanh(x), x=shape)
    done = command("--json")
    assert done.exit_code == 2 and "if not, the file is wrong" in (hint := json.loads(done.stdout)["hint"])
    assert command(*shlex.split(hint.split("`")[1])).exit_code == 0


@pytest.mark.slow
def test_a_missing_or_resized_output_is_wrong_and_another_input_is_an_error():
    save("original.onnx", lambda net, x: [net.Sin(x), net.ReduceMax(x)], x=(2, 8))
    save("theirs.onnx", lambda net, x: net.Sin(x), x=(2, 8))
    assert (found := audit()).accuracy is None and "is [1, 1] in the original, and missing" in found.failure
    save("theirs.onnx", lambda net, x: [net.Sin(x), net.Abs(x)], x=(2, 8))
    assert "the file's `abs1_0` is [2, 8]" in audit().failure
    save("theirs.onnx", lambda net, x, y: [net.Sin(x), net.ReduceMax(y)], x=(2, 8), y=(2, 8))
    assert "it takes `y`, and the original has no such input" in audit().failure
    save("theirs.onnx", lambda net, x: net.Sin(x), x=(2, 9))
    with pytest.raises(edgekit.InputError, match=r"takes `x` as float32 \[2, 9\], and the original `x` as"):
        audit()


@pytest.mark.slow
def test_an_input_may_be_frozen_in_the_file_or_only_by_the_flag():
    save("original.onnx", lambda net, x, gain: net.Mul(x, gain), x=(2, 8), gain=(1,))
    save("theirs.onnx", lambda net, x: net.Mul(x, 3.0), x=(2, 8))
    with pytest.raises(edgekit.InputError, match="has no input for `gain`"):
        audit()
    assert audit(const="gain=3").failure is None and audit(const="gain=2").failure
    assert edgekit.check("original.onnx", against="original.onnx", const="gain=2").failure is None


@pytest.mark.slow
def test_a_quantized_file_is_held_to_the_floor_through_its_own_scales():
    net = Net()
    net.save(net.conv(net.input(1, 4, 6, 6), 4, 8), "original.onnx")
    samples = net.save_samples(16)
    bundle = convert("original.onnx", "tflite", precision="int8", io="native", samples=samples, min_sqnr=15)
    file = bundle.path / bundle.manifest.files[0]
    with pytest.raises(edgekit.InputError, match="quantized for the range of real inputs"):
        edgekit.check(file, against="original.onnx")
    found = edgekit.check(file, against="original.onnx", samples=samples, min_sqnr=15)
    assert (
        found.failure is None and found.precision == "int8" and all(each.scale and each.axes for each in found.matches)
    )
    assert edgekit.check(file, against="original.onnx", samples=samples, precision="fp32").failure


@pytest.mark.slow
def test_results_that_the_data_sizes_are_compared_at_their_own_lengths():
    def above(threshold):
        return lambda net, x: net.NonZero(net.Greater(x, threshold), outputs=["found"])

    save("original.onnx", above(0.5), x=(24,))
    for threshold, is_right in ((0.5, True), (0.3, False)):
        save("theirs.onnx", above(threshold), x=(24,))
        assert (audit().failure is None) == is_right


@pytest.mark.slow
def test_detections_are_compared_as_sets():
    def detector(overlap, least=0.5):
        def fill(net, boxes, scores):
            limits = [np.int64([20]), np.float32([overlap]), np.float32([least])]
            return net.NonMaxSuppression(boxes, scores, *limits, outputs=["picked"])

        return fill

    shapes = {"boxes": (1, 30, 4), "scores": (1, 1, 30)}
    save("original.onnx", detector(0.2), **shapes)
    save("theirs.onnx", detector(0.2), **shapes)
    assert (found := audit()).failure is None and found.accuracy.outputs[0].detections == 1
    save("theirs.onnx", detector(0.9), **shapes)
    assert audit().failure
    save("original.onnx", detector(0.2, least=50), **shapes)
    with pytest.raises(edgekit.InputError, match="detects nothing"):
        audit()


def test_flags_that_would_change_nothing_are_refused():
    save("original.onnx", lambda net, x: net.Sin(x), x=(2, 8))
    for options, said in (
        ({"against": "original.onnx", "target": "ncnn"}, "`--target` does not apply with `--against`"),
        ({"device": "host", "min_sqnr": 30}, "`--min-sqnr` needs the original"),
        ({"against": "original.onnx", "match": "x=y"}, "does not pair"),
        ({"against": "original.onnx", "match": "x=x@0,0"}, "does not list the 2 axes"),
    ):
        with pytest.raises(edgekit.InputError, match=said):
            edgekit.check("original.onnx", **options)
