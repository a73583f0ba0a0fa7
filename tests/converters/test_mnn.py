"""Each case is one that MNN's converter or runtime gets wrong when it is handed the graph as it is."""

from pathlib import Path

import numpy as np
import pytest
from harness.checks import converted
from harness.net import Net
from onnx import TensorProto

import edgekit

LOWEST = float(np.finfo(np.float32).min)
FAULTS = {}


def fault(function):
    FAULTS[function.__name__] = function
    return function


def fixed(net, values, dtype=np.float32):
    return net.input(*np.shape(values), dtype=dtype, draw=lambda _: values)


def large_integers(net, *shape):
    return net.integers(*shape, low=-(2**29), high=2**29)


# Element types


@fault
def casts_to_bool(net):
    fractions, counts = fixed(net, [0.5, -0.25, 0.0, -0.0, 3.0]), fixed(net, [2, 0, -1], np.int64)
    return [net.Cast(fractions, to=TensorProto.BOOL), net.Not(net.Cast(counts, to=TensorProto.BOOL))]


@fault
def narrow_integers_wrap(net):
    x = net.integers(40, low=-(2**17), high=2**17, dtype=np.int32)
    narrow = [net.Cast(x, to=to) for to in (TensorProto.INT8, TensorProto.UINT8, TensorProto.INT16, TensorProto.UINT16)]
    return [*narrow, *(net.Cast(net.Add(value, value), to=TensorProto.FLOAT) for value in narrow)]


@fault
def integers_beyond_float32(net):
    x, y = large_integers(net, 4, 5), large_integers(net, 5)
    return [net.Max(x, y), net.Min(x, y), net.Abs(x), net.Mul(x, 3)]


@fault
def positions_among_negative_integers(net):
    x = net.integers(6, 7, low=-9, high=2, dtype=np.int32)
    return [net.ArgMax(x, axis=1), net.ArgMin(x, axis=0)]


# Elementwise


@fault
def rounding_ties(net):
    return net.Round(fixed(net, [-2.5, -1.5, -0.5, 0.49999997, 0.5, 1.5, 2.5, 2.6]))


@fault
def floor_of_an_exact_quotient(net):
    multiples = fixed(net, np.arange(100) * 41)
    return net.Floor(net.Div(multiples, 41.0))


@fault
def remainder_of_a_large_quotient(net):
    return net.Mod(net.Mul(net.input(64), 1e6), net.positive(64), fmod=1)


@fault
def softplus_of_large_values(net):
    return net.Softplus(fixed(net, [-200, 0, 50, 200]))


@fault
def where_with_a_smaller_second_choice(net):
    return net.Where(net.mask(6, 4), net.input(6, 4), net.input(4))


@fault
def comparisons_that_broadcast_both_sides(net):
    column, row = net.Neg(net.positive(7, 1)), net.Neg(net.positive(1, 9))
    return [net.Greater(column, row), net.GreaterOrEqual(np.linspace(-2, 0, 5).reshape(5, 1), row)]


@fault
def equal_zeros_and_unequal_nans(net):
    return net.Equal(fixed(net, [0.0, -0.0, np.nan, np.inf, 1]), fixed(net, [-0.0, 0.0, np.nan, np.inf, 2]))


@fault
def slopes_along_each_axis(net):
    x = net.input(1, 4, 4, 4)
    return [net.PRelu(x, net.weight(*shape)) for shape in ([4], [4, 1], [4, 1, 1])]


# Fusions that do not hold


@fault
def constant_with_the_size_of_a_bias(net):
    x = net.input(1, 3, 4, 4)
    flat = net.Reshape(net.conv(x, 3, 4), [16, 4])
    product = net.MatMul(net.input(3, 5), net.weight(5, 3))
    return [net.Add(net.conv(x, 3, 4), net.weight(4)), net.Add(flat, net.weight(4)), net.Add(product, net.weight(3, 1))]


@fault
def outputs_that_feed_an_activation(net):
    total, folded = net.Add(net.input(2, 6), net.input(2, 6)), net.Reshape(net.input(2, 6), [3, 4])
    return [total, net.Relu(total), folded, net.Exp(folded)]


def root_mean_square(net, x, axis):
    return net.Sqrt(net.Add(net.ReduceMean(net.Mul(x, x), [axis]), 0.1))


