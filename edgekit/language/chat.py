"""What frames a conversation: the chat template, and the tokens that begin a text and end an answer."""

from dataclasses import dataclass
from typing import Any

from edgekit.errors import InputError
from edgekit.language.assembly import read_settings, text_of
from edgekit.language.config import Config
from edgekit.language.files import AGAIN, Files
from edgekit.language.vocabulary import Vocabulary


@dataclass(frozen=True)
class Chat:
    templates: dict[str, str]  # by name; llama.cpp uses `default`
    begin: int | None
    ends: tuple[int, ...]  # the first is the template's `eos_token`


def read_chat(files: Files, config: Config, vocabulary: Vocabulary) -> Chat:
    settings = read_settings(files)
    numbers = {text: number for number, (text, _) in vocabulary.tokens.items()}

    def named(key: str) -> int | None:
        return numbers.get(text_of(settings.get(key)) or "")

    def real(*found: Any) -> list[int]:
        flat = [number for each in found for number in (each if isinstance(each, list) else [each])]
        return list(dict.fromkeys(n for n in flat if isinstance(n, int) and 0 <= n < config.vocab_size))

    stops = files.document("generation_config.json").get("eos_token_id", config.eos_token_id)
    ends = real(named("eos_token"), stops) or real(config.eos_token_id)
    begins = real(vocabulary.first, named("bos_token"), config.bos_token_id, ends)
    return Chat(_templates(files, settings), begins[0] if begins else None, tuple(ends))


def _templates(files: Files, settings: dict[str, Any]) -> dict[str, str]:
    found = files.text("chat_template.jinja") or settings.get("chat_template")
    match found or files.document("chat_template.json").get("chat_template"):
        case None | "":
            return {}
        case str(template):
            for_tools = files.text("additional_chat_templates/tool_use.jinja")  # the only other that llama.cpp uses
            return {"default": template} | ({"tool_use": for_tools} if for_tools else {})
        case list(listed) if all(isinstance(each, dict) and {"name", "template"} <= each.keys() for each in listed):
            return {str(each["name"]): str(each["template"]) for each in listed}
    raise InputError(f"the `chat_template` of `{files.where}` is neither text nor a list of named ones", AGAIN)
