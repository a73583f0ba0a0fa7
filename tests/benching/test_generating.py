"""Language models in the real `llama-server`: here, through a real adbd, and through a real sshd."""

import csv
import io
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest
from click.testing import CliRunner
from harness.bundles import small_bundle
from harness.lab import lab_command, write_plan
from harness.rigs.network import eventually
from harness.running import Running, child_of, is_gone
from language.tiny import NEEDS_LLAMA_CPP, checkpoint, served

import edgekit
from edgekit.benching.generating import measure_generation
from edgekit.benching.method import parse_method
from edgekit.cli import main
from edgekit.runners.devices.harness import HarnessOptions
from edgekit.runners.devices.session import open_device_session
from edgekit.runners.native import Abi, build_harness, toolchain_for
from edgekit.runtime.backends.base import Setup

pytestmark = [*NEEDS_LLAMA_CPP, pytest.mark.needs("ziglang")]

QUESTION = "What is the capital of France?"
QUICK = {"runs": 3, "meter": "none", "cool_down": 0}
_FOLDER = tempfile.TemporaryDirectory(prefix="edgekit-test-bundles-")


def model_that_says(allowed, sureness, folder):
    from safetensors.numpy import load_file, save_file
    from tokenizers import Tokenizer

    folder = checkpoint(folder)
    tokenizer, weights = Tokenizer.from_file(str(folder / "tokenizer.json")), load_file(folder / "model.safetensors")
    for token, row in enumerate(weights["lm_head.weight"]):
        row *= sureness * bool(allowed(tokenizer.decode([token])))
    save_file(weights, folder / "model.safetensors")
    return folder


@cache
def talker():
    folder = model_that_says(lambda text: text.isascii() and text.isalpha(), 40, Path(_FOLDER.name, "talker"))
    bundle = edgekit.convert(folder, device="host", precision="fp32", context=256, output=folder.with_name("a '$b'"))
    assert bundle.manifest.golden.sure_tokens > 1
    return bundle


def with_golden(bundle, **changes):
    golden = bundle.manifest.golden.model_copy(update=changes)
    return replace(bundle, manifest=bundle.manifest.model_copy(update={"golden": golden}))


def installed_on(device):
    """As a script, since the program finds its libraries by its own place."""
    start = f'exec {shutil.which("llama-server")} "$@"'
    if device.on.startswith("adb"):
        device.script("llama-server", start)
    else:
        shell_start = f"echo 'PATH=$PATH:{Path(shutil.which('llama-server')).parent}' >> .bashrc"
        subprocess.run(["ssh", "board", shell_start], check=True, capture_output=True)
    return device.on


def command(*arguments, **options):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False, **options)


def assert_whole(found, prompt_tokens=128, output_tokens=64):
    tokens = found.generation
    assert (found.golden.agreement, tokens.prompt_tokens, tokens.output_tokens) == (1, prompt_tokens, output_tokens)
    assert found.latency_ms.runs == tokens.first_token_ms.runs == tokens.per_token_ms.runs == QUICK["runs"]
    parts = tokens.first_token_ms.mean + (output_tokens - 1) * tokens.per_token_ms.mean
    assert tokens.first_token_ms.mean > 0 and parts == pytest.approx(found.latency_ms.mean, rel=1e-3)
    assert tokens.tokens_per_second == pytest.approx(1e3 / tokens.per_token_ms.p50, rel=1e-3)
    assert found.peak_memory_mb > 20 and found.runtime.startswith("llama.cpp b")


@pytest.mark.parametrize("harness", ["native", "python"])
def test_every_run_reads_the_whole_prompt_whatever_the_environment_says(harness, monkeypatch):
    bundle = talker()
    monkeypatch.setenv("LLAMA_ARG_API_PREFIX", "/elsewhere")
    assert_whole(edgekit.bench(bundle, harness=harness, timeout="30s", **QUICK))


def test_a_device_measures_and_answers_with_its_own_server(device):
    on = installed_on(device)
    found = edgekit.bench(talker(), on=on, prompt_tokens=200, output_tokens=55, threads=2, **QUICK)
    assert_whole(found, 200, 55)
    assert (found.device.name, found.threads) == (on, 2)
    golden = talker().manifest.golden
    assert edgekit.run(talker(), QUESTION, on=on, output_tokens=golden.sure_tokens) == golden.sure_answer
    assert not device.network.processes("llama-server")


