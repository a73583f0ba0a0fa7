"""Reads a `config.pbtxt`, which people edit by hand, with protobuf's tokenizer.

Triton's schema is only in `tritonclient.grpc`, which would make every user install gRPC and one release of protobuf.
"""

from pathlib import Path
from typing import Any

from google.protobuf.text_format import ParseError, Tokenizer

from edgekit.errors import InputError
from edgekit.sdk.kinds.triton.config import PYTHON, Backend, ModelConfig, TensorConfig

Message = dict[str, list[Any]]  # each field's values: text, or messages

_CLOSERS = {"{": "}", "<": ">"}
_PLATFORMS = {"onnxruntime_onnx": "onnxruntime"}  # the older name for a back end
_DEFAULT_FILES = {"onnxruntime": "model.onnx", "openvino": "model.xml", "python": PYTHON.file}


def read_config(file: Path) -> ModelConfig:
    try:
        return _config_of(_parse_fields(Tokenizer(file.read_text(encoding="utf-8-sig").split("\n")), ""))
    except (OSError, ParseError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise InputError(f"`{file}` cannot be read: {cause}", "fix it, or give the model another name") from None


def _config_of(message: Message) -> ModelConfig:
    def last(part: Message, field: str, default: Any) -> Any:
        return part.get(field, [default])[-1]

    def tensor(part: Message) -> TensorConfig:
        dims = last(part, "reshape", {}).get("shape", []) if "reshape" in part else part["dims"]
        return TensorConfig(last(part, "name", ""), last(part, "data_type", ""), tuple(map(int, dims)))

    platform = last(message, "platform", "")
    name = last(message, "backend", "") or _PLATFORMS.get(platform, platform)
    accelerators = last(last(message, "optimization", {}), "execution_accelerators", {})
    mode = None
    for accelerator in accelerators.get("gpu_execution_accelerator", []):
        if accelerator["name"] == ["tensorrt"]:
            parameters = {last(pair, "key", ""): last(pair, "value", "") for pair in accelerator.get("parameters", [])}
            mode = parameters.get("precision_mode", "FP32")
    return ModelConfig(
        Backend(name, last(message, "default_model_filename", _DEFAULT_FILES.get(name, "")), mode),
        int(last(message, "max_batch_size", 0)),
        tuple(map(tensor, message.get("input", []))),
        tuple(map(tensor, message.get("output", []))),
        next(iter(last(message, "version_policy", {})), "latest"),
        sum(int(last(group, "count", 1)) for group in message.get("instance_group", [])) or 1,
    )


def _parse_fields(tokens: Any, closer: str) -> Message:
    message: Message = {}
    while not (tokens.TryConsume(closer) if closer else tokens.AtEnd()):
        values = message.setdefault(tokens.ConsumeIdentifier(), [])
        tokens.TryConsume(":")
        if tokens.TryConsume("["):
            while not tokens.TryConsume("]"):
                values.append(_parse_value(tokens))
                tokens.TryConsume(",")
        else:
            values.append(_parse_value(tokens))
        tokens.TryConsume(",")
        tokens.TryConsume(";")
    return message


def _parse_value(tokens: Any) -> str | Message:
    token = tokens.token
    if token[:1] in ("'", '"'):
        return tokens.ConsumeString()
    if token in _CLOSERS:
        tokens.NextToken()
        return _parse_fields(tokens, _CLOSERS[token])
    if not token[:1].isalnum() and token[:1] not in ("-", "+", "."):
        raise tokens.ParseError("Expected a value.")
    tokens.NextToken()
    return token
