"""The quantizations to try for a device, best first: their estimated budgets, and what to change when none fits."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from edgekit.bundle.common import BudgetTerm, BudgetUse, describe_excess
from edgekit.bundle.language import GGUF
from edgekit.device_profiles import Profile
from edgekit.device_profiles.runtime_sizes import library_sizes
from edgekit.errors import InputError, RefusedError
from edgekit.language.header import Header
from edgekit.language.memory import CONTEXT_STEP, memory_terms, settings_for
from edgekit.language.quantizing import BEST_FIRST, BLOCK, precision_of, predict_header, quantizations_for

DEFAULT_CONTEXT = 2048
SHORTEST_CONTEXT = 32


@dataclass(frozen=True)
class GgufCandidate:
    quantization: str
    header: Header
    file_bytes: int | None = None  # known once the file is written

    def budgets(self, profile: Profile, context: int) -> tuple[BudgetUse, BudgetUse]:
        size = self.file_bytes or self.header.size + self.header.weight_bytes
        package = [BudgetTerm(name="model", bytes=size, basis="measured" if self.file_bytes else "predicted")]
        libraries = library_sizes(profile, GGUF, "cpu").items()
        package += [BudgetTerm(name=name, bytes=size, basis=basis) for name, (size, basis) in libraries]
        memory = memory_terms(self.header, settings_for(self.header, context))
        return (
            BudgetUse.of("package", profile.budget.package_mb, package),
            BudgetUse.of("memory", profile.budget.memory_mb, memory),
        )

    def excess(self, profile: Profile, context: int) -> str:
        return describe_excess(self.budgets(profile, context))


@dataclass
class GgufCandidates:
    """The quantizations that a `--precision` allows. Each size is estimated only when its turn comes."""

    file: Path
    header: Header
    precision: str
    _known: dict[str, GgufCandidate] = field(default_factory=dict)

    def __iter__(self) -> Iterator[GgufCandidate]:
        least = math.inf
        for name in self._names():
            if name not in self._known:
                is_own = self.header.is_quantized and name == self.header.quantization
                header = self.header if is_own else predict_header(self.file, self.header, name)
                self._known[name] = GgufCandidate(name, header)
            if (size := self._known[name].header.weight_bytes) < least:  # a worse one must at least save memory
                least = size
                yield self._known[name]

    def _names(self) -> Sequence[str]:
        names, own, asked = quantizations_for(self.precision), self.header.quantization, self.precision.lower()
        if (width := self.header.number("embedding_length")) % BLOCK and "Q" in names[0]:
            if asked == "auto":
                return quantizations_for("fp16")
            message = f"llama.cpp quantizes rows in blocks of {BLOCK}, and this model's rows are {width} long"
            raise RefusedError(message, "use `--precision fp16`")
        if not self.header.is_quantized:
            return names
        if asked == "auto" or (asked == "w4" and re.search("Q[1-4]", own)):
            return (own, *names)
        if precision_of(names[0]) not in ("w4", precision_of(own)):
            message = f"the file is {own} already, and {names[0]} would be larger and no better"
            raise InputError(message, "drop `--precision`, or name the unquantized model")
        return names


def check_request(profiles: Sequence[Profile], precision: str) -> None:
    """Refuse a bad `--precision`, or a device without llama.cpp, before anything is fetched."""
    quantizations_for(precision)
    if profile := next((profile for profile in profiles if not profile.gguf), None):
        hint = "if llama.cpp runs on it, put `gguf = true` at the top of a profile of your own; or use `--device host`"
        raise InputError(f"`{profile.name}` takes no language models: it has no gguf route", hint)


def resolve_context(context: int | None, header: Header) -> int:
    trained = header.architecture.trained_context
    if context is None:
        return min(DEFAULT_CONTEXT, trained)
    if type(context) is not int or not SHORTEST_CONTEXT <= context <= trained:
        hint = f"give from {SHORTEST_CONTEXT} to {trained} tokens, which is the longest that the model was made for"
        raise InputError(f"`--context` cannot be {context!r}", hint)
    return context


def explain_no_fit(
    label: str, tried: Sequence[GgufCandidate], profile: Profile, context: int, precision: str
) -> RefusedError:
    smallest = min(tried, key=lambda candidate: candidate.header.weight_bytes)
    message = (
        f"no build of `{label}` fits `{profile.name}` with a context of {context} tokens: in {smallest.quantization}"
        f"{', the smallest,' * (len(tried) > 1)} {smallest.excess(profile, context)}"
    )
    over = [budget for budget in smallest.budgets(profile, context) if budget.excess]
    needs = " and ".join(f"`{budget.name}_mb = {math.ceil(budget.used_bytes / 1e6)}`" for budget in over)
    fixes = [f"raise the budget to {needs}"]
    shorter = reversed(range(CONTEXT_STEP, context, CONTEXT_STEP))
    if fitting := next((tokens for tokens in shorter if not smallest.excess(profile, tokens)), None):
        fixes.insert(0, f"`--context {fitting}` would fit")
    if precision.lower() not in ("auto", "w4", BEST_FIRST[-1].lower()):
        fixes.append("drop `--precision` to try smaller quantizations")
    return RefusedError(message, "; or ".join([*fixes, "take a smaller model"]))
