"""Writes a checkpoint as GGUF, with no loss."""

import math
import os
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
from gguf import GGML_QUANT_VERSION, GGMLQuantizationType, GGUFWriter, LlamaFileType, RopeScalingType, TokenType

from edgekit.errors import InputError
from edgekit.language.config import CheckpointConfig
from edgekit.language.vocabulary import Chat, Vocabulary
from edgekit.language.weights import StoredTensor, WeightSpec, padding_specs, rope_divisors, weight_specs
from edgekit.tensors import Array

_NO_CAP = 2.0**20  # so far above any logit that it changes none
_TYPES = {"F32": ("float32", "ALL_F32"), "F16": ("float16", "MOSTLY_F16"), "BF16": ("bfloat16", "MOSTLY_BF16")}


@dataclass
class _LazyTensor:
    """Stands for an array, of which the writer uses only `nbytes` and `tofile`."""

    kind: str
    shape: tuple[int, ...]
    blocks: Iterable[Array]

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(_TYPES[self.kind][0])

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def tofile(self, file: IO[bytes]) -> None:
        for rows in self.blocks:
            file.write(np.ascontiguousarray(rows, self.dtype).view(np.uint8).data)


def write_gguf(
    file: Path,
    name: str,
    config: CheckpointConfig,
    vocabulary: Vocabulary,
    chat: Chat,
    weights: dict[str, StoredTensor] | None,
) -> None:
    """Without `weights` the tensors are a hole in the file, which is enough for the quantizer's dry run."""
    kinds = {each.dtype for each in weights.values() if len(each.shape) > 1} if weights else {"F16"}
    kind = kinds.pop() if len(kinds) == 1 else "F32"
    streams: dict[str, _LazyTensor] = {}
    for spec in weight_specs(config):
        blocks = _convert_blocks(spec, weights[spec.source]) if weights else ()
        streams[spec.name] = _LazyTensor("F32" if spec.needs_fp32 else kind, spec.shape, blocks)
    for spec in padding_specs(config):
        streams[spec.name] = _LazyTensor("F32", spec.shape, map(np.zeros, [spec.shape]))
    if (divisors := rope_divisors(config)) is not None:
        streams["rope_freqs.weight"] = _LazyTensor("F32", divisors.shape, [divisors])
    with closing(GGUFWriter(file, config.family.name)) as writer:
        writer.add_name(name)
        writer.add_file_type(LlamaFileType[_TYPES[kind][1]])
        writer.add_quantization_version(GGML_QUANT_VERSION)
        _add_sizes(writer, config)
        _add_attention(writer, config)
        _add_tokenizer(writer, vocabulary, chat, config.vocab_size)
        for key, stream in streams.items():
            writer.add_tensor_info(key, stream.shape, stream.dtype, stream.nbytes, GGMLQuantizationType[stream.kind])
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        for stream in streams.values() if weights else ():
            writer.write_tensor_data(stream)
    if not weights:
        padded = (writer.ggml_pad(size, writer.data_alignment) for size in (1, *(s.nbytes for s in streams.values())))
        os.truncate(file, file.stat().st_size + sum(padded))


def _convert_blocks(spec: WeightSpec, stored: StoredTensor) -> Iterator[Array]:
    for rows in stored.blocks(spec.rotated or 1):
        if not np.isfinite(rows.astype(np.float32)).all():
            raise InputError(f"`{stored.key}` holds NaN or infinity", "the checkpoint is damaged; use another")
        yield spec.convert(rows)


def _add_sizes(writer: Any, config: CheckpointConfig) -> None:
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.context)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.written_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.kv_heads)
    writer.add_key_length(config.head_size)
    writer.add_value_length(config.head_size)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)


def _add_attention(writer: Any, config: CheckpointConfig) -> None:
    rope = config.rope
    writer.add_rope_dimension_count(config.head_size)
    writer.add_rope_freq_base(rope.rope_theta)
    if rope.rope_type in ("linear", "yarn"):
        writer.add_rope_scaling_type(RopeScalingType(rope.rope_type))
        writer.add_rope_scaling_factor(rope.factor)
        writer.add_rope_scaling_orig_ctx_len(config.unscaled_context)
    if rope.rope_type == "yarn" and rope.magnitude != 1:
        writer.add_rope_scaling_attn_factors(rope.magnitude)
    if config.family.window_period:
        writer.add_sliding_window(config.sliding_window)
        writer.add_sliding_window_pattern(config.window_period)
        writer.add_rope_freq_base_swa(config.window_rope.rope_theta)
    if config.family.name == "gemma2":  # llama.cpp always caps these
        writer.add_attn_logit_softcapping(config.attn_logit_softcapping or _NO_CAP)
        writer.add_final_logit_softcapping(config.final_logit_softcapping or _NO_CAP)
    elif config.family.name == "gemma3" and config.final_logit_softcapping:
        writer.add_final_logit_softcapping(config.final_logit_softcapping)


def _add_tokenizer(writer: Any, vocabulary: Vocabulary, chat: Chat, size: int) -> None:
    tokens = [vocabulary.tokens.get(number) or (f"[PAD{number}]", TokenType.UNUSED) for number in range(size)]
    writer.add_tokenizer_model(vocabulary.kind)
    writer.add_tokenizer_pre(vocabulary.pre_tokenizer)
    writer.add_token_list([text for text, _ in tokens])
    writer.add_token_types([int(kind) for _, kind in tokens])
    if vocabulary.kind == "gpt2":
        writer.add_token_merges(vocabulary.merges or ["none none"])  # llama.cpp needs one; this can never apply
    else:
        writer.add_token_scores([vocabulary.scores.get(number, 0.0) for number in range(size)])
    writer.add_add_space_prefix(vocabulary.space_prefix)
    writer.add_add_bos_token(vocabulary.first is not None)
    writer.add_add_eos_token(False)
    if chat.begin is not None:
        writer.add_bos_token_id(chat.begin)
    adders = (writer.add_eos_token_id, writer.add_eom_token_id, writer.add_eot_token_id)
    for add, number in zip(adders, chat.ends, strict=False):
        add(number)
    if unknown := [number for number, (_, kind) in enumerate(tokens) if kind == TokenType.UNKNOWN]:
        writer.add_unk_token_id(unknown[0])
    if chat.templates:
        writer.add_chat_template([{"name": name, "template": text} for name, text in chat.templates.items()])
