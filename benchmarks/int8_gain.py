"""What int8 costs and gains on TFLite: accuracy, size, and time on one thread of this machine's CPU.

python benchmarks/int8_gain.py [MODEL --samples PATH [FLAGS FOR edgekit convert...]]
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from meter import conversion

import edgekit
from edgekit.runtime.backends import load
from edgekit.runtime.backends.base import Engine
from edgekit.runtime.mapping import feed_of, setup_of

ROUNDS, RUNS_A_ROUND = 9, 5


def runner(bundle):
    manifest, sample = bundle.manifest, np.load(bundle.path / bundle.manifest.golden.input)
    feed, model = feed_of(manifest, sample), load(setup_of(manifest, bundle.path, Engine()))
    return lambda: model(feed)


def round_ms(run) -> float:
    start = time.perf_counter()
    for _ in range(RUNS_A_ROUND):
        run()
    return (time.perf_counter() - start) / RUNS_A_ROUND * 1e3


def main() -> None:
    model = sys.argv[1:] or ["example:digits"]
    with tempfile.TemporaryDirectory() as folder:
        bundles = []
        for precision in ("fp32", "int8"):
            output = str(Path(folder, precision))
            flags = ["--device", "host", "--target", "tflite", "--precision", precision, "-o", output]
            seconds, peak, _ = conversion(*model, *flags)
            print(f"{precision} converts in {seconds:.1f} s of CPU and {peak:.0f} MB")
            bundles.append(edgekit.Bundle.open(output))
        # Alternating rounds, and the best of each: other work on the machine only ever adds time.
        runs = [runner(bundle) for bundle in bundles]
        times = np.min([[round_ms(run) for run in runs] for _ in range(ROUNDS)], axis=0)
        sizes = [(bundle.path / bundle.manifest.files[0]).stat().st_size for bundle in bundles]
    print(f"int8: {bundles[1].manifest.accuracy}; {bundles[1].manifest.quantization}")
    print(f"size {sizes[1] / sizes[0]:.2f} of fp32's; time {times[1]:.3f} ms, {times[1] / times[0]:.2f} of fp32's")


if __name__ == "__main__":
    main()
