"""Which of a KServe server's models is meant, and what it takes."""

import re
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import quote

from pydantic import ValidationError

from edgekit.benching.servers.connection import Server
from edgekit.bundle.manifest import TensorManifest
from edgekit.documents import JsonRecord
from edgekit.errors import InputError, choices_hint
from edgekit.tensors import Shape


class Declared(JsonRecord):
    name: str
    datatype: str
    shape: tuple[int, ...]  # -1 where it is open

    def fitted(self, shape: Shape) -> Shape | None:
        """Triton has no scalars, so it may want one more axis of 1."""
        for candidate in (shape, (*shape, 1), (1, *shape)):
            if len(candidate) == len(self.shape) and all(
                own in (-1, size) for own, size in zip(self.shape, candidate, strict=True)
            ):
                return candidate
        return None


class Metadata(JsonRecord):
    platform: str = ""
    inputs: tuple[Declared, ...] = ()  # some servers do not tell


@dataclass(frozen=True)
class Served:
    name: str
    path: str
    metadata: Metadata


def find_model(server: Server, given: str | None, manifest: TensorManifest | None) -> Served:
    """`given` is `NAME` or `NAME:VERSION`. With none it is the only model, or the one like the bundle's."""
    address = server.address
    if given and address.model:
        raise InputError("both the URL and `--model` name a model", "drop one of them")
    name, _, version = given.partition(":") if given else (address.model or "", "", address.version or "")
    if name:
        if served := _described(server, name, version):
            return served
        known = [f"{each}:{number}" if version else each for each, number in _ready(server)]
        hint = choices_hint("" if version else name, map(server.quoted, dict.fromkeys(known)))
        message = f"`{address}` has no model `{name}`{f' of version {version}' * bool(version)} that is ready"
        raise InputError(message, hint if known else "see the server's log")
    ready = list(dict.fromkeys(name for name, _ in _ready(server)))
    fitting = [served for name in ready if (served := _described(server, name))]
    if manifest:
        stem = PurePosixPath(manifest.source.name.removeprefix("example:")).stem
        if not ready and (guessed := _described(server, stem)):
            return guessed
        fitting = [each for each in fitting if _input_names(each) == set(manifest.shapes)] or fitting
        fitting = [each for each in fitting if _letters(each.name) == _letters(stem)] or fitting
    if len(fitting) == 1:
        return fitting[0]
    if not fitting:
        raise InputError(
            f"`{address}` lists no model that is ready", "name one with `--model`, or see the server's log"
        )
    hint = f"with `--model`, {choices_hint('', (server.quoted(each.name) for each in fitting))}"
    raise InputError(f"`{address}` has {len(fitting)} models that could be meant", hint)


def _ready(server: Server) -> list[tuple[str, Any]]:
    """Each name and version, by Triton's extension for repositories."""
    entries = (server.ask("/v2/repository/index", {"ready": True}) or {}).get("data")
    listed = entries if isinstance(entries, list) else []
    return [(str(each["name"]), each.get("version")) for each in listed if isinstance(each, dict) and "name" in each]


def _described(server: Server, name: str, version: str = "") -> Served | None:
    path = f"/v2/models/{quote(name, safe='')}" + f"/versions/{quote(version, safe='')}" * bool(version)
    if (document := server.ask(path)) is None:
        return None
    try:
        return Served(name, path, Metadata.model_validate(document))
    except ValidationError:
        return Served(name, path, Metadata())


def _input_names(served: Served) -> set[str]:
    return {declared.name for declared in served.metadata.inputs}


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()
