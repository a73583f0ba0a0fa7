"""The memory estimate for a language model, beside the peak of `llama-server` with its context full. Linux only.

python benchmarks/language_memory.py hf://HuggingFaceTB/SmolLM2-135M-Instruct Q8_0:512 Q8_0:2048 Q4_K_M:2048
"""

import re
import sys
import tempfile
from pathlib import Path

from edgekit.language.header import read_header
from edgekit.language.memory import memory_terms, settings_for
from edgekit.language.models import open_language_model
from edgekit.language.programs import serving
from edgekit.language.quantizing import quantize


def main(model: str, *cases: str) -> None:
    with tempfile.TemporaryDirectory() as name:
        original, _ = open_language_model(model).write_lossless(work := Path(name))
        for quantization, context in (case.split(":") for case in cases):
            if not (file := work / f"{quantization}.gguf").exists():
                quantize(original, read_header(original), quantization, file)
            header = read_header(file)
            settings = settings_for(header, int(context))
            with serving(file, settings, work / "log") as server:
                server.likeliest([5 + at % 500 for at in range(settings.context - 2)], 2)
                peak = 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.pid}/status").read_text())[1])
            terms = memory_terms(header, settings)
            estimate = sum(term.bytes for term in terms)
            print(
                f"{quantization:7} {context:>6} tokens: estimate {estimate / 1e6:7.1f} MB, peak {peak / 1e6:7.1f} MB,"
                f" {estimate / peak - 1:+.1%}  ({', '.join(map(str, terms))})",
                flush=True,
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
