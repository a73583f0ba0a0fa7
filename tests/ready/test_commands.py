"""`inspect`, `run`, `bench`, `lab` and `package` on files that came with no manifest."""

import json
import shlex
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import flatbuffers
import numpy as np
import onnx
import pytest
from ai_edge_litert import schema_py_generated as schema
from click.testing import CliRunner
from harness.bundles import QUICK
from harness.hints import hinted_options
from harness.lab import QUICK as QUICK_PLAN
from harness.lab import lab_command, write_plan
from harness.net import Net
from language.tiny import NEEDS_LLAMA_CPP, checkpoint
from PIL import Image

import edgekit
from edgekit import lab
from edgekit.benching.command import model_under_test
from edgekit.benching.measuring import WrongAnswerError
from edgekit.bundle.metadata import ModelMetadata, TensorMetadata
from edgekit.bundle.tflite_metadata import write_with_metadata
from edgekit.cli import main
from edgekit.isolation import isolated
from edgekit.ready import ReadyOptions, open_model
from edgekit.runners.devices.properties import describe_device
from edgekit.runners.transports import connect
from edgekit.runtime.backends.base import Engine
from edgekit.source import limits

TARGETS = ("tflite", "ncnn", "mnn", "ort", "openvino", "coreml")
OPS, TYPES = schema.BuiltinOperator, schema.TensorType
X = np.linspace(-1, 1, 120, dtype=np.float32).reshape(1, 3, 5, 8)
_FOLDER = TemporaryDirectory(prefix="edgekit-test-ready-")


@cache
def converted(target, precision="fp32"):
    net, folder = Net(), Path(_FOLDER.name, target + precision)
    folder.mkdir()
    model = net.save(net.conv(net.Relu(net.conv(net.input(*X.shape), 3, 16)), 16, 16), folder / "net.onnx")
    options = {"samples": [net.sample() for _ in range(8)], "min_sqnr": 5, "rules_only": True}
    return edgekit.convert(model, device="host", target=target, precision=precision, output=folder / "out", **options)


def files_of(bundle, folder="theirs"):
    """The model's own files, with no manifest."""
    Path(folder).mkdir()
    for file in (bundle.path / name for name in bundle.manifest.files):
        (shutil.copytree if file.is_dir() else shutil.copy)(file, Path(folder, file.name))
    return Path(folder, bundle.manifest.files[0])


def snapshot(folder):
    return {path: (path.stat().st_mtime_ns, path.stat().st_ctime_ns) for path in (folder, *folder.rglob("*"))}


def tensor(name, shape, kind=TYPES.FLOAT32, scale=None, zero=0, data=None, **more):
    qparams = scale and schema.QuantizationParametersT(scale=[scale], zeroPoint=[zero])
    return schema.TensorT(shape=shape, type=kind, name=name, quantization=qparams, **more), data


def tflite(*graphs, file="model.tflite", metadata=None):
    """Each graph is its signature's key, and one operator with its options and tensors. The last is the output."""
    model = schema.ModelT(version=3, buffers=[schema.BufferT()], subgraphs=[], operatorCodes=[], signatureDefs=[])
    for index, (key, op, options, *tensors) in enumerate(graphs):
        for own, data in (each for each in tensors if each[1] is not None):
            own.buffer = len(model.buffers)
            model.buffers.append(schema.BufferT(data=np.frombuffer(np.float32(data).tobytes(), np.uint8)))
        last, kind = len(tensors) - 1, getattr(schema.BuiltinOptions, type(options).__name__[:-1], 0)
        operator = schema.OperatorT(index, list(range(last)), [last], kind, options)
        model.operatorCodes.append(schema.OperatorCodeT(deprecatedBuiltinCode=op, builtinCode=op))
        model.subgraphs.append(schema.SubGraphT([each for each, _ in tensors], [0], [last], [operator]))
        edges = [schema.TensorMapT("x", 0)], [schema.TensorMapT("y", last)]
        model.signatureDefs += [schema.SignatureDefT(*edges, key, index)] if key else []
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    Path(file).write_bytes(builder.Output())
    if metadata:
        write_with_metadata(bytes(builder.Output()), metadata, Path(file))
    return file


