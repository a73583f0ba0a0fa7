"""What goes wrong around a command: its arguments, its streams, and Ctrl-C as it starts."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from harness.command import COMMAND
from harness.net import Net
from PIL import Image

from edgekit.cli import main

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full, and names that are any bytes")
INTERRUPTED = """
import runpy, signal, sys
module = sys.argv.pop(1)
signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background inherits that it is ignored
sys.addaudithook(lambda event, args: event == "import" and args[0] == module and signal.raise_signal(signal.SIGINT))
runpy.run_module("edgekit", run_name="__main__")
"""


@pytest.mark.parametrize(
    "arguments", ["convert --nope", "run", "package b --as rust", "nope", "lab results --format csv", "bench --runs x"]
)
def test_bad_usage_speaks_json(arguments):
    done = CliRunner().invoke(main, [*arguments.split(), "--json"])
    document = json.loads(done.stdout)
    assert done.exit_code == document["exit_status"] == 2 and document["error"] in done.stderr
    assert "--help" in document["hint"]


@linux_only
@pytest.mark.parametrize("arguments", ["--help", "devices --json"])
def test_stdout_that_is_full_or_closed(arguments):
    def status_and_message(stdout):
        done = subprocess.run([*COMMAND, *arguments.split()], stdout=stdout, stderr=subprocess.PIPE, text=True)
        return done.returncode, done.stderr.partition("\n")[0]

    reading, writing = os.pipe()
    os.close(reading)
    with Path("/dev/full").open("wb") as full, os.fdopen(writing, "wb") as closed:
        message = "error: the command ran, but its result could not be printed: No space left on device"
        assert status_and_message(full) == (3, message)
        assert status_and_message(closed) == (141, "")


@linux_only
def test_a_full_stderr_does_not_stop_the_work():
    with Path("/dev/full").open("wb") as full:
        done = subprocess.run([*COMMAND, "inspect", "example:digits", "--json"], stdout=subprocess.PIPE, stderr=full)
    assert done.returncode == 0 and json.loads(done.stdout)["name"] == "example:digits"


@linux_only
@pytest.mark.parametrize("module", ["difflib", "click", "numpy"])
def test_ctrl_c_while_modules_load(module):
    command = [sys.executable, "-c", INTERRUPTED, module, "inspect", "example:digits", "--json"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (130, "error: interrupted; nothing was changed\n")
    assert json.loads(done.stdout)["exit_status"] == 130


@linux_only
def test_names_that_are_not_utf_8():
    def invoke(line):
        return CliRunner().invoke(main, line.replace("@", name).split())

    name, net = os.fsdecode(b"caf\xe9"), Net()
    shutil.copy(net.save(net.Neg(net.input(1, 3, 8, 8))), f"{name}.onnx")
    Image.new("RGB", (8, 8), "red").save(f"{name}.png")
    convert = "convert @.onnx --device host --target ort --precision fp32 --samples @.png"
    assert json.loads(invoke("inspect @.onnx --json").stdout)["name"] == "caf\ufffd.onnx"
    for line in (f"{convert} -o b", "run b @.png -o @.npz", "package b --as python -o @sdk"):
        assert invoke(line).exit_code == 0
    assert Path(f"{name}.npz").is_file()
    shutil.copytree("b", name)
    for line in (f"{convert} -o @2", "run @ @.png -o y.npz", "run @ @.png -o y.npz --on local --harness python"):
        done = invoke(line)
        assert done.exit_code == 2 and "is not UTF-8" in done.stderr
