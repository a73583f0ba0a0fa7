"""`edgekit.inspect` for a language model. It neither fetches nor reads a checkpoint's weights."""

import tempfile
from pathlib import Path

from edgekit.bundle.language import LanguageSummary
from edgekit.language.models import GgufFile, LanguageModel


def summarise(model: LanguageModel) -> LanguageSummary:
    with tempfile.TemporaryDirectory() as work:
        _, header = model.write_outline(Path(work))
    is_file = isinstance(model, GgufFile)
    return LanguageSummary(
        name=model.label,
        architecture=header.architecture,
        notes=tuple(model.notes()),
        quantization=header.quantization if is_file else None,
        tensor_types=header.bytes_by_type if is_file else None,
    )