@fault
def norm_over_another_axis(net):
    x = net.input(2, 5, 5)
    return net.Mul(net.Div(x, root_mean_square(net, x, 1)), net.weight(5))


@fault
def norm_with_other_factors(net):
    x, y, z = (net.input(5, 5) for _ in range(3))
    scaled = net.Mul(net.Div(x, root_mean_square(net, x, 1)), 1.5)
    by_row = net.Mul(net.Div(y, root_mean_square(net, y, 1)), net.weight(5, 1))
    return [scaled, by_row, net.Mul(z, net.Div(2.0, root_mean_square(net, z, 1)))]


# Windows


@fault
def clipped_conv_of_a_volume(net):
    return net.Clip(net.Conv(net.input(1, 2, 4, 5, 6), net.weight(3, 2, 2, 3, 2)), 0.0, 6.0)


@fault
def conv_with_a_computed_bias(net):
    return net.Conv(net.input(1, 3, 5, 5), net.weight(4, 3, 3, 3), net.input(4))


@fault
def transposed_conv_cropped_beyond_its_window(net):
    return net.ConvTranspose(net.input(1, 2, 7, 8), net.weight(2, 1, 2, 4), group=2, pads=[1, 2, 3, 1])


@fault
def grouped_transposed_convs_that_share_weights(net):
    x, weight, bias = net.input(1, 16, 4, 4), net.weight(16, 4, 3, 3), net.weight(32)
    return [net.ConvTranspose(net.Sin(net.Add(x, float(shift))), weight, bias, group=8) for shift in range(6)]


@fault
def nearest_upsampling(net):
    settings = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return net.Resize(net.input(1, 3, 4, 5), "", np.float32([1, 1, 2, 41]), **settings)


@fault
def nearest_grid_sample_on_ties(net):
    between_pixels = np.stack(np.meshgrid([-0.5, 0, 0.5], [-0.5, 0, 0.5]), -1)[None]
    return net.GridSample(net.input(1, 2, 4, 4), fixed(net, between_pixels), mode="nearest")


# Movement, products and rankings


@fault
def backward_slice_of_padding(net):
    padded = net.Pad(net.input(5, 5, 3, 5), [2, 0, 2, 0, 1, 0, 0, 1])
    return [net.Reshape(net.Slice(padded, [5], [-99], [3], [-2]), [8, 5, 3, 5]), net.Slice("x", [0], [-99], [3], [-1])]


@fault
def padding_on_four_axes(net):
    x, amounts = net.input(3, 4, 3, 4), [1, 2, 1, 2, 2, 1, 1, 2]
    return [net.Pad(x, amounts, mode="reflect"), net.Pad(x, amounts, 1.5)]


@fault
def product_that_broadcasts_three_batch_axes(net):
    return net.MatMul(net.input(5, 1, 5, 2, 8), net.input(1, 5, 5, 8, 3))


@fault
def top_k_among_equals(net):
    x = net.Round(net.input(3, 40))
    return [result for k in (1, 17, 40) for result in net.TopK(x, [k], outputs=2)]


@fault
def gru_that_resets_before_its_product(net):
    weights = net.weight(1, 12, 3, scale=1), net.weight(1, 12, 4, scale=1), net.weight(1, 24)
    return net.GRU(net.input(5, 2, 3), *weights, "", net.input(1, 2, 4), hidden_size=4, outputs=2)


@pytest.mark.parametrize("name", FAULTS)
@pytest.mark.sampled
def test_fault_is_avoided(name):
    net = Net(opset=20)
    assert converted(net, FAULTS[name](net), "mnn").manifest.target == "mnn"


@pytest.mark.parametrize(("device", "accelerator"), [("host", "cpu"), ("android-gpu", "gpu")])
def test_exact_gelu_is_not_approximated(device, accelerator):
    net = Net(opset=20)
    x = fixed(net, [*np.linspace(-9, 9, 999), -1e4, -1e12])
    bundle = converted(net, net.Gelu(x), "mnn", device=device, tolerance=1e-7)  # the tanh form is off by 5e-4
    assert bundle.manifest.route.accelerator == accelerator


