"""How often `edgekit lab compare` flags an unchanged case, and how often it catches a slowdown of 10%.

python benchmarks/lab_regressions.py [PAIRS]

The noise is simulated, and seeded. A pair is one case in two runs, and counts as flagged if any of its figures is.
"""

import sys
from typing import NamedTuple

import numpy as np

from edgekit.bundle.measurement import Device, GoldenResult, Latency, Measurement
from edgekit.lab.history.comparison import Thresholds, compare_results
from edgekit.lab.records import Job, Result

SEED = 1
# Standard deviations. Each case draws its own from a range, and `compare` is not told.
OF_A_JOB = (0.005, 0.03)
OF_A_RUN = (0.003, 0.012)  # shared by its repeats: the room, the battery
DISTURBED, DISTURBED_BY = 0.05, (0.05, 0.3)  # the share of jobs that meet other work on the device, and their loss
OF_ENERGY, OF_MEMORY = 0.03, 0.007  # the meter's comes on top of latency's

JOB = Job(name="model", devices="adb:phone", settings={})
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


LABS = (Lab(5, 0), Lab(5, 10), Lab(3, 0), Lab(3, 10), Lab(1, 0), Lab(1, 10), Lab(5, 0, 2), Lab(10, 10, 2))


def simulated_run(rng: np.random.Generator, repeats: int, of_job: float, of_run: float, slower: float) -> list[Result]:
    factors = np.exp(rng.normal(0, of_run) + rng.normal(0, of_job, repeats))
    factors *= 1 + (rng.random(repeats) < DISTURBED) * rng.uniform(*DISTURBED_BY, repeats)
    results = []
    for factor in factors:
        ms = 12 * factor * slower
        figures = {
            "latency_ms": Latency(p50=ms, p90=ms, p99=ms, mean=ms, runs=1024),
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
        *history, base, same = (simulated_run(rng, lab.repeats, *noise, 1) for _ in range(lab.earlier_runs + 2))
        slower = simulated_run(rng, lab.repeats, *noise, 1.1)
        false += bool(compare_results(base, same, history, Thresholds()).regressions)
        caught += any(
            each.metric == "latency" for each in compare_results(base, slower, history, Thresholds()).regressions
        )
    return false / pairs, caught / pairs


def main(pairs: int = 2000) -> None:
    print("| Repeats | Earlier runs | Noise | Unchanged, flagged | 10% slower, flagged |\n|---|---|---|---|---|")
    for lab in LABS:
        false, caught = rates(lab, pairs)
        print(f"| {lab.repeats} | {lab.earlier_runs} | x{lab.noisier:g} | {false:.2%} | {caught:.1%} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
