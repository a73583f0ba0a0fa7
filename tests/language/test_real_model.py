"""SmolLM2, from the hub, against transformers and against its own process's memory."""

import sys

import pytest
from huggingface_hub import hf_hub_download
from language.tiny import MIXED, NEEDS_LLAMA_CPP, PASSAGE, peak_bytes, profile, served

import edgekit

pytestmark = [*NEEDS_LLAMA_CPP, pytest.mark.slow]
REPO = "HuggingFaceTB/SmolLM2-135M-Instruct"
SHORT = {"context": 512, "samples": [PASSAGE[:350]]}


@pytest.mark.needs("transformers", "torch")
def test_unquantized_it_has_the_tokens_and_the_answer_of_transformers():
    import torch
    from tokenizers import Tokenizer
    from transformers import AutoModelForCausalLM, AutoTokenizer

    torch.set_num_threads(1)
    tokenizer, model = AutoTokenizer.from_pretrained(REPO), AutoModelForCausalLM.from_pretrained(REPO, dtype="float32")
    # AutoTokenizer rebuilds this one as GPT-2's, without the step that splits digits off.
    original = Tokenizer.from_file(hf_hub_download(REPO, "tokenizer.json"))
    chat = [{"role": "user", "content": "Explain why the sky is blue."}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
    answer = model.generate(torch.tensor([prompt]), do_sample=False, max_new_tokens=32)[0, len(prompt) :].tolist()
    with served(edgekit.convert(f"hf://{REPO}", device="host", precision="fp32", **SHORT)) as server:
        assert [server.tokens(text, framed=True) for text in MIXED] == [original.encode(text).ids for text in MIXED]
        assert server.tokens(server.ask("/apply-template", messages=chat)["prompt"], framed=True) == prompt
        found = server.ask("/completion", prompt=prompt, n_predict=32, temperature=0, return_tokens=True)
    assert found["tokens"] == answer


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_tighter_budget_picks_a_smaller_quantization_whose_memory_is_as_estimated():
    roomy = edgekit.check(f"hf://{REPO}", device="raspberry-pi-5", context=512).routes[-1]
    limit = roomy.budgets[1].used_bytes / 1e6 - 35
    bundle = edgekit.convert(f"hf://{REPO}", device=profile(memory_mb=limit), **SHORT)
    manifest = bundle.manifest
    assert (roomy.quantization, manifest.quantization) == ("Q8_0", "Q4_K_M")
    assert "Paris" in manifest.golden.answer
    assert 0 < manifest.accuracy.kl_divergence < 0.1
    assert manifest.accuracy.perplexity == pytest.approx(manifest.accuracy.reference_perplexity, rel=0.15)
    with served(bundle) as server:
        server.likeliest(server.tokens(PASSAGE)[:510], 2)
        assert manifest.budget("memory").used_bytes == pytest.approx(peak_bytes(server), rel=0.15)