def unary(op, key=None, shape=(1, 4), **more):
    return key, op, None, tensor(f"{key}_in", shape, **more), tensor(f"{key}_out", shape, **more)


def running_sum():
    weights = tensor("w", [2, 2], data=np.eye(2)), tensor("r", [2, 2], data=np.eye(2)), tensor("b", [2], data=[0, 0])
    state = tensor("state", [1, 2], isVariable=True)
    return tflite((None, OPS.RNN, schema.RNNOptionsT(), tensor("x", [1, 2]), *weights, state, tensor("y", [1, 2])))


@pytest.mark.parametrize("target", ["tflite", *(pytest.param(x, marks=pytest.mark.slow) for x in TARGETS[1:])])
def test_a_file_gives_what_its_bundle_gives_and_its_read_only_folder_stays_as_it_was(target):
    file = files_of(bundle := converted(target))
    for path in (file.parent, *file.parent.rglob("*")):
        path.chmod(0o555)
    before, summary = snapshot(file.parent), edgekit.inspect(file)
    (expected,) = edgekit.run(bundle, {"x": X}).values()
    (got,) = edgekit.run(file, {summary.inputs[0].name: X}).values()
    np.testing.assert_array_equal(got.reshape(expected.shape), expected)
    assert (summary.target, summary.precision, np.prod(summary.outputs[0].shape)) == (target, "fp32", expected.size)
    assert (summary.macs is not None) == (target == "tflite")
    if target != "coreml":
        found = edgekit.bench(file, **QUICK)
        assert found.golden.sqnr_db > 100 and "on the CPU of" in found.golden_reference
        assert "accuracy is unknown" in found.notes[0] and "right" not in dict(found.findings())["golden"]
    assert edgekit.check(file, against=bundle.path.parent / "net.onnx").failure is None
    assert snapshot(file.parent) == before


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "precision"), [*((target, "int8") for target in TARGETS), ("mnn", "w8"), ("ncnn", "fp16")]
)
def test_the_precision_is_read_from_the_file(target, precision):
    assert edgekit.inspect(files_of(converted(target, precision))).precision == precision


