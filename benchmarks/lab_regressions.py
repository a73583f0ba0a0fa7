"""How often `edgekit lab compare` flags an unchanged case, and how often it catches a slowdown of 10%.

python benchmarks/lab_regressions.py [PAIRS] [--defaults]

The noise is simulated, and seeded. A pair is one case in two runs, and counts as flagged if any of its figures is.
It exits 1 if the default repeats give over 1% of false alarms, or catch under 95%.
"""

import argparse
import sys
from typing import NamedTuple

import numpy as np

from edgekit.bundle.measurement import Device, GoldenResult, Latency, Measurement
from edgekit.lab.history.comparison import Thresholds, compare_results
from edgekit.lab.history.metrics import ENOUGH_REPEATS
from edgekit.lab.records import LabJob, Result

SEED = 1
# Standard deviations. Each case draws its own from a range, and `compare` is not told.
OF_A_JOB = (0.005, 0.03)
OF_A_RUN = (0.003, 0.012)  # shared by its repeats: the room, the battery
DISTURBED, DISTURBED_BY = 0.05, (0.05, 0.3)  # the share of jobs that meet other work on the device, and their loss
OF_ENERGY, OF_MEMORY = 0.03, 0.007  # the meter's comes on top of latency's
MOST_LOAD, OF_LOAD = 3, 0.3  # on a busy machine: other work's share of a run, and how it varies between jobs
BUSY_INTERVAL = 0.2  # a session's own, beside one other busy process or more, as lab_timings.py finds it
OF_FASTEST = 0.01  # beside a job's own noise

JOB = LabJob(name="model", devices="adb:phone", settings={})
MEASURED = Measurement(
    model="model",
    model_sha256="",
    target="tflite",
    precision="int8",
    shapes={},
    device=Device(name="adb:phone", os="android", machine="aarch64", libc="bionic"),
    harness="native",
    runtime="simulated",
    accelerator="cpu",
    arithmetic="fp32",
    threads=1,
    golden=GoldenResult(sqnr_db=35),
)


class Lab(NamedTuple):
    repeats: int
    earlier_runs: int
    noisier: float = 1
    busy: bool = False


DEFAULTS = (Lab(ENOUGH_REPEATS, 0), Lab(ENOUGH_REPEATS, 10))
OTHERS = (Lab(3, 0), Lab(3, 10), Lab(1, 0), Lab(1, 10), Lab(5, 0, 2), Lab(10, 10, 2), Lab(5, 0, busy=True))


def simulated_run(rng: np.random.Generator, lab: Lab, of_job: float, of_run: float, slower: float) -> list[Result]:
    repeats, load = lab.repeats, lab.busy * rng.uniform(0, MOST_LOAD)
    factors = np.exp(rng.normal(0, of_run) + rng.normal(0, of_job, repeats))
    factors *= 1 + (rng.random(repeats) < DISTURBED) * rng.uniform(*DISTURBED_BY, repeats)
    results = []
    for factor in factors:
        alone = 12 * factor * slower
        ms, fastest = alone * (1 + load * rng.lognormal(0, OF_LOAD)), 0.97 * alone * rng.lognormal(0, OF_FASTEST)
        interval = fastest, ms * (1 + BUSY_INTERVAL * min(load, 1))
        figures = {
            "latency_ms": Latency(
                p50=ms, p90=ms, p99=ms, mean=ms, runs=1024, p50_interval=interval, histogram=((fastest, 1),)
            ),
            "energy_mj": 30 * factor * rng.lognormal(0, OF_ENERGY),
            "peak_memory_mb": 80 * rng.lognormal(0, OF_MEMORY),
        }
        results.append(Result(run=0, job=JOB, status="measured", measurement=MEASURED.model_copy(update=figures)))
    return results


def rates(lab: Lab, pairs: int) -> tuple[float, float]:
    """The shares of unchanged pairs that are flagged, and of slower ones whose latency is."""
    rng, false, caught = np.random.default_rng(SEED), 0, 0
    for _ in range(pairs):
        noise = lab.noisier * rng.uniform(*OF_A_JOB), lab.noisier * rng.uniform(*OF_A_RUN)
        *history, base, same = (simulated_run(rng, lab, *noise, 1) for _ in range(lab.earlier_runs + 2))
        slower = simulated_run(rng, lab, *noise, 1.1)
        false += bool(compare_results(base, same, history, Thresholds()).regressions)
        found = compare_results(base, slower, history, Thresholds()).regressions
        caught += any(each.metric in ("latency", "fastest call") for each in found)
    return false / pairs, caught / pairs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("pairs", nargs="?", type=int, default=2000)
    parser.add_argument("--defaults", action="store_true", help="only the rows of the default repeats")
    arguments, missed = parser.parse_args(), False
    print("| Repeats | Earlier runs | Noise | Unchanged, flagged | 10% slower, flagged |\n|---|---|---|---|---|")
    for lab in DEFAULTS if arguments.defaults else DEFAULTS + OTHERS:
        false, caught = rates(lab, arguments.pairs)
        missed |= lab in DEFAULTS and (false > 0.01 or caught < 0.95)
        noise = "busy" if lab.busy else f"x{lab.noisier:g}"
        print(f"| {lab.repeats} | {lab.earlier_runs} | {noise} | {false:.2%} | {caught:.1%} |", flush=True)
    sys.exit(missed)


if __name__ == "__main__":
    main()
