from harness.checks import converted
from harness.net import Net


def convolution(net):
    return net.Softmax(net.Relu(net.conv(net.input(1, 16, 8, 8), 16, 32)))


def test_the_bundle_lists_its_operators_and_holds_none_tuned_to_this_cpu():
    net = Net()
    bundle = converted(net, convolution(net), "ort")
    content, listed = (bundle.path / "model.ort").read_bytes(), (bundle.path / "required_operators.config").read_text()
    assert content[4:8] == b"ORTM"
    assert b"Reorder" not in content  # the way into and out of the blocked x86 layout
    assert "com.microsoft;1;FusedConv" in listed
    assert "ai.onnx;13;Softmax" in listed


def test_a_route_whose_accelerator_compiles_onnx_gets_one_onnx_file():
    net = Net()
    bundle = converted(net, convolution(net), "ort", "fp16", device="android-npu", tolerance=1e-2)
    assert bundle.manifest.files == ("model.onnx",)
    assert (bundle.path / "model.onnx").stat().st_size < 0.6 * 4 * 32 * 16 * 9