@pytest.mark.parametrize("target", ["tflite", *(pytest.param(x, marks=pytest.mark.slow) for x in TARGETS[1:])])
def test_a_file_that_is_cut_short_or_is_something_else_gets_an_error_that_names_it(target):
    file = files_of(converted(target))
    parts = [path for path in file.parent.rglob("*") if path.is_file() and path.name != "Manifest.json"]
    for part in parts:
        whole = part.read_bytes()
        for content in (whole[: len(whole) // 2], b"", *[b"<html>" * 50] * (part.suffix != ".bin")):
            part.write_bytes(content)
            with pytest.raises(edgekit.InputError, match=file.name):
                edgekit.bench(file, **QUICK)
        part.write_bytes(whole)


def test_the_limits_apply(monkeypatch):
    file = tflite(unary(OPS.ABS, shape=(1, 1), shapeSignature=(1, -1)))
    with pytest.raises(edgekit.InputError, match="the limit for one tensor"):
        edgekit.bench(file, shape="1x900000000")
    for limit, words in (("MAX_NODES", "1 nodes"), ("MAX_MODEL_BYTES", "with its weights")):
        monkeypatch.setattr(limits, limit, 0)
        with pytest.raises(edgekit.InputError, match=words):
            edgekit.inspect(file)


def test_a_quantized_input_takes_floats_or_its_stored_integers():
    file = tflite(unary(OPS.RELU, "main", kind=TYPES.INT8, scale=0.5, zero=10))
    for given in (np.float32([[-1, 0, 1, 20]]), np.int8([[8, 10, 12, 50]])):
        assert edgekit.run(file, {"x": given})["y"].tolist() == [[0, 0, 1, 20]]
    with pytest.raises(edgekit.InputError, match="integers beyond"):
        edgekit.run(file, {"x": np.uint8([[0, 0, 0, 255]])})


def test_tensors_need_no_names():
    file = tflite((None, OPS.NEG, None, tensor("", [1, 2]), tensor("", [1, 2])))
    assert edgekit.run(file, {"": np.float32([[1, 2]])})[""].tolist() == [[-1, -2]]


@pytest.mark.slow
@pytest.mark.real_children
@pytest.mark.parametrize("harness", ["native", "python"])
def test_a_file_with_no_signature_runs_on_the_gpu(vulkan, harness):
    found = edgekit.bench(tflite(unary(OPS.TANH, shape=(1, 4, 4, 4))), accelerator="gpu", harness=harness, **QUICK)
    assert (found.accelerator, found.accelerated_share) == ("gpu", 1) and found.golden.sqnr_db > 60


@pytest.mark.slow
def test_of_several_signatures_one_must_be_named():
    file, x = tflite(unary(OPS.ABS, "first"), unary(OPS.NEG, "second")), np.float32([[1, -2, 3, -4]])
    with pytest.raises(edgekit.InputError, match="2 signatures") as raised:
        edgekit.run(file, {"x": x})
    assert "`first`, `second`" in raised.value.hint
    np.testing.assert_array_equal(edgekit.run(file, {"x": x}, signature="second")["y"], -x)
    np.testing.assert_array_equal(edgekit.run(file, {"x": x}, signature="second", on="local")["y"], -x)


@pytest.mark.slow
def test_an_open_axis_is_set_by_the_shape_or_by_the_input():
    file = tflite(unary(OPS.ABS, "main", shape=(1, 1), shapeSignature=(-1, -1)))
    content = Path(file).read_bytes()
    with pytest.raises(edgekit.InputError, match="leaves sizes open") as raised:
        edgekit.bench(file, **QUICK)
    found = edgekit.bench(file, shape=hinted_options(raised.value)["shape"].replace("SIZE", "300"), **QUICK)
    assert (found.shapes, found.harness) == ({"x": (1, 300)}, "native") and found.golden.sqnr_db > 100
    assert edgekit.run(file, {"x": -np.ones((1, 7), np.float32)})["y"].tolist() == [[1] * 7]
    assert edgekit.inspect(file).inputs[0].shape == (None, None) and Path(file).read_bytes() == content


@pytest.mark.slow
def test_a_state_inside_the_runtime_carries_on_in_a_run_and_fails_no_golden_check():
    file = running_sum()
    assert edgekit.run(file, {"x": np.ones((3, 1, 2), np.float32)})["y"][:, 0, 0].tolist() == [1, 2, 3]
    found = edgekit.bench(file, **QUICK)
    assert found.harness == "python" and any("only its first call" in note for note in found.notes)
    with pytest.raises(edgekit.RefusedError, match="no variable tensors"):
        edgekit.package(file, kind="c")
    with pytest.raises(edgekit.RefusedError, match="keeps a state") as raised:
        edgekit.package(file, kind="python")
    assert "`--no-golden`" in raised.value.hint and edgekit.package(file, kind="python", golden=False).path.is_dir()
    net = Net()
    audit = edgekit.check(file, against=net.save(net.Identity(net.input(1, 2))))
    assert audit.failure is None and any("reset for each input" in note for note in audit.notes)


def test_a_photo_is_prepared_as_the_metadata_says():
    stated = ModelMetadata("m", (TensorMetadata("x", content="rgb", mean=(100,), std=(50,)),), (TensorMetadata("y"),))
    Image.new("RGB", (9, 9), (0, 100, 200)).save("photo.png")
    graph = unary(OPS.NEG, "main", shape=(1, 4, 4, 3))
    assert edgekit.run(tflite(graph, metadata=stated), "photo.png")["y"][0, 0, 0].tolist() == [2, 0, -2]
    with pytest.raises(edgekit.InputError, match="does not say how images are prepared"):
        edgekit.run(tflite(graph), "photo.png")


@pytest.mark.slow
def test_ncnn_takes_its_shape_from_the_flag_with_the_batch_kept_apart():
    file = files_of(bundle := converted("ncnn"))
    lines = [" ".join(x.split()[:5]) if x.startswith("Input") else x for x in file.read_text().splitlines()]
    file.write_text("\n".join(lines))
    (name,), (expected,) = [each.name for each in edgekit.inspect(file).inputs], edgekit.run(bundle, {"x": X}).values()
    np.testing.assert_array_equal(*edgekit.run(file, {name: X}).values(), expected[0])
    with pytest.raises(edgekit.InputError, match="leaves sizes open"):
        edgekit.bench(file)
    with pytest.raises(edgekit.InputError, match="3 axes and a batch of one"):
        edgekit.bench(file, shape="2x3x5x8")
    net = Net()
    wide = net.save(net.conv(net.Relu(net.conv(net.input(2, 3, 5, 8), 3, 16)), 16, 16))
    assert edgekit.check(file, against=wide).failure is None


def write_mnn(file, layout):
    from MNN import expr

    (x := expr.placeholder([1, 3, 5, 8], getattr(expr, layout))).name = "x"
    (y := expr.reduce_sum(expr.convert(x, expr.NCHW), [1])).name = "y"
    expr.save([y], file)


@pytest.mark.slow
@pytest.mark.parametrize(("layout", "channels"), [("NC4HW4", 1), ("NHWC", 3)])
def test_mnn_is_given_the_layout_that_the_file_declares(layout, channels):
    isolated(write_mnn, "model.mnn", layout)
    stack = np.stack([X, X**2])
    for device in ({}, {"on": "local", "harness": "native"}):
        got = edgekit.run("model.mnn", {"x": stack}, **device)["y"]
        np.testing.assert_allclose(got, stack.sum(1 + channels), atol=1e-5)


@pytest.mark.slow
def test_onnx_with_external_data_and_token_ids_runs_in_the_native_harness():
    net = Net()
    model = net.model(net.Gather(net.weight(50, 16), net.integers(1, 6, high=50, name="ids")))
    onnx.save(model, "model.onnx", save_as_external_data=True, location="weights")
    assert edgekit.bench("model.onnx", harness="native", **QUICK).golden.sqnr_db > 100
    assert "one of your samples" in " ".join(edgekit.bench("model.onnx", samples=[net.sample()], **QUICK).notes)
    with pytest.raises(edgekit.InputError, match="does not run"):
        edgekit.run("model.onnx", {"ids": np.full((1, 6), 50)})


def test_a_device_that_differs_from_this_cpu_fails_and_fp16_is_allowed_its_rounding():
    bundle = open_model(tflite(unary(OPS.TANH, shape=(1, 64))), ReadyOptions())
    with connect("local") as transport:
        device = describe_device(transport)
    on_cpu, on_npu = (model_under_test(bundle, device, name) for name in ("cpu", "qualcomm-htp"))
    (exact,) = on_cpu.golden.outputs.values()
    assert on_cpu.engine == Engine() and on_npu.engine.half and bundle.manifest.accuracy is None
    on_npu.check_golden([[exact * 1.004]], "phone")
    for tested, factor in ((on_cpu, 1.004), (on_npu, 1.2)):
        with pytest.raises(WrongAnswerError, match=r"gives other outputs .* than in ai-edge-litert"):
            tested.check_golden([[exact * factor]], "phone")


@pytest.mark.slow
def test_an_sdk_of_a_file_says_what_it_was_held_to_and_gives_its_outputs():
    file = tflite(unary(OPS.RELU, "main", kind=TYPES.INT8, scale=0.5), file="gate.tflite")
    sdk = edgekit.package(file, kind="python")
    assert "`gate.tflite` has no original" in (sdk.path / "README.md").read_text()
    shutil.unpack_archive(next(sdk.path.glob("*.whl")), "site", "zip")
    program = "import gate_sdk; print(gate_sdk.Gate().run([[-1., 0., 1., 2.]]).tolist())"
    assert subprocess.check_output([sys.executable, "-c", program], cwd="site", text=True) == "[[0.0, 0.0, 1.0, 2.0]]\n"
    for flags, expected in (({}, ("qualcomm-htp", "gpu", "cpu")), ({"accelerator": "cpu"}, ("cpu",))):
        android = edgekit.package(file, kind="android", device="android-npu", **flags)
        assert android.manifest.models[0].tiers[0].accelerators == expected
        assert Path(file).read_bytes() in [path.read_bytes() for path in android.path.rglob("*.tflite")]


@pytest.mark.slow
def test_a_plan_times_a_file_beside_a_bundle_and_knows_it_by_its_content(tmp_path, monkeypatch):
    file = files_of(bundle := converted("tflite"))
    plan = write_plan(
        f'bundles = ["theirs/*.tflite", {json.dumps(str(bundle.path))}]\ndevices = "local"\nrepeats = 1' + QUICK_PLAN
    )
    done = lab_command("run", plan)
    assert done.exit_code == 0 and "`model.tflite` has no original" in done.stderr
    theirs, ours = lab.results()
    assert theirs.measurement.model_sha256 == ours.measurement.model_sha256 and not ours.measurement.golden_reference
    for form in ("csv", "junit", "json"):
        assert theirs.measurement.golden_reference in lab.export(form=form)
    assert lab.export(form="html").count("with no original") == 1
    monkeypatch.setenv("EDGEKIT_CACHE", str(tmp_path / "another cache"))
    assert lab.jobs(plan)[0].bundle_sha256 == theirs.job.bundle_sha256
    tflite(unary(OPS.ABS), file=file)
    assert lab.jobs(plan)[0].bundle_sha256 != theirs.job.bundle_sha256


@pytest.mark.slow
@NEEDS_LLAMA_CPP[0]
@NEEDS_LLAMA_CPP[1]
def test_a_gguf_file_answers_and_is_timed():
    bundle = edgekit.convert(checkpoint(Path("tiny")), device="host", precision="fp32", output="out")
    before, file = snapshot(bundle.path), bundle.model
    found = edgekit.bench(file, runs=2, meter="none", cool_down=0, prompt_tokens=8, output_tokens=4)
    assert found.generation.output_tokens == 4 and found.golden_reference.startswith("llama.cpp")
    assert open_model(file, ReadyOptions()).manifest.golden == bundle.manifest.golden
    assert snapshot(bundle.path) == before


def test_flags_that_are_for_the_other_kind_are_refused():
    file, bundle = tflite(unary(OPS.ABS)), str(converted("tflite").path)
    for words, said in (
        (["bench", file, "--save"], "this is a ready file"),
        (["bench", file, "--accelerator", "apple-ane"], "reaches no accelerator"),
        (["bench", bundle, "--signature", "main"], "does not apply to a bundle"),
        (["package", bundle, "--as", "c", "--device", "host"], "does not apply to a bundle"),
        (["package", file, "--as", "c", "--device", "cortex-m55-ethos-u55"], "has no route"),
        (["inspect", file, bundle], "only bundles are compared"),
        (["run", "missing.mnn", "x.npz", "-o", "y.npz"], "cannot read `missing.mnn`"),
    ):
        done = CliRunner().invoke(main, words)
        assert done.exit_code == 2 and said in done.stderr


@pytest.mark.parametrize("target", ["ncnn", "ort", "openvino", "coreml"])
def test_converting_a_file_with_no_front_end_names_the_commands_that_take_it(target):
    bundle = converted(target)
    file = files_of(bundle, "their files")
    with pytest.raises(edgekit.InputError, match="does not convert from those") as raised:
        edgekit.convert(file, device="host")
    describe, audit = (shlex.split(command)[1:] for command in raised.value.hint.split("`")[1::2])
    assert target in CliRunner().invoke(main, describe).stdout
    assert ", right against" in CliRunner().invoke(main, [*audit[:-1], str(bundle.path.parent / "net.onnx")]).stdout
