"""The manifest of a language model, which llama.cpp runs on tokens and not on named tensors."""

from collections.abc import Iterator
from typing import Literal

from edgekit.bundle.common import UNKNOWN_ACCURACY, BaseManifest, Findings, group_rejections
from edgekit.documents import JsonRecord
from edgekit.tensors import size_text
from edgekit.vocabulary import Basis

LanguageTarget = Literal["gguf"]
LanguagePrecision = Literal["fp32", "fp16", "w8", "w4"]  # the class of a quantization: w4 is any below 8 bits
GgufQuantization = Literal[  # those of llama.cpp's that need no importance matrix
    "F32", "F16", "BF16", "Q8_0", "Q6_K", "Q5_K_M", "Q5_K_S", "Q5_1", "Q5_0", "Q4_K_M", "Q4_K_S", "Q4_1", "Q4_0",
    "IQ4_NL", "IQ4_XS", "Q3_K_L", "Q3_K_M", "Q3_K_S", "Q2_K",
]  # fmt: skip
GGUF: LanguageTarget = "gguf"


class Architecture(JsonRecord):
    family: str  # llama.cpp's name for it
    parameters: int
    layers: int
    vocabulary: int
    trained_context: int
    tokenizer: str  # llama.cpp's kind of vocabulary, and its pre-tokenizer
    chat_template: bool

    def __str__(self) -> str:
        return (
            f"{self.family}, {self.parameters:,} parameters in {self.layers} layers, for up to "
            f"{self.trained_context:,} tokens; {'with a' if self.chat_template else 'no'} chat template"
        )


class LanguageSummary(JsonRecord):
    """What `inspect` says of a language model that is not a bundle."""

    name: str
    architecture: Architecture
    quantization: str | None = None  # of a GGUF file
    tensor_types: dict[str, int] | None = None
    notes: tuple[str, ...] = ()

    def findings(self) -> Findings:
        weights = [("weights", f"{self.quantization}: {_sizes_text(self.tensor_types)}")] if self.tensor_types else []
        return [("vocabulary", f"{self.architecture.vocabulary:,} tokens, as {self.architecture.tokenizer}"), *weights]


def _sizes_text(tensor_types: dict[str, int]) -> str:
    return ", ".join(f"{size_text(size)} in {kind}" for kind, size in tensor_types.items())


class LlamaSettings(JsonRecord):
    """What the memory figure assumes, and so what the app must set."""

    context: int  # n_ctx, for one sequence
    batch: int  # n_batch and n_ubatch
    kv_type: str = "f16"
    flash_attention: bool = True
    repack: bool = False  # use_extra_bufts: weights are laid out anew for the CPU's kernels
    mmap: bool = True  # never with `repack`, as those weights would be resident twice
    swa_full: bool = False  # a layer with a sliding window caches only that

    @property
    def flags(self) -> list[str]:
        """For any of llama.cpp's programs that run a model, on the CPU."""
        return [
            *("--ctx-size", str(self.context), "--batch-size", str(self.batch), "--ubatch-size", str(self.batch)),
            *("--cache-type-k", self.kv_type, "--cache-type-v", self.kv_type),
            *("--flash-attn", "on" if self.flash_attention else "off"),
            "--repack" if self.repack else "--no-repack",
            *["--swa-full"] * self.swa_full,
            *("--device", "none", "--fit", "off"),
        ]

    @property
    def variables(self) -> dict[str, str]:
        """`--load-mode` replaced `--mmap`. A build exits on the flag that it lacks, and ignores the variable."""
        return {"LLAMA_ARG_MMAP": str(int(self.mmap)), "LLAMA_ARG_LOAD_MODE": "mmap" if self.mmap else "none"}

    @property
    def server_flags(self) -> list[str]:
        """Left to itself, `llama-server` has four slots, and keeps gigabytes of earlier prompts."""
        return [*self.flags, "--parallel", "1", "--cache-ram", "0", "--ctx-checkpoints", "0"]


class GoldenAnswer(JsonRecord):
    """What this bundle's own file answered when it was converted, with the likeliest token taken at each step."""

    prompt: str  # in the chat template if there is one, and without the token that llama.cpp puts first by itself
    prompt_tokens: tuple[int, ...]  # all that the model was fed
    answer: str
    answer_tokens: tuple[int, ...]
    sure_tokens: int  # how many leading tokens won by a wide margin, and so must be the same on any device
    sure_answer: str  # their text

    def __str__(self) -> str:
        return f"answers {self.answer!r}"


class TokenCheck(JsonRecord):
    """llama.cpp gave the original tokenizer's tokens for all of these."""

    texts: int
    tokens: int
    normal_form: Literal["NFC"] | None = None  # the original brings text to this form first, and llama.cpp does not

    def __str__(self) -> str:
        return f"{self.tokens:,} tokens in {self.texts} texts equal the original tokenizer's"


class Quality(JsonRecord):
    """Of the next token's distribution, by `llama-perplexity` on the converting machine."""

    basis: Basis = "measured"
    text: str  # where it came from
    tokens: int  # that were scored
    perplexity: float
    reference: str | None = None  # the type of the file compared with; absent if the bundle loses nothing of it
    reference_perplexity: float | None = None
    kl_divergence: float | None = None  # the mean, in nats
    same_top_token: float | None = None  # a share

    def __str__(self) -> str:
        figures = f"perplexity {self.perplexity:.4g}"
        if self.reference:
            figures += (
                f" against {self.reference_perplexity:.4g} in {self.reference}, KL divergence "
                f"{self.kl_divergence:.2g}, the same top token {self.same_top_token:.1%} of the time"
            )
        return f"{figures}; {self.basis} on {self.tokens:,} tokens of {self.text}"


class LanguageManifest(BaseManifest):
    target: LanguageTarget = GGUF
    precision: LanguagePrecision
    quantization: str  # llama.cpp's name for the file's type, such as Q4_K_M
    tensor_types: dict[str, int]  # bytes of each type, since a file mixes several
    architecture: Architecture
    settings: LlamaSettings
    golden: GoldenAnswer
    tokenizer: TokenCheck | None = None  # absent where the source is GGUF, and so has no other tokenizer
    accuracy: Quality | None = None  # absent only for a ready file

    @property
    def build(self) -> str:
        return f"{self.target} {self.quantization} on cpu"

    def find_faults(self) -> Iterator[str]:
        yield from super().find_faults()
        if not self.accuracy and not self.ready:
            yield "`accuracy` is missing"

    def findings(self) -> Findings:
        lines = [("model", str(self.architecture)), ("weights", _sizes_text(self.tensor_types))]
        lines += [("accuracy", str(self.accuracy or UNKNOWN_ACCURACY))]
        lines += [("tokenizer", str(self.tokenizer))] if self.tokenizer else []
        lines += [("golden", str(self.golden)), ("settings", " ".join(self.settings.flags))]
        lines += [("environment", " ".join(map("=".join, self.settings.variables.items())))]
        lines += [(budget.name, str(budget)) for budget in self.budgets]
        return lines + [("rejected", f"{who}: {why}") for who, why in group_rejections(self.lost)]
