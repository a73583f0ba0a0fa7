"""Turns a path, `hf://owner/repo/file.onnx` or `example:NAME` into a file on this machine."""

import logging
import os
import posixpath
import re
from dataclasses import dataclass
from pathlib import Path

from edgekit.errors import InputError, MachineError, choices_hint
from edgekit.paths import user_path
from edgekit.source.reading import external_locations, parse_model

EXAMPLES = Path(__file__).with_name("examples")
_HUB_ADDRESS = re.compile(r"hf://(?P<repo>[^/@]+/[^/@]+)(?:@(?P<revision>[^/]+))?/(?P<file>.+)")
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Located:
    path: Path
    label: str  # for messages and the manifest, so never an absolute path
    stem: str
    samples: Path | None = None


def locate(model: str | os.PathLike[str]) -> Located:
    text = os.fspath(model)
    if text.startswith("example:"):
        return _example(text.removeprefix("example:"))
    if text.startswith("hf://"):
        return _on_hub(text)
    if re.match(r"https?://", text):
        raise InputError(f"`{text}` is a web address", "download the file, or name it as `hf://owner/repo/file.onnx`")
    path = user_path(text)
    return Located(path, path.name, path.stem)


def _example(name: str) -> Located:
    known = sorted(model.parent.name for model in EXAMPLES.glob("*/model.onnx"))
    if name not in known:
        raise InputError(f"there is no example `{name}`", choices_hint(name, known))
    return Located(EXAMPLES / name / "model.onnx", f"example:{name}", name, EXAMPLES / name / "samples")


def _on_hub(address: str) -> Located:
    if not (parts := _HUB_ADDRESS.fullmatch(address)):
        raise InputError(f"`{address}` names no file", "write `hf://owner/repo/file.onnx`")
    repo, revision, file = parts.group("repo", "revision", "file")
    _log.info("Fetching %s", address)
    path = _download(repo, revision, file)
    for location in sorted(external_locations(parse_model(path))):
        _download(repo, revision, posixpath.join(posixpath.dirname(file), location))
    return Located(path, address, repo.split("/")[1])


def _download(repo: str, revision: str | None, file: str) -> Path:
    from huggingface_hub import constants, errors, hf_hub_download

    address = f"hf://{repo}/{file}"
    constants.HF_HUB_DISABLE_TELEMETRY = True  # or its requests report the tools that are installed here
    try:
        return Path(hf_hub_download(repo, file, revision=revision))
    except errors.LocalEntryNotFoundError as error:
        hint = "check the address and the network, or download the file and give its path"
        raise MachineError(f"could not reach `{address}`, and it is not in the cache", hint) from error
    except (errors.EntryNotFoundError, errors.RepositoryNotFoundError, errors.RevisionNotFoundError) as error:
        hint = "check the spelling; a private or gated model needs `hf auth login`"
        raise InputError(f"Hugging Face has no `{address}` that you can read", hint) from error
    except ValueError as error:
        raise InputError(f"`{address}` is not a valid address: {error}", "write `hf://owner/repo/file.onnx`") from error
    except OSError as error:
        raise MachineError(f"could not fetch `{address}`: {error}", "check the network and the disk") from error
