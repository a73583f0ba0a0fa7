"""The memory that a manifest gives, over the peak that `edgekit bench` measures on this machine.

python benchmarks/memory_estimate.py [--target NAME]... [--model NAME]... [--precision NAME] [--libraries DIR]

It converts five public models, one of them recurrent, and exits 1 if a manifest gives less than 0.9 of the peak.
"check" is the prediction of `edgekit check`, which runs nothing. Without a libncnn.so, ncnn runs in the Python harness.
"""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

from public_models import MODELS, UNSEEN

import edgekit
from edgekit.targets import find_targets

LEAST_RATIO = 0.9


def measure(name: str, target: str, arguments: argparse.Namespace) -> tuple[float, float, float, str]:
    """In MB: the prediction, the manifest's figure and the peak; then the harness."""
    model = (MODELS | UNSEEN)[name]
    file = model.fetch(arguments.cache)
    flags = {"shape": model.shapes, "const": dict(model.constants), "target": target, "precision": arguments.precision}
    (route,) = edgekit.check(file, device="host", **flags).routes
    with tempfile.TemporaryDirectory() as folder:
        bundle = edgekit.convert(file, device="host", output=Path(folder, "bundle"), **flags)
        found = edgekit.bench(bundle.path, libraries=arguments.libraries, runs=3, meter="none")
    predicted, stated = route.budgets[1].used_bytes, bundle.manifest.budget("memory").used_bytes
    return predicted / 1e6, stated / 1e6, found.peak_memory_mb, found.harness


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    targets = find_targets(lambda target: target.bytes_per_demand)
    parser.add_argument("--target", action="append", choices=targets)
    parser.add_argument("--model", action="append", choices=list(MODELS | UNSEEN))
    parser.add_argument("--precision", default="fp32")
    parser.add_argument("--libraries", action="append", default=[], help="a folder with libncnn.so")
    parser.add_argument("--cache", type=Path, default=Path.home() / ".cache/edgekit-benchmarks")
    arguments = parser.parse_args()
    ratios: dict[str, list[float]] = {}
    print("| Model | Target | Harness | Peak, MB | Manifest | Check |\n|---|---|---|---|---|---|")
    for target in arguments.target or targets:
        for name in arguments.model or UNSEEN:
            predicted, stated, peak, harness = measure(name, target, arguments)
            ratios.setdefault(target, []).append(stated / peak)
            figures = f"{peak:.1f} | {stated / peak:.2f} | {predicted / peak:.2f}"
            print(f"| {name} | {target} | {harness} | {figures} |", flush=True)
    for target, own in ratios.items():
        print(f"{target}: {min(own):.2f} to {max(own):.2f}, median {statistics.median(own):.2f} of {len(own)}")
    sys.exit(min(map(min, ratios.values())) < LEAST_RATIO)


if __name__ == "__main__":
    main()