def test_a_phone_without_the_server_is_given_it_with_its_libraries(phone):
    with pytest.raises(edgekit.MachineError, match="not on the PATH") as caught:
        edgekit.bench(talker(), on=phone.on, **QUICK)
    assert "--libraries" in caught.value.hint
    prefix = Path(shutil.which("llama-server")).resolve().parents[1]
    short = 16  # a longer prompt goes to MKL, which loads more of itself than it declares
    found = edgekit.bench(
        with_golden(talker(), sure_tokens=0), on=phone.on, libraries=prefix, prompt_tokens=short, **QUICK
    )
    assert found.generation.prompt_tokens == short and found.golden is None
    assert any("was not checked" in note for note in found.notes)


def test_the_android_executable_drives_the_server_over_glibc(tmp_path):
    """No bionic is at hand, but this runs the hand-written declarations of sockets and processes."""
    (tmp_path / "init.c").write_text(
        "#include <errno.h>\n#include <stdlib.h>\nint *__errno(void) { return &errno; }\nextern char **environ;\n"
        "void __libc_init(void *a, void *b, int (*run)(int, char **, char **)) { exit(run(0, 0, environ)); }"
    )
    toolchain_for(Abi("glibc", "x86_64"), remote=True).run("-shared", "-fPIC", "-O2", "init.c", "-o", "libc.so")
    shutil.copy("libc.so", "libdl.so")
    loader = ["/lib64/ld-linux-x86-64.so.2", "--library-path", str(tmp_path)]
    with open_device_session("local", HarnessOptions("native")) as session:
        harness = session.harness_for(Setup("gguf", [], {}, {}))
        harness.command[:] = [*loader, str(build_harness(Abi("bionic", "x86_64"), True))]
        assert_whole(measure_generation(session, talker(), parse_method(**QUICK)))


def test_another_answer_is_a_failure():
    first, *rest = talker().manifest.golden.answer_tokens
    with pytest.raises(edgekit.RefusedError, match="is wrong on `local`"):
        edgekit.bench(with_golden(talker(), answer_tokens=(first + 1, *rest)), **QUICK)


def test_a_model_that_writes_broken_characters_is_still_timed():
    folder = model_that_says(lambda text: text == "\ufffd", 0.1, "babbler")
    bundle = edgekit.convert(folder, device="host", precision="fp32", context=256)
    assert edgekit.bench(bundle, **QUICK).generation.output_tokens == 64
    with pytest.raises(edgekit.RefusedError, match="bytes that are not text"):
        edgekit.run(bundle, QUESTION)


def test_energy_is_shared_among_the_tokens():
    """The meter here shows 3 W more for as long as the harness has a child."""
    Path("meter.py").write_text(f"""
import glob, random, time
def children(pid):
    try: return [child for file in glob.glob(f"/proc/{{pid}}/task/*/children") for child in open(file).read().split()]
    except OSError: return []
while True:
    print(1 + random.gauss(0, 0.01) + 3 * any(map(children, children({os.getpid()}))), flush=True)
    time.sleep(0.02)
""")
    found = edgekit.bench(talker(), duration=4, meter=f"command:exec {sys.executable} meter.py")
    ms_a_token = found.power.seconds * 1e3 / found.latency_ms.runs / 64
    assert found.generation.energy_per_token_mj == pytest.approx(3 * ms_a_token, rel=0.2)


@pytest.mark.parametrize(
    ("place", "harness", "victim", "sign", "message"),
    [
        (None, "native", "edgekit", signal.SIGKILL, None),
        (None, "python", "edgekit", signal.SIGKILL, None),
        (None, "python", "harness", signal.SIGKILL, "harness crashed (SIGKILL)"),
        (None, "native", "server", signal.SIGKILL, "`llama-server` stopped on `local` while timing"),
        (None, "python", "server", signal.SIGSEGV, "while timing the model (SIGSEGV)"),
        ("phone", "native", "edgekit", signal.SIGINT, "interrupted"),
        ("board", "python", "edgekit", signal.SIGINT, "interrupted"),
        ("board", "native", "server", signal.SIGSTOP, "hung"),
    ],
)
def test_whichever_process_fails_the_server_goes(rigs, request, place, harness, victim, sign, message):
    running, server = generating_on(place and request.getfixturevalue(place), harness, hangs=sign == signal.SIGSTOP)
    os.kill({"edgekit": running.process.pid, "harness": running.harness, "server": server}[victim], sign)
    if message:
        assert message in running.failure(130 if sign == signal.SIGINT else 3)
    else:
        running.process.communicate()
    eventually(lambda: is_gone(server), "the server to end")


