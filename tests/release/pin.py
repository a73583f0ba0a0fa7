"""Stores what a release writes and prints, for the tests beside this file. Run it once, with that release's code:

    PYTHONPATH=CHECKOUT:CHECKOUT/tests python tests/release/pin.py CHECKOUT tests/release/stored/VERSION

It needs the extras `llm` and `ethos-u`, and llama.cpp on PATH. What it stored is never edited or made again.
"""

import getpass
import inspect
import io
import json
import re
import runpy
import shlex
import shutil
import socket
import sqlite3
import sys
import tarfile
import tempfile
from contextlib import chdir, closing, redirect_stderr, redirect_stdout
from pathlib import Path
from subprocess import CompletedProcess
from unittest import mock

import click
import numpy as np
import onnx
import onnx.parser
import soundfile
from PIL import Image

import edgekit
import edgekit.lab

QUICKLY = "--runs 20 --duration 0.02s --meter none --cool-down 0 --harness python"
LAB = "/lab"  # in place of the folder in which the lab ran
PROMPT = "Name three rivers."
_CLASSIFIER = "models/classifier.onnx --shape 1x3x8x8"
_PHOTOS = "--samples photos --mean 0.5,0.4,0.3 --std 0.25 --class-names classes.txt"
_STREAM = "models/stream.onnx --state next=state --const gain=0.5"
BUNDLES = {
    "tflite-int8": f"{_CLASSIFIER} {_PHOTOS} --device android-npu --target tflite --precision int8 --io native "
    "--resize crop:0.875 --labels labels.csv --max-drop 30% --min-sqnr 20",
    "tflite-fallback": f"{_CLASSIFIER} {_PHOTOS} --device phone.toml --image-input image --resize letterbox",
    "tflite-sizes": f"{_CLASSIFIER} --shape 1x3x8x12 --device android-cpu --target tflite --precision fp32",
    "tflite-micro": f"{_CLASSIFIER} --samples photos --device cortex-m55-ethos-u55 --io native --min-sqnr 20",
    "ncnn-sizes": f"{_CLASSIFIER} --shape 1x3x8x12 {_PHOTOS} --device raspberry-pi-5 --target ncnn --precision fp32",
    "mnn-stream": f"{_STREAM} --device raspberry-pi-5 --target mnn --precision fp32",
    "coreml": f"{_CLASSIFIER} {_PHOTOS} --device iphone --precision fp16",
    "coreml-stream": f"{_STREAM} --device iphone --target coreml --precision fp32",
    "ort-range": "models/classifier.onnx --shape 1..4x3x8x8 --device host --target ort --precision fp32",
    "ort-detector": "models/detector.onnx --max-detections 6 --device android-cpu --target ort --precision fp32",
    "openvino-audio": "models/listener.onnx --samples clips --sample-rate 8000 --device host --target openvino "
    "--precision fp32 --on local --duration 0.02s --meter none --harness python",
    "tensorrt": f"{_CLASSIFIER} --outputs features --device jetson-orin-nano --target tensorrt --precision fp32",
}
SDKS = {
    "android": "bundles/tflite-int8 pixels=bundles/tflite-fallback bundles/ort-detector bundles/mnn-stream "
    "--as android --namespace com.example.vision",
    "swift": "bundles/coreml bundles/coreml-stream --as swift",
    "c": "bundles/ncnn-sizes bundles/mnn-stream --as c",
    "micro": "bundles/tflite-micro --as c",
    "python": "bundles/tflite-int8 ranged=bundles/ort-range bundles/ort-detector bundles/mnn-stream --as python "
    "--name vision --version 1.2.0",
    "triton": "native=bundles/ort-range scripted=bundles/tflite-int8 --as triton",
}
# Each is run with `--json` in a copy of the stored folder.
COMMANDS = {
    "convert": f"convert {BUNDLES['tflite-int8']}",
    "convert-refused": f"convert {_CLASSIFIER} --device tiny.toml --target tflite --precision fp32",
    "convert-bad-input": "convert missing.onnx --device host",
    "check": f"check {_CLASSIFIER} --device android-npu --target tflite --rules-only",
    "check-not-full": "check models/detector.onnx --device phone.toml --precision fp16 --require full",
    "inspect-model": f"inspect {_CLASSIFIER}",
    "compare": "inspect bundles/tflite-int8 bundles/tflite-sizes",
    "compare-worse": "inspect bundles/tflite-sizes bundles/tflite-fallback --fail-on size:5%,accuracy,signature",
    "devices-show": "devices show phone.toml",
    "run": "run bundles/tflite-int8 photos/0.png -o scores.npz",
    "package": "package bundles/ncnn-sizes --as c",
    "package-triton": "package bundles/ort-range --as triton",
    "bench": f"bench bundles/ort-detector {QUICKLY}",
    "lab-runs": "lab runs",
    "lab-jobs": "lab run models.toml --dry-run",
    "lab-compare": "lab compare v1 v1",
}
_TEXTS = {
    "classes.txt": "cat\ndog\nÉlan\n",
    "tiny.toml": 'extends = "android-cpu"\n\n[budget]\npackage_mb = 0.001\n',
    "phone.toml": """extends = "android-gpu"
description = "A phone whose CPU takes only fp32"
gguf = false

[platform]
os = "android"
abi = "arm64-v8a"
os_version = 12
soc = "Example 1"
soc_model = 57
npu_floats = true
cpu_features = ["fp16"]
ram_mb = 4096
source = "made up"

[budget]
package_mb = 50
memory_mb = 150
latency_ms = 40
energy_mj = 30

[accuracy]
min_sqnr_db = 25
max_kl_divergence = 0.5

[runtime_mb]
tflite = 2.5

[[routes]]
target = "tflite"
accelerator = "gpu"
precisions = ["fp16"]

[[routes]]
target = "tflite"
accelerator = "cpu"
precisions = ["fp32"]
""",
    "project/edgekit.toml": """model = "../models/classifier.onnx"
device = "android-cpu"
target = "tflite"
precision = "fp32"
samples = "../photos"
resize = "letterbox"
mean = [0.5, 0.4, 0.3]
shape = { image = [1, 3, 8, 8] }
image-input = "image"
class_names = "../classes.txt"
rules-only = true
output = "app/assets/classifier"
""",
    "models.toml": """models = [
    { model = "models/classifier.onnx", name = "seer", samples = "photos/", shape = "1x3x8x8" },
]
profiles = ["android-cpu", "phone.toml"]
devices = ["local", { on = "each:tag:desk", profile = "host" }]
repeats = 2

[tags]
desk = ["local"]

[settings]
sustained = "10m"
profile = true
""",
    "plan.toml": """bundles = ["bundles/ort-range"]
devices = ["local"]
repeats = 1
min_battery = 20
charge_wait = "30m"
cool_below_c = 90
cool_down = 0
timeout = "2m"
deadline = "10m"
retries = 2
set_aside_after = 3
device_wait = "5m"

[[settings]]
threads = [1, 2]
accelerator = "cpu"
runs = 20
duration = "0.02s"
meter = "none"
harness = "python"
""",
}
_MODELS = {
    "classifier": (
        """(float[N,3,8,W] image) => (float[N,3] logits) {
            mixed = Conv<pads=[1,1,1,1]>(image, kernel)
            active = Relu(mixed)
            pooled = GlobalAveragePool(active)
            features = Flatten(pooled)
            logits = Gemm(features, dense)
        }""",
        {"kernel": (4, 3, 3, 3), "dense": (4, 3)},
    ),
    "stream": (
        """(float[1,4] frame, float[1,4] state, float[1] gain) => (float[1,4] level, float[1,4] next) {
            kept = Mul(state, gain)
            mixed = MatMul(frame, dense)
            next = Add(kept, mixed)
            level = Tanh(next)
        }""",
        {"dense": (4, 4)},
    ),
    "listener": ("(float[1,64] wave) => (float[1,3] scores) { scores = MatMul(wave, dense) }", {"dense": (64, 3)}),
    "detector": (
        """(float[1,8,2] corners, float[1,1,8] scores) => (float[K,4] boxes)
        <int64[1] most = {6}, float[1] overlap = {0.3}, float[1] side = {1}, int64 column = {2}, int64[1] zero = {0}> {
            far = Add(corners, side)
            all = Concat<axis=2>(corners, far)
            chosen = NonMaxSuppression(all, scores, most, overlap)
            rows = Gather<axis=1>(chosen, column)
            table = Squeeze(all, zero)
            boxes = Gather(table, rows)
        }""",
        {},
    ),
}


