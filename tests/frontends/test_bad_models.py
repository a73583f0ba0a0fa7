import pickle
import zipfile
from pathlib import Path

import onnx
import pytest
from harness.net import Net

import edgekit
from edgekit.source import limits


def failure(file="model.onnx", kind=edgekit.InputError, **options):
    with pytest.raises(kind) as raised:
        edgekit.convert(file, device="host", **options)
    assert raised.value.hint
    assert not Path("out").exists()
    return str(raised.value)


def one_layer():
    net = Net()
    return net.model(net.conv(net.input(1, 8, 4, 4), 8, 8))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (one_layer().SerializeToString()[:-900], "cut short"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n", "git lfs pull"),
        (pickle.dumps({"weight": [1]}), "a pickle"),
        (b"<!DOCTYPE html><html>", "web page"),
        (b"\x1c\0\0\0TFL3", "TFLite"),
        (b"some notes\n", "not an ONNX model"),
    ],
)
def test_a_file_that_is_not_a_model_is_named_for_what_it_is(content, cause):
    Path("model.onnx").write_bytes(content)
    assert cause in failure()


def test_zipped_checkpoint_missing_file_folder_and_unknown_example():
    with zipfile.ZipFile("model.pt", "w") as archive:
        archive.writestr("model/data.pkl", "")
    assert "torch.onnx.export" in failure("model.pt")
    assert "No such file" in failure("~$absent.onnx")
    assert "is a folder" in failure(".")
    assert "did you mean `digits`" in failure("example:digit")
    assert "hf://owner/repo/file.onnx" in failure("hf://owner")


def test_missing_and_short_external_data():
    onnx.save(one_layer(), "model.onnx", save_as_external_data=True, location="weights.bin")
    Path("weights.bin").write_bytes(b"short")
    assert "`weights.bin` is cut short" in failure()
    Path("weights.bin").unlink()
    assert "`weights.bin`, which is missing" in failure()


@pytest.mark.parametrize("location", ["../weights.bin", "{home}/weights.bin", "link.bin"])
def test_external_data_outside_the_folder_is_not_read(location, tmp_path):
    onnx.save(one_layer(), "model.onnx", save_as_external_data=True, location="weights.bin")
    model = onnx.load("model.onnx", load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location.format(home=tmp_path)
    Path("inner").mkdir()
    Path("inner/link.bin").symlink_to("../weights.bin")
    Path("inner/model.onnx").write_bytes(model.SerializeToString())
    assert "outside its folder" in failure("inner/model.onnx")


def test_a_file_past_the_size_limit_is_refused_unread():
    with Path("model.onnx").open("wb") as sparse:
        sparse.truncate(limits.MAX_MODEL_BYTES + 1)
    assert "the limit is 2,000 MB" in failure()


def test_too_many_nodes():
    model = one_layer()
    model.graph.node.extend([onnx.NodeProto(op_type="Relu")] * limits.MAX_NODES)
    Path("model.onnx").write_bytes(model.SerializeToString())
    assert "200,001 nodes" in failure()


def test_tensors_past_the_limit_are_refused_before_they_exist():
    net = Net()
    x = net.input(1, 3, declared=["batch", 3])
    assert "limit for one tensor" in failure(net.save(net.Relu(x)), shape="10000000000x3")
    assert "`fill` (ConstantOfShape)" in failure(
        net.save(net.Add(x, net.ConstantOfShape([10**6] * 2 + [1], name="fill")))
    )
    model = one_layer()
    model.graph.initializer[0].dims[0] = 10**12
    onnx.save(model, "model.onnx")
    assert "the limit is 2,000 MB" in failure()


def test_broken_graphs():
    model = one_layer()
    model.graph.node[0].input[0] = "ghost"
    onnx.save(model, "model.onnx")
    assert "`ghost`, which nothing produces" in failure()
    model.graph.node[0].input[0] = model.graph.node[0].output[0]
    onnx.save(model, "model.onnx")
    assert "cycle" in failure()


@pytest.mark.parametrize("opset", [6, onnx.defs.onnx_opset_version() + 1])
def test_opset_out_of_range(opset):
    net = Net()
    model = net.model(net.Add(net.input(2), 1.0))
    model.opset_import[0].version = opset
    onnx.save(model, "model.onnx")
    assert f"opset {opset}" in failure()


def test_a_shape_that_the_layers_cannot_take_names_the_layer():
    net = Net()
    file = net.save(net.MatMul(net.input(1, 4, declared=[1, "width"]), net.weight(4, 2), name="head"))
    assert "`head` (MatMul) cannot take float32 1x5" in failure(file, shape="1x5")


def test_an_unknown_attribute_or_value_is_refused_and_not_ignored():
    net = Net()
    x = net.input(1, 4, 2, 2)
    file = net.save(
        [
            net.Gelu(x, flavour=2, domain="com.microsoft"),
            net.FusedConv(x, net.weight(1, 4, 1, 1), activation="Odd", domain="com.microsoft"),
        ]
    )
    message = failure(file, edgekit.RefusedError)
    assert "`flavour`" in message
    assert "'Odd'" in message
