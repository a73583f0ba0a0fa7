"""One bundle type and one manifest base, for models of tensors and for language models."""

from pathlib import Path

import pytest
from harness.bundles import small_bundle

import edgekit
from edgekit.bundle.common import RejectedCandidate, group_rejections
from edgekit.bundle.language import LanguageManifest


def test_asking_for_the_wrong_kind_is_a_clear_error():
    tensors, language = small_bundle(), edgekit.Bundle.of(Path("chat"), LanguageManifest.model_construct())
    assert tensors.as_tensors() == tensors and not tensors.is_language
    assert isinstance(language, edgekit.LanguageBundle) and language.is_language
    with pytest.raises(edgekit.InputError, match="does not hold a language model"):
        tensors.as_language()
    with pytest.raises(edgekit.InputError, match="`chat` holds a language model"):
        language.as_tensors()


def test_rejections_of_either_kind_are_grouped_by_reason():
    rejected = [
        *(RejectedCandidate(target="ort", accelerator="cpu", precision=each, reason="big") for each in ("fp32", "w8")),
        *(RejectedCandidate(target="gguf", precision="w4", quantization=each, reason="?") for each in ("Q4_0", "Q2_K")),
    ]
    assert group_rejections(rejected) == [("ort fp32/w8 on cpu", "big"), ("Q4_0, Q2_K", "?")]
    assert list(rejected[0].model_dump(exclude_none=True)) == ["target", "accelerator", "precision", "reason"]
    assert list(rejected[-1].model_dump(exclude_none=True)) == ["target", "precision", "quantization", "reason"]
