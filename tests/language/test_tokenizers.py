"""Each way that a tokenizer is saved, with llama.cpp's tokens held to the original's."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from language.tiny import (
    CORPUS,
    LLAMA3_SPLIT,
    MIXED,
    NEEDS_LLAMA_CPP,
    TEMPLATE,
    byte_level,
    checkpoint,
    edit_json,
    pieces,
    served,
    write_json,
)

import edgekit
from edgekit.runners.llama_server import completion_request

pytestmark = NEEDS_LLAMA_CPP
QWEN_SPLIT = LLAMA3_SPLIT.replace("{1,3}", "")
TEXTS = [*MIXED, CORPUS[0]]


def convert(folder="tiny"):
    return edgekit.convert(folder, device="host", precision="fp16", context=64)


def assert_same_tokens(encode, texts=TEXTS):
    with served(bundle := convert()) as server:
        assert [server.tokens(text, framed=True) for text in texts] == [encode(text) for text in texts]
    return bundle.manifest


def with_transformers(test):
    return pytest.mark.slow(pytest.mark.needs("transformers")(test))


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({}, "llama-bpe"),
        ({"ignore_merges": False}, "smaug-bpe"),
        ({"split": QWEN_SPLIT, "ignore_merges": False, "nfc": True, "begins": False}, "qwen2"),
        ({"split": "words", "ignore_merges": False}, "gpt-2"),
        ({"split": "digits", "ignore_merges": False}, "smollm"),
    ],
)
def test_byte_level_bpe(options, name):
    from tokenizers import Tokenizer

    checkpoint(tokenizer=byte_level(**options))
    original = Tokenizer.from_file("tiny/tokenizer.json")
    manifest = assert_same_tokens(lambda text: original.encode(text).ids, [*TEXTS, "a<think>b <|turn|> c</s>"])
    assert manifest.architecture.tokenizer == f"gpt2/{name}"
    assert ["NFC" in note for note in manifest.notes] == [True] * ("nfc" in options)
    asked = completion_request(edgekit.LanguageBundle(Path(), manifest), "e\u0301", None)["messages"][0]["content"]
    assert asked == ("\u00e9" if "nfc" in options else "e\u0301")


READ = """
import sys
from edgekit.language.models import open_language_model
for folder in sys.argv[2:]:
    found = vars(open_language_model(folder).vocabulary)
    found["encode"] = found["encode"](sys.argv[1])
    print(ascii({key: sorted(it.items()) if type(it) is dict else sorted(it) if type(it) is set else it
                 for key, it in found.items()}))
