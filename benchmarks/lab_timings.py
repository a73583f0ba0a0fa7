"""As lab_regressions.py, but on real timings of this machine's CPU.

python benchmarks/lab_timings.py [--seconds N] [--duration TIME] [--store FILE]

A plan with a stack of 20 convolutions, and one of 22, is run again and again at the default repeats. Every run is then
compared with every other, so the pairs are not independent. Jobs are shorter than by default, to have more of them.
It exits 1 above 1% of false alarms, or if it finds under 95% of the slowdowns.
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from itertools import permutations
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from harness.net import Net

import edgekit
from edgekit import lab
from edgekit.lab.history.comparison import Thresholds, compare_results
from edgekit.lab.records import Result

LAYERS = {"base": 20, "slower": 22}


def write_bundle(folder: Path, layers: int) -> None:
    net = Net()
    x = net.input(1, 32, 24, 24)
    for _ in range(layers):
        x = net.Relu(net.Conv(x, net.weight(32, 32, 3, 3, scale=0.08), pads=[1] * 4))
    model = net.save(x, folder.with_suffix(".onnx"))
    edgekit.convert(model, device="host", target="tflite", precision="fp32", output=folder)


def select(run: list[Result], name: str, repeats: int) -> list[Result]:
    """Under one name, as the builds of two commits would be."""
    found = [result for result in run if result.job.name == name][:repeats]
    return [result.model_copy(update={"job": result.job.model_copy(update={"name": "model"})}) for result in found]


def rates(runs: list[list[Result]], repeats: int) -> tuple[float, float]:
    """The shares of unchanged pairs that are flagged, and of slower ones whose latency is."""
    false, caught = [], []
    for first, second in permutations([{name: select(run, name, repeats) for name in LAYERS} for run in runs], 2):
        false += [bool(compare_results(first[name], second[name], [], Thresholds()).regressions) for name in LAYERS]
        found = compare_results(first["base"], second["slower"], [], Thresholds()).regressions
        caught.append(any(change.metric in ("latency", "fastest call") for change in found))
    return statistics.fmean(false), statistics.fmean(caught)


def report(runs: list[list[Result]]) -> bool:
    latencies = {
        name: [result.measurement.latency_ms for run in runs for result in run if result.job.name == name]
        for name in LAYERS
    }
    fastest = {name: statistics.median(found.histogram[0][0] for found in latencies[name]) for name in LAYERS}
    low, middle, high = statistics.quantiles([found.p50 for found in latencies["base"]], n=4)
    print(f"{len(runs)} runs at a load average of {os.getloadavg()[0]:.1f}, on {os.cpu_count()} CPUs")
    print(f"Quartiles of the base's jobs: {low:.3f}, {middle:.3f} and {high:.3f} ms")
    print(f"The longer model is {fastest['slower'] / fastest['base'] - 1:.1%} slower, by its fastest calls")
    print("| Repeats | Unchanged, flagged | Slower, flagged |\n|---|---|---|")
    for repeats in (1, max(result.job.repeat for result in runs[0])):
        false, caught = rates(runs, repeats)
        print(f"| {repeats} | {false:.2%} | {caught:.1%} |")
    return false <= 0.01 and caught >= 0.95


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seconds", type=float, default=180, help="for all the runs")
    parser.add_argument("--duration", default="0.4s", help="of a job")
    parser.add_argument("--store", type=Path, help="keep the results there")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name, layers in LAYERS.items():
            write_bundle(Path(scratch, name), layers)
        settings = f'{{ duration = "{arguments.duration}", meter = "none" }}'
        (plan := Path(scratch, "plan.toml")).write_text(
            f'bundles = {list(LAYERS)}\ndevices = "local"\ncool_down = 0\nsettings = {settings}\n'
        )
        runs, end = [], time.monotonic() + arguments.seconds
        while len(runs) < 2 or time.monotonic() < end:
            runs.append(lab.run(plan, store=arguments.store or Path(scratch, "store.sqlite")))
    sys.exit(not report(runs))


if __name__ == "__main__":
    main()
