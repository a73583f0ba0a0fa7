"""`bench`'s times for a language model, over those of llama.cpp's own `llama-bench` with the same settings.

python benchmarks/generation_agreement.py BUNDLE [--threads N]

The two take turns. `llama-bench` reads a prompt, and writes after one as long, with no server, sampler or tokenizer.
"""

import argparse
import json
import statistics
import subprocess

import edgekit
from edgekit.bundle import LanguageBundle, open_bundle
from edgekit.runners.llama_cpp import environment, find_program

PROMPT, OUTPUT, RUNS = 128, 64, 2


def own_ms(bundle: LanguageBundle, threads: int) -> tuple[float, float]:
    """For the whole prompt, and for each token after the first."""
    settings = bundle.manifest.settings
    flags = {
        "-m": bundle.model,
        **dict.fromkeys(("-b", "-ub"), settings.batch),
        **dict.fromkeys(("-ctk", "-ctv"), settings.kv_type),
        "-fa": int(settings.flash_attention),
        "-t": threads,
        "-r": RUNS,
        "-o": "json",
    }
    command = [find_program("llama-bench"), *(str(part) for pair in flags.items() for part in pair)]
    pools = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(threads))

    def ms(prompt: int, output: int, depth: int) -> float:
        lengths = ["-p", str(prompt), "-n", str(output), "-d", str(depth)]
        done = subprocess.run([*command, *lengths], capture_output=True, check=True, env=environment() | pools)
        return json.loads(done.stdout)[0]["avg_ns"] / 1e6

    return ms(PROMPT, 0, 0), ms(0, OUTPUT - 1, PROMPT) / (OUTPUT - 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("bundle")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    bundle, ours, theirs = open_bundle(arguments.bundle).as_language(), [], []
    for _ in range(arguments.rounds):
        found = edgekit.bench(
            bundle, threads=arguments.threads, prompt_tokens=PROMPT, output_tokens=OUTPUT, runs=RUNS, meter="none"
        )
        assert found.generation and found.generation.per_token_ms
        ours.append((found.generation.first_token_ms.mean, found.generation.per_token_ms.mean))
        theirs.append(own_ms(bundle, arguments.threads))
    for at, name in enumerate(("first token", "each token")):
        mine, own = (statistics.median(times[at] for times in side) for side in (ours, theirs))
        ratios = sorted(a[at] / b[at] for a, b in zip(ours, theirs, strict=True))
        print(
            f"{name}: {mine:.4g} ms against {own:.4g} ms, {mine / own:.3f}; rounds {ratios[0]:.2f} to {ratios[-1]:.2f}"
        )


if __name__ == "__main__":
    main()