"""


@pytest.mark.skipif("EDGEKIT_TEST_TOKENIZERS" not in os.environ, reason="it names a folder with tokenizers 1.x")
def test_tokenizers_1_gives_the_same_vocabularies():
    from tokenizers import Tokenizer

    cut = {"truncation": {"max_length": 4, "strategy": "LongestFirst", "stride": 0, "direction": "Right"}}
    spaced = json.loads(byte_level(ignore_merges=False))
    spaced["model"]["byte_fallback"] = True
    spaced["pre_tokenizer"] = {"type": "Metaspace", "replacement": "\u2581", "prepend_scheme": "first", "split": True}
    saved = {
        "llama": json.dumps(json.loads(byte_level()) | cut),
        "qwen": byte_level(QWEN_SPLIT, ignore_merges=False, nfc=True, begins=False),
        "smollm": byte_level("digits", ignore_merges=False),
        "spaced": json.dumps(spaced),
        "apart": byte_level(),
    }
    for folder, tokenizer in saved.items():
        checkpoint(folder, tokenizer)
        edit_json(
            f"{folder}/tokenizer_config.json", tokenizer_class="Qwen2Tokenizer", extra_special_tokens=["a", "<x>"]
        )
    Tokenizer.from_file("apart/tokenizer.json").model.save("apart")
    Path("apart/tokenizer.json").unlink()

    def read(*first):
        environment = os.environ | {"PYTHONPATH": os.pathsep.join([*first, *sys.path])}
        command = [sys.executable, "-c", READ, "Its 12345 lights<x> <think>were  on</s>", *saved]
        return subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout.splitlines()

    assert len(expected := read()) == len(saved)
    assert read(os.environ["EDGEKIT_TEST_TOKENIZERS"]) == expected


@pytest.mark.parametrize("prefix", [True, False])
def test_sentencepiece(prefix):
    from sentencepiece import SentencePieceProcessor

    checkpoint(tokenizer=pieces(prefix))
    original = SentencePieceProcessor(model_file="tiny/tokenizer.model")
    assert not assert_same_tokens(lambda text: original.encode(text, add_bos=True)).notes


@with_transformers
@pytest.mark.parametrize(("kind", "prefix"), [("LlamaTokenizer", True), ("GemmaTokenizer", False)])
def test_sentencepiece_as_transformers_saves_it(kind, prefix):
    import transformers

    checkpoint(tokenizer=pieces(prefix))
    original = getattr(transformers, kind).from_pretrained("tiny", add_bos_token=True)
    original.add_tokens(["<think>"])
    original.save_pretrained("tiny")
    Path("tiny/tokenizer.model").unlink(missing_ok=True)
    manifest = assert_same_tokens(original.encode, [*TEXTS, *["a<think>b <think> c"] * (not prefix)])
    assert any("beside a special token" in note for note in manifest.notes) == prefix


@with_transformers
@pytest.mark.parametrize("kind", ["Qwen2Tokenizer", "GPT2Tokenizer", "PreTrainedTokenizerFast"])
def test_tokens_that_only_the_settings_add_with_or_without_a_definition(kind):
    import transformers
    from tokenizers import Tokenizer

    checkpoint(tokenizer=byte_level(begins=False))
    first = Tokenizer.from_file("tiny/tokenizer.json").get_vocab_size()
    if kind != "PreTrainedTokenizerFast":
        first -= 1  # `<think>` is not in these two files
        Tokenizer.from_file("tiny/tokenizer.json").model.save("tiny")
        Path("tiny/tokenizer.json").unlink()
    added = {first: {"content": "<tool>", "special": False}, first + 1: {"content": "<|end|>", "special": True}}
    settings = {"tokenizer_class": kind, "added_tokens_decoder": added, "additional_special_tokens": ["<|turn|>"]}
    edit_json("tiny/tokenizer_config.json", unk_token="<unk>", pad_token="<unk>", **settings)
    original = getattr(transformers, kind).from_pretrained("tiny")
    assert original.encode("<tool><|end|>") == [first, first + 1]
    assert_same_tokens(original.encode, [*TEXTS, "a<tool>b <|end|> c<|turn|></s>"])


def test_a_character_that_the_vocabulary_lacks_is_a_note():
    definition = json.loads(byte_level())
    model = definition["model"]
    model["vocab"]["<gone>"], model["unk_token"] = model["vocab"].pop("$"), "<unk>"
    checkpoint(tokenizer=json.dumps(definition))
    assert "drops a character" in convert().manifest.notes[0]


def test_a_way_of_splitting_that_llama_cpp_lacks_is_refused():
    with pytest.raises(edgekit.RefusedError, match="no tokenizer of llama"):
        checkpoint(tokenizer=byte_level(split=r"\w\w"))


def test_tokens_that_differ_in_llama_cpp_are_refused(monkeypatch):
    monkeypatch.setattr("edgekit.language.vocabulary.pre_tokenizer_name", lambda *_: "gpt-2")
    with pytest.raises(edgekit.RefusedError, match="unlike the model's tokenizer"):
        convert(checkpoint())
    assert not Path("out").exists()


@pytest.mark.sampled
@pytest.mark.parametrize("place", ["chat_template.jinja", "chat_template.json", "tokenizer_config.json"])
def test_the_chat_template_is_found_wherever_it_is_kept(place):
    checkpoint()
    template = TEMPLATE.replace("assistant", "robot")
    if place == "chat_template.jinja":  # as Notepad saves it; and it wins over the one in the settings
        Path("tiny", place).write_bytes(template.replace("\n", "\r\n").encode("utf-8-sig"))
    else:
        write_json("tiny/tokenizer_config.json", {"bos_token": "<s>", "eos_token": {"content": "</s>"}})
        listed = [{"name": "rag", "template": "other"}, {"name": "default", "template": template}]
        Path("tiny/chat_template.json").write_text("{}")
        edit_json(f"tiny/{place}", chat_template=template if place == "chat_template.json" else listed)
    golden = convert().manifest.golden
    assert golden.prompt == "<|turn|>user\nWhat is the capital of France?</s><|turn|>robot\n"
    assert golden.prompt_tokens[:2] == (1, 3)  # `<s>` only once


def test_every_token_that_ends_an_answer_is_recorded():
    from edgekit.language.header import read_header

    write_json(checkpoint() / "generation_config.json", {"eos_token_id": [3, 2]})
    keys = read_header(convert().model).keys
    assert [keys[f"tokenizer.ggml.{name}_token_id"] for name in ("bos", "eos", "eom")] == [1, 2, 3]


def test_a_gguf_file_that_names_no_way_of_splitting_is_refused():
    content = convert(checkpoint()).model.read_bytes()
    Path("old.gguf").write_bytes(content.replace(b"tokenizer.ggml.pre", b"tokenizer.ggml.xyz"))
    with pytest.raises(edgekit.RefusedError, match="names no pre-tokenizer"):
        convert("old.gguf")
