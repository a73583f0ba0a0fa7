"""`bench --on http://...` beside the timings that `llama-server` logs for the very same requests.

python benchmarks/server_agreement.py BUNDLE [--runs N] [--concurrency 1 4]

It fails if a median is more than 10% from the server's. With several clients the first token is shown and not judged:
the server's clock starts only when it turns to a prompt, and a client's also counts the wait for that.
"""

import argparse
import os
import re
import sys
import tempfile
from pathlib import Path
from statistics import median

import edgekit
from edgekit.bundle import LanguageBundle, open_bundle
from edgekit.bundle.language import LlamaSettings
from edgekit.language.programs import serving

TIMINGS = re.compile(r"prompt eval time = +([\d.]+) ms.*?eval time = +([\d.]+) ms / +(\d+) tokens", re.DOTALL)


class Slots(LlamaSettings):
    """One for each client."""

    slots: int

    @property
    def server_flags(self) -> list[str]:
        return [*self.flags, "--parallel", str(self.slots)]


def compared(bundle: LanguageBundle, concurrency: int, runs: int, log: Path) -> dict[str, tuple[float, float]]:
    with serving(bundle.model, Slots(**dict(bundle.manifest.settings), slots=concurrency), log) as server:
        os.environ["EDGEKIT_API_KEY"] = server.key
        found = edgekit.bench(bundle, on=f"http://127.0.0.1:{server.port}", concurrency=concurrency, runs=runs)
    assert found.latency_ms and found.generation and found.generation.per_token_ms and found.latency_ms.runs == runs
    logged = [tuple(map(float, each)) for each in TIMINGS.findall(log.read_text(errors="replace"))[-runs:]]
    return {
        "first token": (found.generation.first_token_ms.p50, median(prompt for prompt, _, _ in logged)),
        # As the server prints it. It divides by all tokens, though its clock starts at the first.
        "each token": (found.generation.per_token_ms.p50, median(rest / tokens for _, rest, tokens in logged)),
        "whole answer": (found.latency_ms.p50, median(prompt + rest for prompt, rest, _ in logged)),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("bundle")
    parser.add_argument("--runs", type=int, default=12)
    parser.add_argument("--concurrency", type=int, nargs="+", default=[1, 4])
    arguments = parser.parse_args()
    bundle, worst = open_bundle(arguments.bundle).as_language(), 0.0
    for concurrency in arguments.concurrency:
        with tempfile.TemporaryDirectory() as work:
            pairs = compared(bundle, concurrency, arguments.runs, Path(work, "log"))
        for name, (ours, theirs) in pairs.items():
            if concurrency == 1 or name != "first token":
                worst = max(worst, abs(ours / theirs - 1))
            print(f"{concurrency} at a time, {name}: {ours:.1f} ms against {theirs:.1f} ms, {ours / theirs - 1:+.1%}")
    return worst > 0.1


if __name__ == "__main__":
    sys.exit(main())
