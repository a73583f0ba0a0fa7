"""Each family and setting, with llama.cpp's probabilities held to those of transformers."""

import json
from pathlib import Path

import numpy as np
import pytest
from language.tiny import NEEDS_LLAMA_CPP, SIZES, add_tokenizer, pieces, served, write_json

import edgekit

pytestmark = [*NEEDS_LLAMA_CPP, pytest.mark.needs("transformers", "torch"), pytest.mark.slow]

LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
SHORT = {"original_max_position_embeddings": 64}
YARN = {"rope_type": "yarn", "factor": 64.0} | SHORT
GEMMA = {"head_dim": 32, "sliding_window": 16}
GEMMA3_ROPE = {
    "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 5e4},
    "sliding_attention": {"rope_type": "default", "rope_theta": 300.0},
}
CASES = {
    "llama": ("Llama", {"attention_bias": True, "mlp_bias": True, "rms_norm_eps": 0.01}),
    "llama 3": ("Llama", {"rope_parameters": LLAMA3 | SHORT, "tie_word_embeddings": True, "head_dim": 32}),
    "llama, linear": ("Llama", {"rope_parameters": {"rope_type": "linear", "factor": 4.0, "rope_theta": 500.0}}),
    "qwen2, yarn": ("Qwen2", {"rope_parameters": YARN}),
    "llama, yarn of its own size": ("Llama", {"rope_parameters": YARN | {"attention_factor": 1.1}}),
    "qwen3, yarn by a ratio": ("Qwen3", {"rope_parameters": YARN | {"mscale": 1.0, "mscale_all_dim": 0.5}}),
    "qwen3": ("Qwen3", {"head_dim": 32, "tie_word_embeddings": True}),
    "gemma": ("Gemma", {"head_dim": 32}),
    "gemma2": ("Gemma2", GEMMA | {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 5.0}),
    "gemma2, with no caps": ("Gemma2", GEMMA | {"attn_logit_softcapping": None, "final_logit_softcapping": None}),
    "gemma3, with a cap": ("Gemma3Text", GEMMA | {"final_logit_softcapping": 3.0}),
    "gemma2, as deep as the largest": ("Gemma2", GEMMA | {"num_hidden_layers": 46, "query_pre_attn_scalar": 64}),
    "gemma3": (
        "Gemma3Text",
        GEMMA | {"num_hidden_layers": 4, "sliding_window_pattern": 3, "rope_parameters": GEMMA3_ROPE},
    ),
}


def random_model(kind, config):
    import torch
    import transformers

    torch.manual_seed(0)
    torch.set_num_threads(1)
    config = getattr(transformers, f"{kind}Config")(**json.loads(json.dumps(SIZES | config)))
    return randomised(transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager"))


def randomised(model):
    """transformers begins with unit norms, no biases and weights too small for attention to matter."""
    for weight in model.parameters():
        weight.data += weight.data.new_empty(weight.shape).normal_() * 0.15
    return model.eval()


def assert_same_probabilities(model, folder="tiny"):
    import torch

    bundle = edgekit.convert(folder, device="host", precision="fp32", context=256)
    tokens = np.random.default_rng(0).integers(4, 600, 200).tolist()
    with torch.no_grad():
        expected = model(torch.tensor([tokens])).logits[0, -1].log_softmax(-1).numpy()
    with served(bundle) as server:
        found = {each["id"]: each["logprob"] for each in server.likeliest(tokens, len(expected))}
    # ggml looks GELU up in a table of fp16; all else is fp32.
    tolerance = 5e-3 if "gemma" in model.config.model_type else 1e-4
    np.testing.assert_allclose([found[token] for token in range(len(expected))], expected, atol=tolerance)
    return bundle


@pytest.mark.parametrize("case", CASES)
def test_llama_cpp_computes_what_transformers_does(case):
    model = random_model(*CASES[case])
    model.save_pretrained("tiny")
    add_tokenizer("tiny", pieces(prefix=False) if "gemma" in case else None)
    assert_same_probabilities(model)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_shards_of_half_precision_lose_nothing_when_read_in_blocks(dtype, monkeypatch):
    import torch

    monkeypatch.setattr("edgekit.language.weights._BLOCK_VALUES", 1500)
    model = random_model("Llama", {})
    for weight in model.parameters():
        weight.data = weight.data.to(getattr(torch, dtype))
    model.save_pretrained("tiny", max_shard_size="100KB")
    add_tokenizer("tiny")
    assert len(list(Path("tiny").glob("*.safetensors"))) > 2
    assert_same_probabilities(model.float())


@pytest.mark.parametrize(
    ("case", "old"),
    [
        ("llama 3", {"rope_scaling": LLAMA3 | SHORT}),
        ("llama, linear", {"rope_theta": 500, "rope_scaling": {"type": "linear", "factor": 4}}),
        (
            "gemma3",
            {
                "rope_theta": 5e4,
                "rope_local_base_freq": 300,
                "rope_scaling": {"rope_type": "linear", "factor": 8},
                "sliding_window_pattern": 3,
            },
        ),
    ],
)
def test_a_config_of_transformers_4_gives_the_same_file(case, old, tmp_path):
    from edgekit.language.models import open_language_model

    random_model(*CASES[case]).save_pretrained("tiny")
    add_tokenizer("tiny")
    new = open_language_model("tiny").write_outline(tmp_path)[0].read_bytes()
    config = json.loads(Path("tiny/config.json").read_text())
    write_json(
        "tiny/config.json", {k: v for k, v in config.items() if k not in ("rope_parameters", "layer_types")} | old
    )
    assert open_language_model("tiny").write_outline(tmp_path)[0].read_bytes() == new


def test_a_gemma_that_sees_images_gives_its_text_model():
    from transformers import Gemma3Config, Gemma3ForConditionalGeneration

    eyes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = Gemma3Config(text_config=SIZES | GEMMA, vision_config=eyes | {"image_size": 32}, mm_tokens_per_image=4)
    model = randomised(Gemma3ForConditionalGeneration(config))
    model.save_pretrained("tiny")
    add_tokenizer("tiny")
    assert "only the text model" in assert_same_probabilities(model).manifest.notes[0]


def test_the_golden_answer_is_that_of_transformers_to_the_templates_prompt():
    import torch
    from transformers import PreTrainedTokenizerFast

    model = random_model("Llama", {})
    model.save_pretrained("tiny")
    add_tokenizer("tiny")
    tokenizer = PreTrainedTokenizerFast.from_pretrained("tiny")
    tokenizer.save_pretrained("tiny")
    assert Path("tiny/chat_template.jinja").is_file()
    golden = edgekit.convert("tiny", device="host", precision="fp32").manifest.golden
    chat = [{"role": "user", "content": "What is the capital of France?"}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
    answer = model.generate(torch.tensor([prompt]), do_sample=False, max_new_tokens=16)[0, len(prompt) :]
    assert (list(golden.prompt_tokens), list(golden.answer_tokens)) == (prompt, answer.tolist())
