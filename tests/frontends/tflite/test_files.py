"""Float files, from the command's flags to the bundle."""

import shlex
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from flatbuffers import flexbuffers
from harness import tflite
from harness.checks import assert_same, ops
from harness.tflite_cases import CASES, RELU
from harness.tflite_net import TfliteNet, litert_runs, options

import edgekit
from edgekit.errors import EdgekitError, InputError, RefusedError
from edgekit.frontends.base import load_normalised
from edgekit.frontends.opening import read_model
from edgekit.source import limits


def conv(net, x, before, after, size, name=None):
    table = options("Conv2D", strideH=1, strideW=1, fusedActivationFunction=RELU)
    out = net.tensor((-1, size, size, after), name=name)
    return net.op("CONV_2D", x, net.weight(after, 3, 3, before), net.weight(after), out=out, table=table)


def classifier(net):
    first = conv(net, net.op("MUL", net.input(-1, 6, 6, 3, name="image"), 0.5), 3, 8, 6, "first;fused/Relu")
    second = net.op("ADD", conv(net, first, 8, 8, 6), first, out=net.tensor((-1, 6, 6, 8), name="second"))
    joined = net.op("CONCATENATION", first, second, out=(-1, 6, 6, 16), table=options("Concatenation", axis=-1))
    scores = net.tensor((-1, 5), name="scores")
    return net.op("FULLY_CONNECTED", joined, net.weight(5, 576), None, out=scores, table=options("FullyConnected"))


def convert(file="model.tflite", target="ort", **more):
    return edgekit.convert(file, **{"device": "host", "target": target, "precision": "fp32", "output": "bundle"} | more)


def flags_in(hint):
    """The first flags that a hint quotes, as keywords."""
    words, found = shlex.split(hint.split("`")[1]), {}
    for flag, value in zip(words[::2], words[1::2], strict=True):
        found.setdefault(flag.removeprefix("--"), []).append(value)
    return found


def test_a_file_is_known_by_its_content_and_checked_against_litert():
    file = (net := TfliteNet()).save(classifier(net), "no-suffix")
    bundle, sample = convert(file, "ncnn"), net.sample()
    assert bundle.manifest.accuracy.reference.startswith("ai-edge-litert")
    assert_same(edgekit.run(bundle, sample), *litert_runs(file, [sample]))


def test_only_the_input_is_transposed():
    source = read_model((net := TfliteNet()).save(classifier(net)))
    graph = load_normalised(source, source.inputs((), (), None)).graph
    assert Counter(ops(graph)) == Counter(Transpose=1, Conv=2, Clip=2, Add=1, Concat=1, Reshape=1, Dense=1)


@pytest.mark.sampled
def test_written_as_tflite_again_it_has_no_transpose():
    (net := TfliteNet()).save(classifier(net))
    assert "TRANSPOSE" not in tflite.operators(convert(target="tflite"))


def test_placement_names_the_files_own_nodes():
    net = TfliteNet()
    net.save(CASES["suppression"](net))
    found = edgekit.check("model.tflite", device="android-npu", rules_only=True, precision="fp16")
    assert "(NON_MAX_SUPPRESSION_V5)" in str(found.routes[0].findings())


@pytest.mark.slow
def test_an_open_axis_takes_a_range():
    net = TfliteNet()
    file = net.save(conv(net, net.input(1, -6, -6, 3), 3, 4, -6))
    with pytest.raises(InputError, match="leaves sizes open"):
        convert()
    bundle, sample = convert(shape="1x4..9x5x3"), {"t0": net.rng.standard_normal((1, 7, 5, 3), np.float32)}
    assert_same(edgekit.run(bundle, sample), *litert_runs(file, [sample]))


def test_several_signatures_are_listed_and_one_is_chosen():
    net = TfliteNet()
    x = net.input(1, 4)
    net.sign("encode", {"sound": x}, {"code": net.op("NEG", x)})
    other = TfliteNet(net)
    x, y = other.input(2, 3), other.input(2, 3)
    other.sign("decode", {"b": y, "a": x}, {"difference": other.op("SUB", x, y)})
    with pytest.raises(InputError, match="several signatures: `encode`, `decode`") as caught:
        convert(net.save())
    assert read_model("model.tflite", signature=flags_in(caught.value.hint)["signature"][0]).output_names() == ["code"]
    a, b = other.sample().values()
    assert_same(edgekit.run(convert(signature="decode"), {"a": a, "b": b}), {"difference": a - b})
    with pytest.raises(InputError, match="no signature `decoder`"):
        edgekit.check("model.tflite", device="host", signature="decoder")


def test_only_tflite_has_signatures():
    with pytest.raises(InputError, match="`--signature` is for a TFLite file"):
        read_model("example:digits", signature="encode")


def test_a_cut_is_what_litert_computes_between_those_tensors():
    net = TfliteNet()
    scores = classifier(net)
    inner = [index for index, x in enumerate(net.graph.tensors) if x.name.startswith(("first", "second"))]
    (run,) = litert_runs(net.save(inner, "shown.tflite"), [net.sample()])
    bundle = convert(net.save(scores), inputs="first;fused/Relu", outputs="second")
    assert bundle.manifest.source.cut
    assert_same(edgekit.run(bundle, {"first": run["first;fused/Relu"]}), {"second": run["second"]})


