"""The graph after each pass, as text and as ONNX."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from harness.checks import assert_same, normalised, original_outputs
from harness.net import Net

import edgekit
from edgekit.converters.base import Candidate, lower
from edgekit.graph.builder import Builder
from edgekit.graph.dump import dump, dump_scope, dumping
from edgekit.graph.ir import FLOAT, Graph, Origin, Value
from edgekit.graph.quant_params import QuantParams


def quantized_graph(name="x"):
    b, x = Builder(), Value(FLOAT, (3,))
    b.origins = (Origin(name, "Relu"),)
    return Graph({name: x}, {"y": b.op("Quantize", x, qparams=QuantParams(0.5))})


def test_each_pass_is_written_in_order_and_computes_what_the_original_does():
    net = Net()
    pooled = net.MaxPool(net.Relu(net.conv(net.input(1, 8, 6, 6), 8, 16)), kernel_shape=[2, 2])
    outputs = [pooled, net.ArgMax(pooled, axis=1)]
    with dumping("dump"):
        graph = normalised(net, outputs)
        with dump_scope("tflite fp32"):
            lower(graph, Candidate("tflite"))
    files = sorted(Path("dump").glob("*.onnx"))
    names = [file.stem for file in files]
    assert names[:4] == ["0001-import", "0002-canonicalise", "0003-recognise", "0004-fold"]
    assert {f"tflite-fp32-{name}" for name in ("tune", "legalise", "channels-last")} <= {name[5:] for name in names}
    assert "channels_last=True" in files[-1].with_suffix(".txt").read_text()
    for file in files:
        onnx.checker.check_model(file, full_check=True)
    sample = net.sample()
    expected, got = original_outputs(net.save(outputs), sample), original_outputs(files[-1], sample)
    assert_same({name: array.astype(expected[name].dtype) for name, array in got.items()}, expected)
    (weights,) = (node.inputs[1].data for node in graph.nodes if node.op == "Conv")
    assert Path("dump/weights.bin").read_bytes() == weights.tobytes()  # once, for all the passes


def test_a_quantized_graph_runs_and_names_stay_text():
    name = "../a\nb"
    with dumping("dump"), dump_scope("../../up"):
        dump("quantize", quantized_graph(name))
    assert sorted(map(str, Path().rglob("0*"))) == ["dump/0001-up-quantize.onnx", "dump/0001-up-quantize.txt"]
    _, fed, node, _ = Path("dump/0001-up-quantize.txt").read_text().splitlines()
    assert repr(name) in fed and "Quantize(%0, qparams=QuantParams(scale=0.5" in node and f"{name!r} (Relu)" in node
    got = original_outputs("dump/0001-up-quantize.onnx", {name: np.float32([0.2, 0.8, 100])})
    assert got["y"].tolist() == [0, 1, 63.5]


def test_an_earlier_dump_is_replaced_and_nothing_is_written_afterwards():
    for name in ("first", "second"):
        with dumping("dump"):
            dump(name, quantized_graph())
    dump("third", quantized_graph())
    assert sorted(file.name for file in Path("dump").glob("0*")) == ["0001-second.onnx", "0001-second.txt"]


@pytest.mark.parametrize("name", ["notes.txt", "0001-first-copy.onnx"])
def test_a_folder_with_a_users_file_is_left_alone(name):
    with dumping("dump"):
        dump("first", quantized_graph())
    Path("dump", name).write_text("mine")
    before = {file: file.read_bytes() for file in Path("dump").iterdir()}
    with pytest.raises(edgekit.InputError, match=f"holds `{name}`"), dumping("dump"):
        pass
    assert {file: file.read_bytes() for file in Path("dump").iterdir()} == before


def test_a_dumped_model_that_is_being_converted_is_not_replaced():
    with dumping("dump"):
        dump("first", quantized_graph())
    model = Path("dump/0001-first.onnx")
    with pytest.raises(edgekit.InputError, match="would hold"), dumping("dump", apart_from=[model]):
        pass
    assert model.exists()