@pytest.mark.parametrize("harness", ["native", "python"])
@pytest.mark.parametrize("sign", [signal.SIGALRM, signal.SIGHUP])
def test_a_harness_that_has_lost_its_host_takes_the_server_along(harness, sign):
    """The host is frozen, so that it cannot be the one to tidy up."""
    running, server = generating_on(None, harness)
    running.process.send_signal(signal.SIGSTOP)
    try:
        os.kill(running.harness, sign)
        eventually(lambda: is_gone(server), "the server to end", 10)
    finally:
        running.process.send_signal(signal.SIGCONT)
        running.failure(3)


def test_unplugged_mid_answer(device):
    running, server = generating_on(device, "native")
    device.unplug()
    running.failure(3)
    eventually(lambda: is_gone(server), "the server to end")


def generating_on(device, harness, hangs=False):
    if device:
        installed_on(device)
    flags = ["--harness", harness.replace("python", f"python:{sys.executable}"), *["--timeout", "6s"] * hangs]
    program = "edgekit-harness" if harness == "native" else Path(sys.executable).name
    running = Running(device, *flags, bundle=talker(), program=program)
    return running, child_of(running.harness)


@pytest.mark.parametrize("harness", ["native", "python"])
def test_a_server_that_does_not_start_is_quoted(harness):
    bundle = talker()
    settings = bundle.manifest.settings.model_copy(update={"kv_type": "f7"})
    with pytest.raises(edgekit.MachineError, match=r"stopped on `local` while loading.*f7"):
        edgekit.bench(
            replace(bundle, manifest=bundle.manifest.model_copy(update={"settings": settings})), harness=harness
        )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"prompt_tokens": 200, "output_tokens": 56}, "do not fit the context of 256"),
        ({"accelerator": "gpu"}, "those of the CPU"),
        ({"profile": True}, "`--profile` does not apply"),
        ({"arithmetic": "fp32"}, "`--arithmetic` does not apply"),
    ],
)
def test_a_flag_that_does_not_suit_it_is_refused(flags, message):
    with pytest.raises(edgekit.InputError, match=message):
        edgekit.bench(talker(), **flags)


def test_a_prompt_is_the_same_typed_piped_or_saved_on_windows():
    prompt = 'Café\n$(x) "今天"'
    with served(talker()) as server:
        turn = [{"role": "user", "content": prompt}]
        reply = server.ask("/v1/chat/completions", messages=turn, temperature=0, max_tokens=12)
    expected = reply["choices"][0]["message"]["content"] + "\n"
    saved = f"\ufeff{prompt}\n".replace("\n", "\r\n").encode()
    Path("my prompt.txt").write_bytes(saved)
    for given in (prompt, "-", "my prompt.txt"):
        done = command("run", talker().path, given, "--output-tokens", 12, "-o", "answer.txt", input=saved)
        assert done.stdout == Path("answer.txt").read_text() == expected and "cut off after 12" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([" "], "is empty"),
        (["promt.txt"], "cannot read `promt.txt`"),
        (["latin.txt"], "not UTF-8"),
        (["word " * 400], "and the context holds 256"),
        (["word " * 4000], "far too long"),
        (["hello.txt", "-o", "hello.txt"], "would change the input"),
        (["hello", "-o", "answer.npz"], "not the name of a `.txt` file"),
        (["hello", "--output-tokens", 0], "cannot be 0"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_prompt_is_refused(arguments, message):
    Path("latin.txt").write_bytes("café".encode("latin-1"))
    Path("hello.txt").write_text("hello")
    done = command("run", talker().path, *arguments)
    assert (done.exit_code, done.stdout) == (2, "") and message in done.stderr


def test_a_model_of_tensors_takes_no_token_flags_and_needs_a_file():
    inputs = small_bundle().path / "golden_input.npz"
    assert "add `-o output.npz`" in command("run", small_bundle().path, inputs).stderr
    assert (
        "not a language model"
        in command("run", small_bundle().path, inputs, "-o", "o.npz", "--output-tokens", 3).stderr
    )


def test_a_lab_plan_takes_bundles_and_models_and_lengths():
    sources = f"bundles = [{json.dumps(str(talker().path))}]\n"
    sources += f"models = [{{ model = {json.dumps(str(checkpoint()))}, context = 256 }}]\nrepeats = 1\n"
    plan = write_plan(f'{sources}devices = ["local"]\n[settings]\nruns = 3\nprompt_tokens = [8, 40]\noutput_tokens = 4')
    assert lab_command("run", plan).exit_code == 0
    found = json.loads(lab_command("results", "--json").stdout)
    assert [each["generation"]["prompt_tokens"] for each in found] == [8, 40, 8, 40]
    rows = csv.DictReader(io.StringIO(lab_command("results", "--format", "csv").stdout))
    assert [float(row["generation.tokens_per_second"]) for row in rows] == [
        each["generation"]["tokens_per_second"] for each in found
    ]
