"""Tiny language models with random weights, and tokenizers of each kind that the real ones have."""

import io
import json
import re
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import edgekit

NEEDS_LLAMA_CPP = [
    pytest.mark.needs("gguf", "safetensors", "sentencepiece", "tokenizers"),
    pytest.mark.needs_program("llama-quantize", "llama-server", "llama-perplexity"),
]
PASSAGE = (Path(edgekit.__file__).parent / "language/passage.md").read_text(encoding="utf-8")
CORPUS = [PASSAGE, "12345678 2031 567 ... they'RE we'll  a   b    c\n\n\tcamelCase HTTPServer 今天天气 лиса " * 20]
SPECIAL = ["<unk>", "<s>", "</s>", "<|turn|>"]
TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}<|turn|>{{ m.role }}\n{{ m.content }}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}"
)
SIZES = {
    "vocab_size": 640,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 4096,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
MIXED = [  # none of these is among the texts that `convert` checks
    "Wir müssen 2048 Äpfel zählen; l'été dernier, 3,50 € suffisaient. İstanbul'da yağmur var.",
    "Привіт, світе! Ελληνικά 漢字とカタカナ 한국어 문장 ภาษาไทย हिन्दी বাংলা العربية עברית አማርኛ",
    "x=[i**2 for i in range(10)]\n\tprint(f'{x!r}')   # DON'T\r\n\n\n      end ",
    "🧑\u200d🚀🎉 → ∑ 𝔘 ①②③ 1234567 3.14159 they're HTTPServer",  # noqa: RUF001
]
LLAMA3_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


@cache
def byte_level(split=LLAMA3_SPLIT, ignore_merges=True, nfc=False, begins=True):
    """As `tokenizer.json`. It is trained on unsplit text, so that a wrong way of splitting gives other tokens."""
    from tokenizers import Regex, Tokenizer, decoders, models, normalizers, processors, trainers
    from tokenizers import pre_tokenizers as pre

    tokenizer, unsplit = Tokenizer(models.BPE()), pre.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer, tokenizer.decoder = unsplit, decoders.ByteLevel()
    options = {"initial_alphabet": pre.ByteLevel.alphabet(), "max_token_length": 5, "show_progress": False}
    tokenizer.train_from_iterator(CORPUS, trainers.BpeTrainer(vocab_size=600, special_tokens=SPECIAL, **options))
    words = pre.ByteLevel(add_prefix_space=False)
    steps = {"words": [words], "digits": [pre.Digits(individual_digits=True), words]}
    tokenizer.pre_tokenizer = pre.Sequence(steps.get(split) or [pre.Split(Regex(split), "isolated"), unsplit])
    tokenizer.model.ignore_merges = ignore_merges
    if nfc:
        tokenizer.normalizer = normalizers.NFC()
    if begins:
        tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    tokenizer.add_tokens(["<think>"])
    return tokenizer.to_str()


@cache
def pieces(prefix=True):
    """As `tokenizer.model`."""
    from sentencepiece import SentencePieceTrainer

    SentencePieceTrainer.train(
        sentence_iterator=(line for text in CORPUS for line in text.splitlines()),
        model_writer=(written := io.BytesIO()),
        vocab_size=600,
        model_type="bpe",
        byte_fallback=True,
        add_dummy_prefix=prefix,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        allow_whitespace_only_pieces=True,
        control_symbols=SPECIAL[3:],
        num_threads=1,
        minloglevel=2,
    )
    return written.getvalue()


def write_json(file, content):
    Path(file).write_text(json.dumps(content), encoding="utf-8")


def edit_json(file, **changes):
    write_json(file, json.loads(Path(file).read_text(encoding="utf-8")) | changes)


def add_tokenizer(folder, tokenizer=None):
    tokenizer = tokenizer or byte_level()
    name, content = (
        ("tokenizer.json", tokenizer.encode()) if isinstance(tokenizer, str) else ("tokenizer.model", tokenizer)
    )
    Path(folder, name).write_bytes(content)
    write_json(
        Path(folder, "tokenizer_config.json"), {"bos_token": "<s>", "eos_token": "</s>", "chat_template": TEMPLATE}
    )


def checkpoint(folder="tiny", tokenizer=None, **config):
    """A folder as transformers saves one, made without it."""
    from safetensors.numpy import save_file

    from edgekit.language.models import open_language_model
    from edgekit.language.weights import weight_specs

    (folder := Path(folder)).mkdir(parents=True)
    write_json(folder / "config.json", {"model_type": "llama", **SIZES, **config})
    add_tokenizer(folder, tokenizer)
    random = np.random.default_rng(0)
    weights = {
        spec.source: (len(spec.shape) == 1) + random.standard_normal(spec.shape, np.float32) / spec.shape[-1] ** 0.5
        for spec in weight_specs(open_language_model(folder).config)
    }
    save_file({name: value.astype(np.float16) for name, value in weights.items()}, folder / "model.safetensors")
    return folder


def profile(name="small", **budget):
    lines = "".join(f"{key} = {value}\n" for key, value in budget.items())
    Path(f"{name}.toml").write_text(f'extends = "raspberry-pi-5"\n[budget]\n{lines}')
    return f"{name}.toml"


def peak_bytes(server):
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.pid}/status").read_text())[1])


def served(bundle):
    from edgekit.language.programs import serving

    return serving(bundle.model, bundle.manifest.settings, Path("server.log"))