def run_command(line):
    """`python -m edgekit LINE`, in this process."""
    arguments = ["edgekit", *shlex.split(line)]
    out, err = (io.TextIOWrapper(io.BytesIO(), encoding="utf-8", write_through=True) for _ in range(2))
    status = 0
    with mock.patch.object(sys, "argv", arguments), redirect_stdout(out), redirect_stderr(err):
        try:
            runpy.run_module("edgekit", run_name="__main__")
        except SystemExit as stop:
            status = stop.code or 0
    return CompletedProcess(arguments, status, out.buffer.getvalue().decode(), err.buffer.getvalue().decode())


def output_of(line):
    done = run_command(line)
    assert done.returncode == 0, f"{line}: {done.stderr}"
    return done.stdout


def json_of(line):
    return json.loads(output_of(f"{line} --json"))


def parse_command(line):
    """click's context for a command line, which is parsed and checked but not run."""
    with mock.patch.object(click.Command, "invoke", return_value=None) as invoke:
        output_of(line)
    return invoke.call_args.args[0]


def list_flags(command=None, path="edgekit"):
    """What each flag and argument of each command accepts."""
    command = command or parse_command("devices").find_root().command
    flags = {}
    for option in (each for each in command.params if isinstance(each, click.Option)):
        accepts = {"is_flag": option.is_flag, "multiple": option.multiple, "envvar": option.envvar}
        accepts |= dict.fromkeys(getattr(option.type, "choices", ()), True)
        flags |= {name: {key: on for key, on in accepts.items() if on} for name in option.opts + option.secondary_opts}
    found = {path: flags}
    for name, inner in getattr(command, "commands", {}).items():
        found |= list_flags(inner, f"{path} {name}")
    return found


