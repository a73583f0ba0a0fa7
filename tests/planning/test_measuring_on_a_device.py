"""`convert --on` and `--optimize`. Where a test is about the choice, the device's figures are set by hand."""

from pathlib import Path

import pytest
from harness.net import Net

import edgekit
from edgekit.planning.stages import device


@pytest.fixture
def convert():
    net = Net()
    model = net.save(net.Relu(net.conv(net.input(1, 16, 8, 8), 16, 32)))

    def run(budget="", **options):
        routes = '[[routes]]\ntarget = "ncnn"\nprecisions = ["fp32", "fp16"]'
        Path("mine.toml").write_text(f'extends = "host"\n[budget]\n{budget}\n{routes}')
        return edgekit.convert(model, device="mine.toml", output="bundle", **options).manifest

    return run


@pytest.fixture
def figures(monkeypatch):
    """By precision: latency in ms, or an error. The model is still really run."""
    table, real = {}, device.measure

    def measure(device_session, subject, method):
        if isinstance(ms := table[subject.precision], Exception):
            raise ms
        found = real(device_session, subject, method)
        return found.model_copy(update={"latency_ms": found.latency_ms.model_copy(update={"p50": ms})})

    monkeypatch.setattr(device, "measure", measure)
    return table


ON = {"on": "local", "duration": 0.02, "harness": "python"}


def test_the_fastest_wins_and_its_memory_is_the_measured_one(convert, figures):
    figures.update(fp32=9, fp16=4)
    manifest = convert(optimize="latency", **ON)
    python = " in the Python harness"
    assert (manifest.precision, manifest.lost[0].reason) == ("fp16", f"it takes 9 ms{python}, against 4 ms{python}")
    (term,) = manifest.budgets[1].terms
    assert (term.basis, term.bytes) == ("measured", round(manifest.measured.peak_memory_mb * 1e6))


def test_a_latency_budget_is_held_to_the_measurement(convert, figures):
    figures.update(fp32=edgekit.RefusedError("it is wrong there"), fp16=8)
    with pytest.raises(
        edgekit.RefusedError, match=r"(?s)wrong there.*8 ms on the device, over the budget of 5"
    ) as caught:
        convert("latency_ms = 5", **ON)
    assert "`latency_ms = 8.8`" in caught.value.hint and not Path("bundle").exists()


def test_the_smallest_needs_no_device(convert):
    assert (convert().precision, convert(optimize="size").precision) == ("fp32", "fp16")


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"optimize": "latency"}, edgekit.InputError, "measures on a device"),
        ({"optimize": "energy", "meter": "none", **ON}, edgekit.MachineError, "energy cannot be measured"),
        ({"on": "usb"}, edgekit.InputError, "names no device"),
    ],
)
def test_what_cannot_be_measured_is_refused_at_once(convert, options, error, message):
    with pytest.raises(error, match=message):
        convert(**options)


def test_another_kind_of_device_cannot_judge_a_profile():
    with pytest.raises(edgekit.InputError, match="is not a device like `android-npu`"):
        edgekit.convert("example:digits", device="android-npu", on="local")
