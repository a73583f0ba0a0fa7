"""The settings that an app should run a file with, and the memory that llama.cpp then takes with its context full."""

from gguf import GGML_QUANT_SIZES, GGMLQuantizationType

from edgekit.bundle.common import BudgetTerm
from edgekit.bundle.language import LlamaSettings
from edgekit.language.families import BY_NAME
from edgekit.language.header import EMBEDDING, OUTPUT, Header

CONTEXT_STEP = 256  # llama.cpp rounds a cache up to this
_BATCH = 128  # a CPU is no faster with more, and the buffers grow with it

# Fitted to `llama-server` on Linux by benchmarks/language_memory.py.
_PROCESS_BYTES = 46_000_000
_BYTES_A_TOKEN = 220
_BYTES_A_MERGE = 170


def settings_for(header: Header, context: int) -> LlamaSettings:
    exact = header.bytes_by_type.keys() == {"F32"}  # flash attention computes in fp16
    # Repacking would copy an embedding that is also the output layer, on some CPUs and not on others.
    repack = OUTPUT in header.tensors and header.is_quantized
    return LlamaSettings(
        context=context,
        batch=min(_BATCH, context),
        kv_type="f32" if exact else "f16",
        flash_attention=not exact,
        repack=repack,
        mmap=not repack,
    )


def memory_terms(header: Header, settings: LlamaSettings) -> list[BudgetTerm]:
    tokens, merges = header.tensors[EMBEDDING].shape[-1], len(header.keys.get("tokenizer.ggml.merges", ()))
    sizes = {
        "weights": header.weight_bytes,
        "KV cache": _cache_bytes(header, settings),
        "buffers": _buffer_bytes(header, settings),
        "runtime": _PROCESS_BYTES + tokens * _BYTES_A_TOKEN + merges * _BYTES_A_MERGE,
    }
    return [BudgetTerm(name=name, bytes=size, basis="predicted") for name, size in sizes.items()]


def _cells(tokens: int) -> int:
    return tokens + -tokens % CONTEXT_STEP


def _head_size(header: Header, side: str) -> int:
    usual = header.number("embedding_length") // header.number("attention.head_count")
    return header.number(f"attention.{side}_length", usual)


def _cache_bytes(header: Header, settings: LlamaSettings) -> int:
    heads = header.number("attention.head_count_kv", header.number("attention.head_count"))
    values, size = GGML_QUANT_SIZES[GGMLQuantizationType[settings.kv_type.upper()]]
    cell = heads * (_head_size(header, "key") + _head_size(header, "value")) * size // values
    layers, family = header.number("block_count"), BY_NAME[header.family]
    assumed = family.defaults["sliding_window"] if family.name == "gemma2" else 0
    window = header.number("attention.sliding_window", assumed) if family.window_period else 0
    period = header.number("attention.sliding_window_pattern", family.window_period) or layers + 1
    full = layers // period if window else layers
    short = _cells(min(settings.context, window + settings.batch))
    return cell * (full * _cells(settings.context) + (layers - full) * short)


def _buffer_bytes(header: Header, settings: LlamaSettings) -> int:
    """What is touched. llama.cpp reserves logits for a whole batch too, but generating fills only one row of them."""
    width, inner, heads = map(header.number, ("embedding_length", "feed_forward_length", "attention.head_count"))
    cells = _cells(settings.context)
    row = 4 * width + 3 * inner + cells * (2 if settings.flash_attention else heads + 1)
    widened = width * inner if header.bytes_by_type.keys() != {"F32"} else 0  # one matrix, for a BLAS library
    return 4 * (settings.batch * row + widened)