def test_unknown_operators_are_all_named_and_the_hint_cuts_them_off():
    net = TfliteNet()
    x = classifier(net)
    net.save(net.op("MATRIX_DIAG", net.op("FlexErf", net.op("Decode", x, custom=b"\0"), custom=b"\0")))
    with pytest.raises(RefusedError) as caught:
        convert()
    for words in ("`Decode` is a custom operator", "`FlexErf` is an operator of TensorFlow", "TFLite's MATRIX_DIAG"):
        assert words in caught.value.message
    assert [port.name for port in convert(**flags_in(caught.value.hint)).manifest.outputs] == ["scores"]


def test_an_unknown_operator_with_only_a_side_effect_is_refused_too():
    net = TfliteNet()
    x = classifier(net)
    net.op("FlexAssert", x, out=[], custom=b"\0")
    with pytest.raises(RefusedError, match="FlexAssert") as caught:
        edgekit.check(net.save(x), device="host")
    assert "--outputs" not in caught.value.hint


def test_a_state_inside_a_subgraph_is_refused():
    net = TfliteNet()
    inner = net.subgraph(lambda body: [CASES["lstm"](body)])
    table = options("If", thenSubgraphIndex=inner, elseSubgraphIndex=inner)
    net.save(net.op("IF", net.input(1, dtype="bool"), net.input(2, 3, 5), out=(2, 3, 4), table=table))
    with pytest.raises(RefusedError, match="keeps a state inside a subgraph"):
        edgekit.check("model.tflite", device="host", target="ncnn")


@pytest.mark.slow
def test_the_note_on_variables_gives_a_model_that_starts_afresh():
    file = (net := TfliteNet()).save(CASES["lstm"](net))
    (note,) = (note for note in edgekit.check(file, device="host", target="ort").notes if "variables" in note)
    bundle, sample = convert(**flags_in(note)), net.sample()
    (expected,) = litert_runs(file, [sample])
    assert not bundle.manifest.states
    assert_same({name: edgekit.run(bundle, sample)[name] for name in expected}, expected)


@pytest.mark.parametrize("each_class", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_detections_are_those_of_litert(each_class):
    net = TfliteNet()
    anchors = np.column_stack([net.rng.uniform(0, 1, (30, 2)), net.rng.uniform(0.3, 0.6, (30, 2))]).astype(np.float32)
    settings = {"max_detections": 12, "max_classes_per_detection": 1, "detections_per_class": 5, "num_classes": 3}
    settings |= {"nms_score_threshold": 1.2, "nms_iou_threshold": 0.2, "use_regular_nms": each_class}
    settings |= {"y_scale": 10.0, "x_scale": 8.0, "h_scale": 5.0, "w_scale": 4.0}
    results = [net.tensor(name=name) for name in ("boxes", "classes", "scores", "count")]
    given = net.input(1, 30, 4), net.input(1, 30, 4), net.const(anchors)
    file = net.save(net.op("TFLite_Detection_PostProcess", *given, out=results, custom=flexbuffers.Dumps(settings)))
    bundle, sample = convert(), net.sample()
    (expected,), got = litert_runs(file, [sample]), edgekit.run(bundle, sample)
    count = got.pop("num_detections").item()
    assert 1 < count < 12
    for name in ("boxes", "classes", "scores"):
        expected[name][:, count:] = 0  # LiteRT leaves them as they were
    assert_same(got, expected)
    assert bundle.manifest.accuracy.outputs[0].detections == 1


@pytest.mark.slow
def test_an_overlap_that_equals_the_threshold_suppresses():
    net = TfliteNet()
    given, results = (net.input(3, 4), net.input(3)), [net.tensor(shape, "int32") for shape in ((3,), ())]
    file = net.save(net.op("NON_MAX_SUPPRESSION_V4", *given, 3, 0.5, 0.1, out=results))
    sample = {"t0": np.float32([[0, 0, 4, 4], [0, 0, 4, 2], [9, 9, 11, 11]]), "t1": np.float32([0.9, 0.8, 0.7])}
    assert_same(edgekit.run(convert(), sample), *litert_runs(file, [sample]))


@pytest.mark.parametrize("length", [8, 100, -100])
def test_a_truncated_file_is_called_damaged(length):
    file = Path((net := TfliteNet()).save(classifier(net)))
    file.write_bytes(file.read_bytes()[:length])
    with pytest.raises(InputError, match="cut short or damaged"):
        edgekit.check(file, device="host")


@pytest.mark.slow
def test_stray_bytes_give_a_model_or_one_of_edgekits_errors():
    file = Path((net := TfliteNet()).save(CASES["movement"](net)))
    content, failures = np.frombuffer(file.read_bytes(), np.uint8), 0
    for _ in range(40):
        damaged = content.copy()
        damaged[net.rng.integers(8, len(content), 2)] = net.rng.integers(0, 256, 2)
        file.write_bytes(damaged.tobytes())
        try:
            source = read_model(file)
            load_normalised(source, source.inputs((), (), None))
        except EdgekitError:
            failures += 1
    assert 0 < failures < 40


def test_a_subgraph_that_calls_itself_is_damage():
    net = TfliteNet()
    flag = net.input(1, dtype="bool")
    with pytest.raises(InputError, match="damaged"):
        read_model(net.save(net.op("IF", flag, flag, table=options("If"))))


def test_the_limits_apply():
    net = TfliteNet()
    huge = net.const(np.zeros(4, np.float32), (2**20, 2**20))
    with pytest.raises(InputError, match="limit"):
        read_model(net.save(net.op("ADD", net.input(1), huge)))
    with Path("model.tflite").open("r+b") as sparse:
        sparse.truncate(limits.MAX_MODEL_BYTES + 1)
    with pytest.raises(InputError, match="the limit is 2,000 MB"):
        read_model("model.tflite")
