"""`edgekit.inspect` and `edgekit.check` for a language model. Neither fetches or reads a checkpoint's weights."""

import tempfile
from pathlib import Path

from edgekit.bundle.language import LanguageSummary
from edgekit.bundle.manifest import Budget
from edgekit.device_profiles import Profile
from edgekit.language.choice import Candidates, nothing_fits, settle_context
from edgekit.language.models import GgufFile, Model


def summarise(model: Model) -> LanguageSummary:
    with tempfile.TemporaryDirectory() as work:
        _, header = model.outline(Path(work))
    is_file = isinstance(model, GgufFile)
    return LanguageSummary(
        name=model.label,
        architecture=header.architecture,
        notes=tuple(model.notes()),
        quantization=header.quantization if is_file else None,
        tensor_types=header.bytes_by_type if is_file else None,
    )


def weigh(
    model: Model, profile: Profile, precision: str, context: int | None
) -> tuple[dict[str, tuple[Budget, ...]], str | None]:
    """The budgets of each quantization as far as the first that fits, and what to change if none does."""
    found: dict[str, tuple[Budget, ...]] = {}
    with tempfile.TemporaryDirectory() as work:
        candidates = Candidates(*model.outline(Path(work)), precision)
        context = settle_context(context, candidates.header)
        for candidate in candidates:
            found[candidate.quantization] = candidate.budgets(profile, context)
            if not candidate.excess(profile, context):
                return found, None
        refusal = nothing_fits(model.label, list(candidates), profile, context, precision)
    return found, f"{refusal.message}; {refusal.hint}"
