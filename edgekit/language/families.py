"""The architectures that edgekit converts, and how each departs from Llama's."""

from dataclasses import dataclass, field
from typing import Any

from edgekit.errors import RefusedError


@dataclass(frozen=True)
class Family:
    name: str  # llama.cpp's
    defaults: dict[str, Any] = field(default_factory=dict)  # what transformers takes for a key that a config omits
    activations: tuple[str, ...] = ("silu", "swish")
    is_gemma: bool = False  # its norms scale by 1 + weight
    head_norms: bool = False  # on queries and keys
    window_period: int = 0  # each n-th layer sees everything and the rest a sliding window; such have four norms
    rope_types: tuple[str, ...] = ("linear", "yarn")
    may_untie: bool = True
    large_depth: int = 0  # at this many layers llama.cpp scales attention by the width, not by the head's size


_GELU = ("gelu_pytorch_tanh", "gelu_new", "gelu_fast")
_QWEN = {"num_key_value_heads": 32, "max_position_embeddings": 32768, "max_window_layers": 28, "sliding_window": 4096}
_GEMMA = {"head_dim": 256, "tie_word_embeddings": True, "max_position_embeddings": 8192, "num_key_value_heads": 16}
_WINDOWED = _GEMMA | {"num_attention_heads": 8, "num_key_value_heads": 4, "sliding_window": 4096}

FAMILIES = {  # by `model_type`
    "llama": Family("llama", rope_types=("linear", "yarn", "llama3")),
    "qwen2": Family("qwen2", _QWEN),
    "qwen3": Family("qwen3", _QWEN | {"head_dim": 128}, head_norms=True),
    # Gemma's first configs say `gelu`, and mean the tanh form.
    "gemma": Family("gemma", _GEMMA, (*_GELU, "gelu"), is_gemma=True, rope_types=("linear",), may_untie=False),
    "gemma2": Family(
        "gemma2",
        _WINDOWED | {"attn_logit_softcapping": 50.0, "final_logit_softcapping": 30.0},
        _GELU,
        is_gemma=True,
        window_period=2,
        rope_types=("linear",),
        may_untie=False,
        large_depth=46,
    ),
    "gemma3_text": Family(
        "gemma3",
        _WINDOWED | {"max_position_embeddings": 131072, "vocab_size": 262208, "rope_theta": 1e6},
        _GELU,
        is_gemma=True,
        head_norms=True,
        window_period=6,
        rope_types=("linear",),
        large_depth=62,
    ),
}
BY_NAME = {family.name: family for family in FAMILIES.values()}


def unsupported_architecture(label: str, architecture: str) -> RefusedError:
    hint = "the gguf target takes Llama, Qwen 2 and 3, and Gemma 1 to 3; for another target, name an `.onnx` file"
    return RefusedError(f"`{label}` has the architecture {architecture}, which edgekit does not convert to gguf", hint)


def unsupported_setting(key: str, value: object) -> RefusedError:
    message = f"the config sets `{key}` to {value!r}, which changes the computation in a way that llama.cpp cannot"
    return RefusedError(message, "use a variant of the model without it")