def fix_plan_path():
    """A lab run resumes only while its plan is at the same path, so meanwhile `plan.toml` seems to be in `LAB`."""
    resolve = Path.resolve

    def resolve_plan(path, strict=False):
        return Path(LAB, path.name) if path.name == "plan.toml" else resolve(path, strict)

    return mock.patch.object(Path, "resolve", resolve_plan)


def move_jobs(old, new):
    """The lab's store names each job's bundle by its whole path."""
    with closing(sqlite3.connect("edgekit-lab.sqlite", isolation_level=None)) as store:
        store.execute("UPDATE jobs SET job = replace(job, ?, ?)", (str(old), str(new)))
        store.execute("VACUUM")


def write_json(file, content, indent=None):
    Path(file).parent.mkdir(exist_ok=True)
    Path(file).write_text(json.dumps(content, indent=indent, ensure_ascii=False) + "\n", encoding="utf-8")


def write_inputs():
    random = np.random.default_rng(0)
    for folder in ("models", "photos", "clips", "project"):
        Path(folder).mkdir()
    for name, text in _TEXTS.items():
        Path(name).write_text(text, encoding="utf-8")
    for name, (text, weights) in _MODELS.items():
        model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> {name} {text}')
        for weight, shape in weights.items():
            model.graph.initializer.append(onnx.numpy_helper.from_array(random.normal(size=shape).astype("f"), weight))
        onnx.save(model, f"models/{name}.onnx")
    for number in range(12):
        pixels = random.integers(0, 64, (6, 9, 3)) + random.integers(0, 192, 3)
        Image.fromarray(pixels.astype(np.uint8)).save(f"photos/{number}.png")
    soundfile.write("clips/noise.wav", random.uniform(-0.5, 0.5, 320), 8000)


def write_labels():
    """The classifier's own answers, since labels on which it does no better than chance are refused."""
    output_of(f"convert {_CLASSIFIER} {_PHOTOS} --device host --resize crop:0.875 -o out/labeller")
    best = {n: edgekit.run("out/labeller", f"photos/{n}.png")["logits"].argmax() for n in range(12)}
    Path("labels.csv").write_text("".join(f"{number}.png,{label}\n" for number, label in best.items()))


def write_bundle(name):
    """With the answer to one new input at each size. That of a stream has a state that is not zero."""
    manifest = json_of(f"convert {BUNDLES[name]} -o bundles/{name}")
    random, arrays = np.random.default_rng(1), {}
    for number, size in enumerate(manifest.get("sizes", [manifest])):
        inputs = {
            port["name"]: random.uniform(0, 255 if port["dtype"] == "uint8" else 1, port["shape"]).astype(port["dtype"])
            for port in size["inputs"]
        }
        arrays |= {f"{number}.input.{key}": array for key, array in inputs.items()}
        arrays |= {f"{number}.output.{key}": array for key, array in edgekit.run(f"bundles/{name}", inputs).items()}
    Path("answers").mkdir(exist_ok=True)
    np.savez_compressed(f"answers/{name}.npz", **arrays)


