"""The native harness's median over that of a bare loop, which `bare_loop.c` runs on the same vendor's library.

python benchmarks/harness_overhead.py BUNDLE... [--libraries DIR]

The loop calls only the back end's own `run`: no copies, no records, no probes. It is set against the harness's
inference stage, and against its whole call. The two take turns on one CPU, and each keeps its quietest round.
"""

import argparse
import statistics
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

import edgekit
from edgekit.benching.command import model_under_test
from edgekit.runners.devices.harness import HarnessOptions
from edgekit.runners.devices.job import HarnessJob, Timing, run_job
from edgekit.runners.devices.session import open_device_session
from edgekit.runners.native import SOURCES, Abi, toolchain_for
from edgekit.runtime.mapping import feed_of, setup_of

TIMING = Timing(least_s=0.15, least_runs=2, most_s=60, warm_s=0.02)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("bundles", nargs="+")
    parser.add_argument("--libraries", default=(), help="a folder with libncnn.so")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    ratios: dict[str, list[np.ndarray]] = {}
    with (
        open_device_session("local", HarnessOptions.parse("native", arguments.libraries)) as device_session,
        tempfile.TemporaryDirectory() as work,
    ):
        loop, sources = (
            Path(work, "loop"),
            [*SOURCES.glob("library/*.c"), *(SOURCES / "harness" / name for name in ("job.c", "records.c"))],
        )
        folders = (f"-I{SOURCES / name}" for name in ("library", "harness"))
        compiler = toolchain_for(Abi("glibc", device_session.device.machine), remote=False)
        compiler.run("-O2", *folders, Path(__file__).with_name("bare_loop.c"), *sources, "-pthread", "-ldl", "-o", loop)
        for path in arguments.bundles:
            subject = model_under_test(edgekit.Bundle.open(path), device_session.device, "cpu")
            setup = setup_of(subject.model, subject.folder, subject.engine)
            job, files = (
                HarnessJob(setup, [feed_of(subject.model, subject.golden.inputs)], 120, TIMING, [0]),
                device_session.stage(setup),
            )
            rounds = []
            for _ in range(arguments.rounds):
                outcome = device_session.run(job, files)
                golden, calls = subject.check_golden(outcome.results(), "local"), outcome.call_times("times")
                bare = run_job(
                    device_session.transport,
                    replace(device_session.harness_for(setup), command=[str(loop)]),
                    job,
                    files,
                )
                rounds.append(
                    (np.median(calls[:, 2]), np.median(calls[:, 1:].sum(axis=1)), bare.number("median") / 1e9)
                )
            inference, whole, bare = np.min(rounds, axis=0)
            ratios.setdefault(setup.target, []).append(np.array([inference, whole]) / bare)
            print(f"{path}: {bare * 1e3:.4g} ms bare, {inference / bare:.3f} and {whole / bare:.3f} of it; {golden}")
    for target, own in ratios.items():
        for name, column in zip(("inference", "whole call"), np.transpose(own), strict=True):
            print(f"{target}, {name}: median {statistics.median(column):.3f}, most {max(column):.3f} of {len(own)}")


if __name__ == "__main__":
    main()
