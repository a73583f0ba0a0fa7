"""What a conversion costs: CPU time and peak memory of the whole command, its children included. Linux only.

python benchmarks/conversion_cost.py [MODEL [FLAGS FOR edgekit convert...]]
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time

from meter import conversion

from edgekit.targets import TARGETS

DEFAULT = ["hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx", "--shape", "input_ids=1x128"]
RUNS = 3


def help_seconds() -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "edgekit", "--help"], stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start


def main() -> None:
    model = sys.argv[1:] or DEFAULT
    print(f"Medians of {RUNS} runs on {os.cpu_count()} cores")
    print(f"--help     {statistics.median(help_seconds() for _ in range(RUNS)):5.2f} s of wall time")
    with tempfile.TemporaryDirectory() as folder:
        for target in TARGETS:
            arguments = [*model, "--device", "host", "--target", target, "--precision", "fp32", "-o", folder]
            costs = [conversion(*arguments) for _ in range(RUNS)]
            seconds, peak = (statistics.median(cost[figure] for cost in costs) for figure in range(2))
            print(f"{target:10} {seconds:5.2f} s of CPU, {peak:5.0f} MB")


if __name__ == "__main__":
    main()
