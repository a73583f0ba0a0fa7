"""Files as exporters really leave them."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from harness.checks import assert_same, converted, original_outputs
from harness.net import Net
from onnx import TensorProto, helper

import edgekit


def unsorted(model):
    nodes = list(model.graph.node)[::-1]
    model.graph.ClearField("node")
    model.graph.node.extend(nodes)


def stale_shapes(model):
    model.graph.value_info.append(helper.make_tensor_value_info(model.graph.node[0].output[0], TensorProto.FLOAT, [9]))
    output = model.graph.output[0]
    output.CopyFrom(helper.make_tensor_value_info(output.name, TensorProto.FLOAT, [1, 1000]))


def stale_output_type(model):
    model.graph.output[0].type.tensor_type.elem_type = TensorProto.FLOAT16


def repeated_node_names(model):
    for node in model.graph.node:
        node.name = "same"


def weights_listed_as_inputs(model):
    model.graph.input.extend(
        helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in model.graph.initializer
    )


def newest_opset(model):
    model.opset_import[0].version, model.ir_version = onnx.defs.onnx_opset_version(), onnx.IR_VERSION


def dead_custom_node(model):
    model.graph.node.append(helper.make_node("Debug", ["x"], ["nowhere"], domain="vendor"))
    model.opset_import.append(helper.make_opsetid("vendor", 1))


def activation_in_a_function(model):
    body = helper.make_node("LeakyRelu", ["in"], ["out"])
    body.attribute.append(helper.make_attribute_ref("alpha", onnx.AttributeProto.FLOAT))
    model.functions.append(helper.make_function("own", "Act", ["in"], ["out"], [body], model.opset_import, ["alpha"]))
    model.opset_import.append(helper.make_opsetid("own", 1))
    model.graph.node[1].op_type, model.graph.node[1].domain = "Act", "own"


@pytest.fixture
def net():
    net = Net()
    net.result = net.conv(net.LeakyRelu(net.conv(net.input(1, 8, 5, 6), 8, 8), alpha=0.3), 8, 2)
    return net


def assert_converts_like_the_clean_one(net, file):
    sample = net.sample()
    got = edgekit.run(edgekit.convert(file, device="host"), sample)
    assert_same(got, original_outputs(net.save(net.result, "clean.onnx"), sample))


@pytest.mark.parametrize(
    "disturb",
    [
        unsorted,
        stale_shapes,
        stale_output_type,
        repeated_node_names,
        weights_listed_as_inputs,
        newest_opset,
        dead_custom_node,
        activation_in_a_function,
    ],
)
def test_untidy_model_gives_the_same_result(net, disturb):
    model = net.model(net.result)
    disturb(model)
    onnx.save(model, "model.onnx")
    before = Path("model.onnx").read_bytes()
    assert_converts_like_the_clean_one(net, "model.onnx")
    assert Path("model.onnx").read_bytes() == before


def test_external_data_in_a_folder_with_an_odd_name(net):
    Path("mön modèle").mkdir()
    onnx.save(net.model(net.result), "mön modèle/m.onnx", save_as_external_data=True, location="weights.bin")
    assert_converts_like_the_clean_one(net, "mön modèle/m.onnx")


def test_external_data_linked_into_a_download_cache(net):
    for folder in ("blobs", "snapshot"):
        Path(folder).mkdir()
    onnx.save(net.model(net.result), "blobs/m.onnx", save_as_external_data=True, location="weights.bin")
    for name, blob in {"m.onnx": "1a", "weights.bin": "2b"}.items():
        Path("snapshot", name).symlink_to(Path("..", Path("blobs", name).rename(f"blobs/{blob}")))
    assert_converts_like_the_clean_one(net, "snapshot/m.onnx")


def test_the_manifest_says_what_ran_the_original(net):
    assert converted(net, net.result).manifest.accuracy.reference.startswith("onnxruntime")
    newer = Net(opset=29)
    x = newer.input(3, 2, 4)
    file = newer.save(newer.Gemm(x, np.eye(4)))  # batched, which only this opset allows
    bundle, sample = edgekit.convert(file, device="host"), newer.sample()
    assert bundle.manifest.accuracy.reference.endswith("reference evaluator")
    np.testing.assert_allclose(*edgekit.run(bundle, sample).values(), sample["x"])
