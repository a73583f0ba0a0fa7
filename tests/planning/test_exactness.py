"""What sampling cannot show: large integers, fp64, a cast to fp16, an untaken branch, and division by zero."""

import json

import numpy as np
import pytest
from harness.checks import assert_same, original_outputs
from harness.hints import convert, hinted, parsed, refusal
from harness.net import Net
from onnx import TensorProto

import edgekit
from edgekit.targets import TARGETS

NARROW = ["tflite", "ncnn", "mnn", "coreml", "openvino"]


def assert_right(bundle, file, **sample):
    dtypes = {port.name: port.dtype for port in bundle.manifest.inputs}
    sample = {name: np.array(values, dtypes[name]) for name, values in sample.items()}
    assert_same(edgekit.run(bundle, sample), original_outputs(file, sample))


def ranges(bundle):
    return {port.name: port.valid_range for port in bundle.manifest.inputs}


# Integers


@pytest.mark.parametrize("target", NARROW)
@pytest.mark.parametrize(("factor", "buckets"), [(50_257, 1009), (1_000_003, 65_521)])
@pytest.mark.sampled
def test_a_hash_is_exact_up_to_the_ends_of_its_range(target, factor, buckets):
    net = Net()
    file = net.save(net.Mod(net.Add(net.Mul(net.integers(64), factor), net.integers(64)), buckets))
    bundle = convert(file, target)
    (low, high), ids = ranges(bundle)["x"], net.rng.integers(0, 2**18, 60)
    assert high >= 2**22
    assert_right(bundle, file, x=[low, high, 45_000, -7, *ids], y=[*ids, *ranges(bundle)["y"], 2, -1])


def test_a_bucket_of_any_id_takes_a_route_with_64_bits():
    net = Net()
    file = net.save(net.Gather(net.weight(1009, 4), net.Mod(net.integers(2), 1009)))
    bundle = convert(file, device="android-go")
    assert (bundle.manifest.target, ranges(bundle)) == ("tflite", {"x": None})
    assert_right(bundle, file, x=[2**62 + 12_345, 3_000_000_001])
    assert convert(file, device="android-go", input_range="0..50000").manifest.target == "ncnn"


def test_tflite_keeps_64_bits_through_a_whole_graph():
    net = Net()
    x, y = net.integers(2, 3), net.integers(2, 3)
    product = net.Sub(net.Mul(x, y), 1_700_000_000_000)
    moved = net.Gather(net.Transpose(net.Concat(product, net.Abs(product), axis=0)), net.ArgMax(net.input(3)))
    chosen = net.Where(net.Greater(product, x), net.Max(product, y), net.Pad(net.Slice(x, [0], [1]), [1, 0, 0, 0]))
    file = net.save([moved, chosen, net.ReduceSum(product), net.CumSum(product, 1), net.ReduceMax(product)])
    large = net.rng.integers(-(2**26), 2**26, (2, 3))
    assert_right(convert(file, "tflite"), file, x=large, y=large[::-1] * 3, z=[0, 1, 0])


@pytest.mark.parametrize("target", ["ncnn", "mnn", "coreml", "openvino"])
@pytest.mark.sampled
def test_a_product_that_may_not_fit_is_refused_with_a_range_that_does(target):
    net = Net()
    file = net.save(net.Div(net.Mul(net.integers(2), 50_257, name="product"), 7))
    error = refusal(file, target)
    assert "`product` (Mul): its integers can reach" in error.message
    bundle = convert(file, target, input_range=hinted(error, "--input-range"))
    low, high = ranges(bundle)["x"]
    assert_right(bundle, file, x=[low, high])
    with pytest.raises(edgekit.InputError, match=f"`x` holds {high + 1}, and the bundle is exact only within {low}"):
        edgekit.run(bundle, {"x": np.array([0, high + 1])})


def test_small_samples_excuse_a_narrow_range_only_where_no_route_has_more():
    net = Net()
    file, samples = net.save(net.Mul(net.integers(2), 50_257)), net.save_samples()
    assert ranges(convert(file, "mnn", samples=samples)) == {"x": (-42_730, 42_730)}
    assert_right(convert(file, device="android-go", samples=samples), file, x=[45_000, 2**40])


def test_samples_beyond_32_bits_choose_a_route_that_has_them():
    net = Net()
    file = net.save(net.Sub(*(net.integers(2, low=2**40, high=2**41) for _ in range(2))))
    assert_right(convert(file, device="android-go", samples=net.save_samples()), file, x=[2**41, 5], y=[1, 2**40])


def test_a_test_against_a_large_number_expects_such_numbers():
    net = Net()
    file = net.save(net.Greater(net.integers(2), 1_700_000_000_000))
    assert_right(convert(file, device="android-go"), file, x=[1_700_000_000_001, 1_700_000_000_000])


