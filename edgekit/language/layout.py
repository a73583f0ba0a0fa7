"""The tensors that a config calls for: each one's name on both sides, its shape, and what is done to it between."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from edgekit.language.config import Config
from edgekit.tensors import Array

EMBEDDING, OUTPUT = "token_embd.weight", "output.weight"


@dataclass(frozen=True)
class Slot:
    name: str
    source: str
    shape: tuple[int, ...]
    rotated: int = 0  # a head's size, where its halves must be interleaved: llama.cpp rotates Llama's neighbours
    offset: float = 0.0
    scale: float = 1.0

    @property
    def needs_fp32(self) -> bool:
        return len(self.shape) == 1 or self.scale != 1

    def converted(self, rows: Array) -> Array:
        """Of any number of whole heads."""
        if self.rotated:
            rows = rows.reshape(-1, 2, self.rotated // 2, *rows.shape[1:]).swapaxes(1, 2).reshape(rows.shape)
        if self.offset or self.scale != 1:
            rows = (rows.astype(np.float32) + self.offset) * self.scale
        return rows


def slots(config: Config) -> Iterator[Slot]:
    table = (config.vocab_size, config.hidden_size)
    yield Slot(EMBEDDING, "model.embed_tokens.weight", table)
    for layer in range(config.num_hidden_layers):
        yield from _layer(config, f"blk.{layer}", f"model.layers.{layer}")
    yield Slot("output_norm.weight", "model.norm.weight", table[1:], offset=config.family.is_gemma)
    if not config.tie_word_embeddings:
        yield Slot(OUTPUT, "lm_head.weight", table)


def idle_slots(config: Config) -> Iterator[Slot]:
    """Those of the layer that is only there for llama.cpp's sake, and is all zeros."""
    for layer in range(config.num_hidden_layers, config.written_layers):
        yield from _layer(config, f"blk.{layer}", "")


def _layer(config: Config, ours: str, theirs: str) -> Iterator[Slot]:
    family, width, inner, head = config.family, config.hidden_size, config.intermediate_size, config.head_size
    queries, keys = config.num_attention_heads * head, config.kv_heads * head
    is_llama = family.name == "llama"
    rotated = head * is_llama
    output_bias, mlp_bias = is_llama and config.attention_bias, is_llama and config.mlp_bias
    input_bias = output_bias or family.name == "qwen2"

    def norm(name: str, source: str, size: int = width, scale: float = 1.0) -> Slot:
        return Slot(f"{ours}.{name}.weight", f"{theirs}.{source}.weight", (size,), 0, family.is_gemma, scale)

    def linear(
        name: str, source: str, shape: tuple[int, int], bias: bool | None, rotated: int = 0, scale: float = 1.0
    ) -> Iterator[Slot]:
        for part, sizes in (("weight", shape), ("bias", shape[:1]))[: 2 if bias else 1]:
            yield Slot(f"{ours}.{name}.{part}", f"{theirs}.{source}.{part}", sizes, rotated, scale=scale)

    yield norm("attn_norm", "input_layernorm")
    scale = 1.0 if family.head_norms else config.query_scale  # a norm would undo it
    yield from linear("attn_q", "self_attn.q_proj", (queries, width), input_bias, rotated, scale)
    yield from linear("attn_k", "self_attn.k_proj", (keys, width), input_bias, rotated)
    yield from linear("attn_v", "self_attn.v_proj", (keys, width), input_bias)
    yield from linear("attn_output", "self_attn.o_proj", (width, queries), output_bias)
    if family.head_norms:
        yield norm("attn_q_norm", "self_attn.q_norm", head, config.query_scale)
        yield norm("attn_k_norm", "self_attn.k_norm", head)
    if family.window_period:
        yield norm("post_attention_norm", "post_attention_layernorm")
        yield norm("post_ffw_norm", "post_feedforward_layernorm")
    yield norm("ffn_norm", "pre_feedforward_layernorm" if family.window_period else "post_attention_layernorm")
    yield from linear("ffn_gate", "mlp.gate_proj", (inner, width), mlp_bias)
    yield from linear("ffn_up", "mlp.up_proj", (inner, width), mlp_bias)
    yield from linear("ffn_down", "mlp.down_proj", (width, inner), mlp_bias)


def rope_divisors(config: Config) -> Array | None:
    """Llama 3 slows its slowest rotations by the whole factor, its fastest not at all, and blends those between."""
    rope = config.rope
    if rope.rope_type != "llama3":
        return None
    frequencies = rope.rope_theta ** -(np.arange(0, config.head_size, 2) / config.head_size)
    turns = config.unscaled_context * frequencies / (2 * math.pi)
    kept = np.interp(turns, [rope.low_freq_factor, rope.high_freq_factor], [0, 1])
    return (1 / (kept + (1 - kept) / rope.factor)).astype(np.float32)
