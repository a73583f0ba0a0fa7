"""What a conversion costs: CPU time and peak memory of the whole command, its children included. POSIX only.

python benchmarks/conversion_cost.py [MODEL [FLAGS FOR edgekit convert...]]
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time

from edgekit.converters.base import TARGETS

DEFAULT = ["hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx", "--shape", "input_ids=1x128"]
RUNS = 3
# A child starts with its parent's peak memory, so a bare interpreter launches the command and reports on it.
METER = """import resource, subprocess, sys
status = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss)
sys.exit(status)"""
EDGEKIT = [sys.executable, "-m", "edgekit"]


def cost(arguments: list[str]) -> tuple[float, float]:
    """CPU seconds, and the peak in MB of the largest process."""
    done = subprocess.run([sys.executable, "-S", "-c", METER, *EDGEKIT, *arguments], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    seconds, peak = map(float, done.stdout.split())
    return seconds, peak / (1e6 if sys.platform == "darwin" else 1e3)


def help_seconds() -> float:
    start = time.perf_counter()
    subprocess.run([*EDGEKIT, "--help"], stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start


def main() -> None:
    model = sys.argv[1:] or DEFAULT
    print(f"Medians of {RUNS} runs on {os.cpu_count()} cores")
    print(f"--help     {statistics.median(help_seconds() for _ in range(RUNS)):5.2f} s of wall time")
    with tempfile.TemporaryDirectory() as folder:
        for target in TARGETS:
            arguments = ["convert", *model, "--device", "host", "--target", target, "--precision", "fp32", "-o", folder]
            seconds, peak = map(statistics.median, zip(*(cost(arguments) for _ in range(RUNS)), strict=True))
            print(f"{target:10} {seconds:5.2f} s of CPU, {peak:5.0f} MB")


if __name__ == "__main__":
    main()
