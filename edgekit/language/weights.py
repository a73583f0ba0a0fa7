"""Reads safetensors a block of rows at a time, so that memory does not grow with the model."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import ml_dtypes  # noqa: F401 - teaches NumPy bfloat16
import numpy as np
from safetensors import SafetensorError, safe_open

from edgekit.errors import InputError, RefusedError
from edgekit.language.config import CONFIG, Config
from edgekit.language.files import AGAIN, Files, whole
from edgekit.language.layout import Slot, slots
from edgekit.tensors import Array, shape_text

_SINGLE, _INDEX = "model.safetensors", "model.safetensors.index.json"
_BLOCK_VALUES = 1 << 22
_EMBEDDING, _HEAD = "model.embed_tokens.weight", "lm_head.weight"
_VISION = ("vision_tower.", "multi_modal_projector.")


@dataclass(frozen=True)
class Stored:
    file: Path
    key: str
    dtype: str
    shape: tuple[int, ...]

    def blocks(self, multiple: int = 1) -> Iterator[Array]:
        step = max(_BLOCK_VALUES // math.prod(self.shape[1:]) // multiple, 1) * multiple
        for start in range(0, self.shape[0], step):
            with safe_open(self.file, "np") as opened:  # closing it gives the mapped pages back
                rows = opened.get_slice(self.key)[start : min(start + step, self.shape[0])]
            yield rows


def find_weights(files: Files, config: Config) -> dict[str, Stored]:
    """By each slot's source. A tensor that is missing, of another shape or left over is an error."""
    stored = {_plain_name(each.key, config): each for file in _shards(files) for each in _contents(file)}
    if config.tie_word_embeddings and (head := stored.pop(_HEAD, None)):
        _check_tied(stored.setdefault(_EMBEDDING, head), head)
    wanted = list(slots(config))
    _check_slots(wanted, stored, files.where)
    found = {slot.source: stored.pop(slot.source) for slot in wanted}
    for name, extra in stored.items():
        if not name.endswith("rotary_emb.inv_freq") and not (config.has_vision and any(map(name.count, _VISION))):
            message = f"`{files.where}` has a tensor `{extra.key}`, for which its `{CONFIG}` has no place"
            raise RefusedError(message, "merge any adapter into the weights, and check that the two belong together")
    return found


def _plain_name(key: str, config: Config) -> str:
    return key.replace("language_model.", "", 1) if config.has_vision else key


def _shards(files: Files) -> list[Path]:
    if single := files.find(_SINGLE):
        return [single]
    if not isinstance(listed := files.document(_INDEX).get("weight_map"), dict):
        raise InputError(
            f"`{files.where}` has neither `{_SINGLE}` nor an index of shards; "
            "pickled weights, such as `pytorch_model.bin`, can run code and are never loaded",
            "save the model as safetensors, with transformers' `save_pretrained`",
        )
    shards = []
    for name in sorted(set(map(str, listed.values()))):
        if Path(name).name != name or not (file := files.find(name)):
            raise InputError(f"{files.named(_INDEX)} names `{name}`, which is not beside it", AGAIN)
        shards.append(file)
    return shards


def _contents(file: Path) -> list[Stored]:
    try:
        with safe_open(whole(file), "np") as opened:
            views = {key: opened.get_slice(key) for key in opened.keys()}  # noqa: SIM118 - it is no mapping
            return [Stored(file, key, view.get_dtype(), tuple(view.get_shape())) for key, view in views.items()]
    except SafetensorError as error:
        raise InputError(f"`{file}` is cut short, or is not safetensors: {error}", AGAIN) from error


def _check_tied(embedding: Stored, head: Stored) -> None:
    """Releases of transformers disagree on which of the two wins."""
    if head is not embedding and not (
        head.shape == embedding.shape and all(map(np.array_equal, embedding.blocks(), head.blocks()))
    ):
        message = f"`{CONFIG}` ties `{_HEAD}` to the embedding, but the weights hold two different tensors"
        raise InputError(message, "set `tie_word_embeddings` to false, or save the model again")


def _check_slots(wanted: Sequence[Slot], stored: dict[str, Stored], where: str) -> None:
    hint = f"check that the weights and `{CONFIG}` belong together"
    for slot in wanted:
        if not (found := stored.get(slot.source)):
            raise InputError(f"`{where}` has no tensor `{slot.source}`", hint)
        if found.dtype not in ("F32", "F16", "BF16"):
            raise RefusedError(f"`{found.key}` is {found.dtype}", "give weights in fp32, fp16 or bf16")
        if found.shape != slot.shape:
            raise InputError(f"`{found.key}` is {shape_text(found.shape)}, not {shape_text(slot.shape)}", hint)