def test_manifest_gives_the_types_that_mnn_takes():
    net = Net()
    types = (np.int64, bool, np.int8, np.uint8, np.float32)
    manifest = converted(net, [net.Concat(net.integers(3, high=2, dtype=t), axis=0) for t in types], "mnn").manifest
    assert [port.runtime.dtype for port in manifest.inputs] == ["int32", "int32", "int32", "uint8", "float32"]
    assert [port.runtime.dtype for port in manifest.outputs] == ["int32", "int32", "int32", "int32", "float32"]


def test_operator_without_a_rewrite_passes_through():
    net = Net()
    pooled, where = net.MaxPool(net.input(1, 1, 4, 6), kernel_shape=[2, 2], strides=[2, 2], outputs=2)
    manifest = converted(net, [pooled, net.Add(where, 1)], "mnn").manifest
    assert manifest.oldest_runtime == manifest.accuracy.runtime


def test_indices_that_mnn_would_get_wrong_are_refused_by_name():
    net = Net()
    outputs = net.MaxPool(net.input(1, 1, 5, 5), kernel_shape=[3, 3], pads=[1, 1, 1, 1], outputs=2, name="pool")
    with pytest.raises(edgekit.RefusedError, match=r"`pool` \(MaxPool\): MNN gives no indices of maxima under padding"):
        converted(net, outputs, "mnn")


def test_operator_that_mnn_lacks_is_named():
    net = Net()
    with pytest.raises(edgekit.RefusedError, match="it lacks BitwiseAnd"):
        converted(net, net.BitwiseAnd(net.integers(4), net.integers(4)), "mnn")


def layers(net):
    """Wide enough that the converter puts weights in its scratch file, and with a loop that has weights of its own."""
    x = net.MatMul(net.Gather(net.weight(500, 300), net.integers(6, 1, high=500)), net.weight(300, 300, scale=0.05))
    return net.LSTM(x, net.weight(1, 512, 300, scale=0.05), net.weight(1, 512, 128, scale=0.05), hidden_size=128)


@pytest.mark.real_children
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.slow
def test_same_inputs_give_the_same_bytes_and_no_other_files(precision):
    net = Net()
    file = net.save(layers(net))
    users_own = Path(".__convert_external_data.bin")  # the name of the converter's scratch file
    users_own.write_text("kept")
    folders = [Path(name) for name in ("one", "another")]
    for folder in folders:
        edgekit.convert(file, device="host", target="mnn", precision=precision, output=folder)
    first, second = ((folder / "model.mnn").read_bytes() for folder in folders)
    assert first == second
    assert Path.cwd().name.encode() not in first
    assert set(Path().iterdir()) == {file, users_own, *folders}
    assert users_own.read_text() == "kept"
    assert {path.suffix for path in folders[0].rglob("*") if path.is_file()} == {".mnn", ".json", ".npz", ".html"}


def test_fp16_halves_the_file():
    sizes = []
    for precision in ("fp32", "fp16"):
        net = Net()
        bundle = converted(net, layers(net), "mnn", precision, tolerance=2e-3, output=precision)
        sizes.append((bundle.path / "model.mnn").stat().st_size)
    assert sizes[1] < 0.52 * sizes[0]


def test_fp16_keeps_what_it_cannot_hold():
    net = Net()
    x = net.input(1, 8, 6, 6)
    outputs = [
        net.Conv(x, net.weight(8, 8, 3, 3, scale=1e6)),
        net.Conv(net.Exp(net.Add(x, 20.0)), net.weight(8, 8, 3, 3, scale=1e-9)),
        net.Add(x, net.weight(1, 8, 6, 6, scale=1e7)),
        net.Where(net.mask(6, 6), x, LOWEST),
        net.Log(net.Add(net.Relu(x), 1e-12)),
    ]
    assert converted(net, outputs, "mnn", "fp16").manifest.precision == "fp16"


def test_fp16_weights_are_rounded_to_nearest():
    net = Net()
    table = net.rng.standard_normal((64, 8)).astype(np.float32)
    bundle = converted(net, net.Gather(table, fixed(net, np.arange(64), np.int64)), "mnn", "fp16", tolerance=1e-3)
    (rows,) = edgekit.run(bundle, net.sample()).values()
    np.testing.assert_array_equal(rows, table.astype(np.float16))