def token_model(net):
    ids, mask = net.integers(1, 256, high=500, name="ids"), net.integers(1, 256, high=2, name="attention_mask")
    positions = net.Where(net.Equal(mask, 0), 1, net.Sub(net.CumSum(mask, 1), 1))
    x = net.Add(net.Gather(net.weight(5000, 8), ids), net.Gather(net.weight(256, 8), positions))
    pairs = net.Mul(net.Unsqueeze(mask, [1]), net.Unsqueeze(mask, [2]))
    bias = net.Cast(net.Mul(net.Sub(1, pairs), -10_000), to=TensorProto.FLOAT)
    return net.save(net.MatMul(net.Softmax(net.Add(net.MatMul(x, net.Transpose(x, perm=[0, 2, 1])), bias)), x))


@pytest.mark.parametrize("target", NARROW)
@pytest.mark.sampled
def test_a_token_model_needs_no_range(target):
    file = token_model(net := Net())
    bundle = convert(file, target)
    assert ranges(bundle)["ids"][1] in (2**24, 2**31 - 1)
    assert_right(bundle, file, **net.sample())


def test_ids_stay_off_a_route_that_holds_them_in_fp16(tmp_path):
    routes = '[[routes]]\ntarget = "ncnn"\naccelerator = "gpu"\nprecisions = ["fp16", "fp32"]'
    (tmp_path / "gpu.toml").write_text(routes)
    net = Net()
    file = net.save(net.Gather(net.weight(5000, 8), net.integers(4)))
    manifest = convert(file, device="gpu.toml", precision="auto").manifest
    assert manifest.precision == "fp32" and "in fp16 they are exact only up to 2,048" in manifest.lost[0].reason


def test_integers_that_come_back_from_floats_stay_out_of_fp16():
    net = Net()
    halves = net.Floor(net.Div(net.Cast(net.integers(2), to=TensorProto.FLOAT), 2.0))
    file = net.save(net.Cast(halves, to=TensorProto.INT64))
    assert_right(convert(file, device="iphone", precision="auto"), file, x=[45_003, 4099])


def test_only_a_bundle_that_depends_on_its_range_has_the_later_format():
    def version(bundle):
        return json.loads((bundle.path / "manifest.json").read_text())["format_version"]

    net = Net()
    file = net.save(net.Mul(net.Gather(net.weight(9), net.integers(2, high=9)), net.input(2)))
    assert version(convert(file, "tflite")) == version(convert(file, "ncnn")) == 1
    bundle = convert(file, "ort", input_range="y=0..1")
    assert (
        version(bundle) == 2 and ("values", "`y` within 0..1") in edgekit.open_bundle(bundle.path).manifest.findings()
    )
    assert_right(bundle, file, x=[0, 8], y=[-1e-7, 1.0000002])
    for where in ({}, {"on": "local", "harness": "python"}):
        with pytest.raises(edgekit.InputError, match=r"`y` holds 1\.5"):
            edgekit.run(bundle, {"x": np.array([0, 8]), "y": np.array([np.nan, 1.5], np.float32)}, **where)


def test_a_sample_outside_the_given_range_is_an_error():
    net = Net()
    with pytest.raises(edgekit.InputError, match=r"a sample of `x` holds -.*outside `--input-range` 0\.\.9"):
        convert(net.save(net.Relu(net.input(8))), samples=net.save_samples(), input_range="0..9")


def test_check_agrees():
    net = Net()
    found = edgekit.check(net.save(net.Mul(net.integers(2), 50_257)), device="android-go", precision="fp32")
    assert {route.target: bool(route.problem) for route in found.routes} == {"ncnn": True, "mnn": True, "tflite": False}


# Other floats


def doubles(net, *shape):
    return net.input(*shape, dtype=np.float64)


NEED_FP64 = {
    "offset": lambda net, t: net.Div(net.Sub(t, net.const(1.7e9, np.float64)), net.const(60, np.float64)),
    "steps": lambda net, t: net.Sub(net.Slice(t, [1], [4]), net.Slice(t, [0], [3])),
    "centred": lambda net, t: net.Tanh(net.Cast(net.Sub(t, net.ReduceMean(t)), to=TensorProto.FLOAT)),
    "phase": lambda net, t: net.Mod(t, net.const(86_400, np.float64), fmod=1),
    "deadline": lambda net, t: net.Greater(t, net.const(1.7e9 + 20, np.float64)),
}


@pytest.mark.parametrize("name", NEED_FP64)
@pytest.mark.sampled
def test_what_needs_fp64_keeps_it(name):
    net = Net()
    file = net.save(NEED_FP64[name](net, doubles(net, 4)))
    error = refusal(file, device="android-go")
    assert "needs the digits of fp64" in error.message
    (device,), (target,) = hinted(error, "--device"), hinted(error, "--target")
    assert_right(convert(file, target, device=device), file, x=1.7e9 + np.array([10, 11, 12.5, 21]))


