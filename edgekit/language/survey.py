"""`edgekit.inspect` for a language model. It neither fetches nor reads a checkpoint's weights."""

import tempfile
from pathlib import Path

from edgekit.bundle.language import LanguageSummary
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
