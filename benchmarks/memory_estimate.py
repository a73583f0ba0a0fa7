"""The memory that bundles predict, over the peak that the native harness measures on this machine.

python benchmarks/memory_estimate.py BUNDLE... [--libraries DIR]
"""

import argparse
import statistics

import edgekit


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("bundles", nargs="+")
    parser.add_argument("--libraries", default=(), help="a folder with libncnn.so")
    arguments = parser.parse_args()
    ratios: dict[str, list[float]] = {}
    for path in arguments.bundles:
        manifest = edgekit.inspect(path)
        predicted = manifest.budget("memory").used_bytes / 1e6
        found = edgekit.bench(path, harness="native", libraries=arguments.libraries, runs=3, meter="none")
        ratios.setdefault(manifest.target, []).append(predicted / found.peak_memory_mb)
        print(f"{path}: {predicted:.1f} MB predicted, {found.peak_memory_mb:.1f} measured; {found.golden}")
    for target, own in ratios.items():
        print(f"{target}: {min(own):.2f} to {max(own):.2f}, median {statistics.median(own):.2f} of {len(own)}")


if __name__ == "__main__":
    main()
