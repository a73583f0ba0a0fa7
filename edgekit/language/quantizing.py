"""llama.cpp's quantizations: which ones a `--precision` allows, the predicted size of each, and writing one."""

import re
from dataclasses import replace
from pathlib import Path
from typing import get_args

from edgekit.bundle.language import GgufQuantization, LanguagePrecision
from edgekit.errors import InputError, choices_hint
from edgekit.language.header import Header
from edgekit.language.programs import QUANTIZE, failure, run, threads_for

# Best first. Above Q8_0 a model is no better to speak of, and each token takes twice the memory traffic.
BEST_FIRST = ("Q8_0", "Q6_K", "Q5_K_M", "Q5_K_S", "Q4_K_M", "Q4_K_S", "IQ4_XS", "Q3_K_L", "Q3_K_M", "Q3_K_S", "Q2_K")
_CLASSES: dict[str, LanguagePrecision] = {"F32": "fp32", "F16": "fp16", "BF16": "fp16", "Q8_0": "w8"}
BLOCK = 32  # the fewest weights of a row that any quantization takes together
_TENSOR = re.compile(r"^\[ *\d+/ *\d+\] (\S+) (?:.*-> .*\((\w+)\)\s*$)?", re.MULTILINE)  # and its new type


def precision_of(quantization: str) -> LanguagePrecision:
    return _CLASSES.get(quantization, "w4")


def quantizations_for(precision: str) -> tuple[str, ...]:
    """The quantizations that a `--precision` allows, best first."""
    classes = {"auto": BEST_FIRST, "fp32": ("F32",), "fp16": ("F16",), "w8": BEST_FIRST[:1], "w4": BEST_FIRST[4:]}
    names = {name.lower(): (name,) for name in get_args(GgufQuantization)}
    if not (found := (classes | names).get(str(precision).lower())):
        hint = choices_hint(str(precision), [*classes, *get_args(GgufQuantization)])
        hint = "llama.cpp quantizes weights alone: use `w8`" if precision in ("int8", "a16w8") else hint
        raise InputError(f"`{precision}` is not a `--precision` for a language model", hint)
    return found


def _arguments(file: Path, header: Header, quantization: str) -> list[object]:
    """The quantizer gives up at a row that is not whole blocks, unless it is told to leave that tensor in floats."""
    odd = [name for name, tensor in header.tensors.items() if len(tensor.shape) > 1 and tensor.shape[0] % BLOCK]
    kinds = sorted({re.sub(r"^blk\.\d+\.", "", name) for name in odd if "Q" in quantization})
    return ["--allow-requantize", *(word for kind in kinds for word in ("--tensor-type", f"{kind}=f16")), file]


def predict_header(file: Path, header: Header, quantization: str) -> Header:
    """From a dry run of the quantizer, which picks a larger type where a row is not a multiple of 256."""
    printed = run(QUANTIZE, "--dry-run", *_arguments(file, header, quantization), quantization)
    if not (kinds := _TENSOR.findall(printed)):
        raise failure(QUANTIZE, "error: its dry run names no tensor")
    changed = {name: header.tensors[name]._replace(kind=kind.upper()) for name, kind in kinds if kind}
    return replace(header, tensors=header.tensors | changed)


def quantize(file: Path, header: Header, quantization: str, result: Path) -> None:
    threads = threads_for(header.architecture.parameters)
    run(QUANTIZE, *_arguments(file, header, quantization), result, quantization, threads)