def write_language_bundle():
    from language.tiny import checkpoint

    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 1, "num_key_value_heads": 1}
    checkpoint("out/tiny", num_hidden_layers=1, tie_word_embeddings=True, **sizes)
    output_of("convert out/tiny --device raspberry-pi-5 --context 256 -o bundles/gguf")
    output_of(f"bench bundles/gguf {QUICKLY} --prompt-tokens 8 --output-tokens 4 --save")
    write_json("answers/gguf.json", json_of(f"run bundles/gguf '{PROMPT}' --output-tokens 1"))


def write_measurements():
    output_of(f"bench bundles/ort-range {QUICKLY} --profile --save")
    output_of("bench bundles/ort-range --sustained 1s --meter none --cool-down 0 --harness python --save")
    with mock.patch.object(socket, "gethostname", return_value="rack-1"), fix_plan_path():
        for name in ("v1", "v2"):
            output_of(f"lab run plan.toml --name {name}")
    move_jobs(Path.cwd(), LAB)
    for suffix in ("json", "csv"):
        output_of(f"lab results v1 -o lab-results.{suffix}")


def write_sdks():
    """In an archive, where no formatter or rename reaches their source."""

    def anonymise(member):
        member.uid, member.gid, member.uname, member.gname, member.mtime = 0, 0, "", "", 0
        return member

    for name, arguments in SDKS.items():
        output_of(f"package {arguments} -o out/sdks/{name}")
    with tarfile.open("sdks.tar.xz", "w:xz") as archive:
        archive.add("out/sdks", "sdks", filter=anonymise)


def write_printed():
    for name, line in COMMANDS.items():
        done = run_command(f"{line} --json")
        write_json(f"printed/{name}.json", {"exit_status": done.returncode, "stdout": json.loads(done.stdout)})


def write_interface(checkout):
    """The manual's command lines, every flag, the parameters of every public function, and the profiles."""
    pages = [checkout / "README.md", *sorted(checkout.glob("docs/**/*.md"))]
    text = "".join(page.read_text(encoding="utf-8") for page in pages).replace("\\\n", "")
    shell = "".join(re.findall(r"^```sh\n(.*?)^```$", text, re.MULTILINE | re.DOTALL))
    lines = {" ".join(line.split()) for line in re.findall(r"(?:^ *|bin/)edgekit ([^#>&\n]+)", shell, re.MULTILINE)}
    names, functions = {}, {}
    for module in (edgekit, edgekit.lab):
        names[module.__name__] = module.__all__
        for name in module.__all__:
            if inspect.isfunction(function := getattr(module, name)):
                parameters = inspect.signature(function).parameters.values()
                parameters = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
                functions[f"{module.__name__}.{name}"] = {
                    "positional": [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD],
                    "required": [each.name for each in parameters if each.default is each.empty],
                    "keywords": [each.name for each in parameters],
                }
    profiles = [profile["name"] for profile in json_of("devices")]
    found = {"lines": sorted(lines), "flags": list_flags(), "names": names, "functions": functions}
    write_json("interface.json", found | {"profiles": profiles}, indent=1)


def check_anonymous(folder, checkout):
    private = [str(folder), str(checkout), sys.prefix, f"{Path.home()}/"]
    private += [f'"{name}"' for name in (socket.gethostname(), getpass.getuser())]
    for file in filter(Path.is_file, folder.rglob("*")):
        assert not [word for word in private if word.encode() in file.read_bytes()], f"{file} names this machine"


def main(checkout, destination):
    assert Path(edgekit.__file__).is_relative_to(checkout), f"edgekit was imported from {edgekit.__file__}"
    with tempfile.TemporaryDirectory() as work, chdir(work):
        write_inputs()
        write_labels()
        for name in BUNDLES:
            write_bundle(name)
        write_language_bundle()
        write_measurements()
        write_sdks()
        write_printed()
        write_interface(checkout)
        check_anonymous(Path(work), checkout)
        shutil.copytree(work, destination, ignore=shutil.ignore_patterns("out", "scores.npz"))


if __name__ == "__main__":
    main(*(Path(argument).resolve() for argument in sys.argv[1:]))