def test_a_difference_of_small_doubles_needs_only_a_range():
    net = Net()
    file = net.save(net.Sub(doubles(net, 2), doubles(net, 2)))
    bundle = convert(file, "ncnn", input_range=hinted(refusal(file, "ncnn"), "--input-range"))
    assert_right(bundle, file, x=[200.5, -3], y=[200, 7])


def test_each_column_of_a_scaler_is_read_on_its_own_scale():
    net = Net()
    centred = net.Sub(doubles(net, 1, 2), net.const([50_000, 3], np.float64))
    file = net.save(net.Div(centred, net.const([20_000, 1], np.float64)))
    assert edgekit.convert(file, device="android-go").manifest.target == "ncnn"


def test_doubles_that_are_only_standardised_convert_anywhere():
    net = Net()
    scaled = net.Div(net.Sub(doubles(net, 1, 2), net.const([30_000, 4], np.float64)), net.const([9000, 90], np.float64))
    file = net.save(net.MatMul(scaled, net.const([[1], [2]], np.float64)))
    assert_right(convert(file, "ncnn"), file, x=[[41_000.5, 3]])


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.sampled
def test_a_cast_to_fp16_rounds_where_the_model_looks_at_it(target):
    net = Net()
    x = net.input(512)
    rounded = net.Cast(net.Cast(x, to=TensorProto.FLOAT16), to=TensorProto.FLOAT)
    file = net.save([net.Equal(rounded, x), net.Cast(net.Mul(net.Sub(x, rounded), 2.0**20), to=TensorProto.INT32)])
    drawn = net.rng.standard_normal(504) * 10.0 ** net.rng.integers(-6, 4, 504)
    assert_right(convert(file, target), file, x=[0, 2049, 2051, -4098, 1, 0.1, 1023.9, 2**-20, *drawn])


def test_a_cast_to_fp16_that_only_saves_memory_costs_nothing():
    net = Net()
    file = net.save(net.MatMul(net.Cast(net.input(1, 4), to=TensorProto.FLOAT16), net.const(np.eye(4), np.float16)))
    assert "UnaryOp" not in (convert(file, "ncnn").path / "model.param").read_text()


# Branches and poles

GUARDED = """(int64[1] i, int64[1] n, float[1,4] x) => (float[1,4] row, int64[1] share, float[1,4] mixed) {
    known = Less(i, rows)
    row = If(known) <
        then_branch = a() => (float[1,4] a) {
            positive = Greater(i, none)
            a = If(positive) <
                then_branch = b() => (float[1,4] b) {b = Gather(T, i)},
                else_branch = c() => (float[1,4] c) {c = Neg(x)}>},
        else_branch = d() => (float[1,4] d) {d = Identity(x)}>
    empty = Equal(n, none)
    share, mixed = If(empty) <
        then_branch = e() => (int64[1] e, float[1,4] f) {e = Identity(i) f = Identity(x)},
        else_branch = g() => (int64[1] g, float[1,4] h) {
            q = Div(i, n) r = Mod(i, n) g = Add(q, r)
            l = Log(x) h = MatMul(l, W)}>}"""


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.sampled
def test_a_branch_that_is_not_taken_does_no_harm(target):
    table = np.arange(200, dtype=np.float32).reshape(50, 4)
    file = parsed(GUARDED, rows=50, none=0, T=table, W=table[:4])
    bundle = convert(file, target)
    for i, n, x in ((3, 2, 1), (77_000, 0, -1), (-900, 0, 0), (50, 7, 2)):
        assert_right(bundle, file, i=[i], n=[n], x=[[x] * 4])


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.sampled
def test_poles_give_the_originals_infinities(target):
    net = Net()
    x, y = net.positive(2, 16), net.positive(16)
    quotient, size = net.Div(x, y), net.Abs(y)
    steps = [quotient, net.Reciprocal(net.Sqrt(size)), net.Pow(y, -3.0), net.Div(x, net.const([0.0, 2.0] * 8))]
    steps += [net.Div(x, net.Log(size)), net.Relu(net.Log(size)), net.Div(1.0, net.Add(net.Reciprocal(size), 1.0))]
    guarded = net.Where(net.Equal(y, 0.0), 0.0, net.Div(net.Log(size), y))
    file = net.save([*steps, net.Sigmoid(net.Div(net.Add(x, 0.5), y)), guarded])
    assert_right(convert(file, target), file, x=np.tile([1, -3, 0, 2], (2, 4)), y=[0, 0, 0, 2, 3, -4, 5, 0] * 2)
