"""Models that decide by a size: of an input within its range, or of what NonMaxSuppression finds."""

import numpy as np
import pytest
from harness.checks import assert_same, original_outputs
from harness.hints import convert, hinted, parsed, refusal
from harness.net import Net

import edgekit

BRANCH = """(float[1,n] x) => (float[1,n] y) {{s = Shape(x) n = Gather(s, one) {test} y = If(c) <
    then_branch = t() => (float[1,n] t) {{t = Neg(x)}}, else_branch = e() => (float[1,n] e) {{e = Relu(x)}}>}}"""


def assert_right_at(bundle, file, **sizes):
    sample = {name: np.linspace(-1, 2, size, dtype=np.float32)[None] for name, size in sizes.items()}
    assert_same(edgekit.run(bundle, sample), original_outputs(file, sample))


@pytest.mark.parametrize(
    "test",
    [
        "c = Equal(n, k)",
        "a = GreaterOrEqual(n, k) b = LessOrEqual(n, k) c = And(a, b)",
        "d = Sub(n, k) m = Mul(d, d) c = Less(m, one)",
        "q = Div(n, k) m = Mul(q, k) d = Sub(n, m) b = Cast<to=9>(d) c = Not(b)",
    ],
    ids=["equal", "between", "square", "multiple"],
)
@pytest.mark.sampled
def test_a_branch_for_one_size_inside_a_range_is_found(test):
    file = parsed(BRANCH.format(test=test), one=1, k=50)
    error = refusal(file, "ort", shape="1x32..64")
    sizes = hinted(error, "--shape")
    assert "x=1x50" in sizes
    bundle = convert(file, "ort", shape=sizes)
    for size in (50, 64):
        assert_right_at(bundle, file, x=size)


def test_a_branch_for_a_size_outside_the_range_is_no_obstacle():
    file = parsed(BRANCH.format(test="c = Equal(n, k)"), one=1, k=1)
    bundle = convert(file, "ort", shape="1x32..400000")
    assert_right_at(bundle, file, x=50)
    assert len(bundle.manifest.sizes) == 5


def test_a_choice_without_a_branch_is_found_too():
    net = Net()
    x = net.input(1, 8, declared=(1, "n"))
    file = net.save(net.Mul(x, net.Where(net.Equal(net.Shape(x, start=1), 41), 2.0, 3.0)))
    assert "x=1x41" in hinted(refusal(file, "ort", shape="1x32..64"), "--shape")


def test_a_range_too_long_to_prove_asks_for_a_step():
    file = parsed(BRANCH.format(test="c = Equal(n, k)"), one=1, k=50)
    assert "too many to try" in refusal(file, "ort", shape="1x32..400000").message


def test_two_inputs_with_one_range_need_not_have_one_size():
    net = Net()
    x, y = net.input(1, 8, declared=(1, "n")), net.input(1, 8, declared=(1, "m"))
    file = net.save([net.Relu(x), net.Expand(net.ReduceMax(x), net.Shape(y)), net.Neg(y)])
    assert_right_at(convert(file, "ort", shape=["x=1x8..40", "y=1x8..40"]), file, x=9, y=30)


def add_suppression(net):
    """The scores of the boxes that are kept."""
    boxes = net.Abs(net.input(1, 20, 4), outputs=["boxes"])
    scores = net.Sigmoid(net.input(1, 2, 20), outputs=["scores"])
    return net.GatherND(scores, net.NonMaxSuppression(boxes, scores, [20], [0.5], [0.3]))


def _count(net, x):
    return net.Cast(net.Shape(x), to=1)


ACROSS_ROWS = {
    "best": lambda net, x: net.TopK(x, net.Min(net.Shape(x), [15]), outputs=2)[0],
    "sorted": lambda net, x: net.TopK(x, net.Shape(x), largest=0, outputs=2)[0],
    "first": lambda net, x: net.Slice(x, [0], [3]),
    "sum": lambda net, x: net.ReduceSum(x),
    "centred": lambda net, x: net.Sub(x, net.ReduceMean(x)),
    "softmax": lambda net, x: net.Softmax(x),
    "running": lambda net, x: net.CumSum(x, 0),
    "reversed": lambda net, x: net.Slice(x, [-1], [-1000], [0], [-1]),
    "share": lambda net, x: net.Div(x, _count(net, x)),
    "any": lambda net, x: net.Greater(net.Shape(x), 0),
    "twice": lambda net, x: net.Mul(net.Shape(x), 2),
    "ones": lambda net, x: net.ReduceSum(net.Expand(1.0, net.Shape(x))),
}


@pytest.mark.parametrize("name", ACROSS_ROWS)
def test_what_padding_would_change_is_refused(name):
    net = Net()
    file = net.save(ACROSS_ROWS[name](net, add_suppression(net)))
    for most in (4, 100):
        assert hinted(refusal(file, "ort", max_detections=most), "--outputs") == ["boxes", "scores"]


def test_the_part_before_the_suppression_converts():
    net = Net()
    file = net.save(net.Softmax(add_suppression(net)))
    bundle = convert(file, "tflite", outputs=hinted(refusal(file, "tflite"), "--outputs"))
    assert [port.name for port in bundle.manifest.outputs] == ["boxes", "scores"]


@pytest.mark.parametrize("most", [1, 100])
def test_work_within_each_row_is_right_on_an_empty_image(most):
    net = Net()
    column = net.Reshape(x := add_suppression(net), net.Concat(net.Shape(x), [1], axis=0), allowzero=1)
    table = net.Softmax(net.Concat(column, net.Expand(0.5, net.Shape(column)), axis=1), outputs=["table"])
    bundle = convert(net.save(table), "tflite", max_detections=most)
    got = edgekit.run(bundle, net.sample() | {"y": np.full((1, 2, 20), -9, np.float32)})
    assert got["num_detections"] == 0 and not got["table"].any()


@pytest.mark.parametrize(("each", "rows"), [(150, 150), (5000, 280)], ids=["the model's limit", "twice the samples'"])
def test_a_crowd_is_not_cut_to_the_usual_number_of_rows(each, rows):
    net = Net()
    apart = net.const((np.arange(140)[:, None] * 2 + [0, 0, 1, 1])[None], np.float32)
    file = net.save(net.NonMaxSuppression(apart, net.positive(1, 1, 140), [each], [0.5], [0.1]))
    bundle = convert(file, "ort", samples=net.save_samples())
    assert bundle.manifest.detections.most == rows
    assert edgekit.run(bundle, net.sample())["num_detections"] == 140
