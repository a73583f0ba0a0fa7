"""A server's URL as users type it, and the credentials for it, which go nowhere but into one header."""

import os
import re
from base64 import b64encode
from dataclasses import dataclass, field
from urllib.parse import SplitResult, quote, unquote, urlsplit

from edgekit.bundle.measurement import Protocol
from edgekit.errors import InputError

KEY_VARIABLE = "EDGEKIT_API_KEY"

_FORM = "write `http://HOST:PORT` or `https://HOST`"
_SERVER = re.compile(r"(?!(adb|ssh|qemu):)([a-z][a-z0-9+]*:/|https?:|\S+:\d+(/|$))", re.IGNORECASE)
_OPENAI = re.compile(r"/v1(?:/models|/(?P<endpoint>(?:chat/)?completions))?$")
_KSERVE = re.compile(r"/v2(?:/models(?:/(?P<model>[^/]+)(?:/versions/(?P<version>[^/]+))?(?:/infer)?)?)?$")
_SHORTEST_SECRET = 4  # hiding a shorter one would only garble a message


@dataclass(frozen=True)
class ServerAddress:
    secure: bool
    host: str
    port: int | None
    prefix: str  # what comes before `/v1` or `/v2`
    protocol: Protocol | None = None  # this and the next three are known only if the path tells
    endpoint: str | None = None
    model: str | None = None
    version: str | None = None
    authorization: str | None = field(default=None, repr=False)
    secrets: tuple[str, ...] = field(default=(), repr=False)

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"http{'s' * self.secure}://{host}{f':{self.port}' if self.port else ''}{self.prefix}"

    def without_secrets(self, text: str) -> str:
        """A server may quote the key that it refuses."""
        for secret in self.secrets:
            text = text.replace(secret, "***") if len(secret) >= _SHORTEST_SECRET else text
        return text


def names_a_server(on: str) -> bool:
    """Also if it does so badly, so that the error is about a URL."""
    return bool(_SERVER.match(on.strip()))


def parse_address(on: str) -> ServerAddress:
    """No message quotes the URL, since a faulty one may hold a password anywhere."""
    try:
        parts = urlsplit(on.strip())
        host, port = (parts.hostname or "").encode("idna").decode(), parts.port
    except ValueError:
        raise InputError("the host or the port in `--on` is not valid", _FORM) from None
    if parts.scheme not in ("http", "https") or not re.fullmatch(r"[!-~]+", host) or port == 0:
        raise InputError("`--on` names neither a device nor an HTTP server", _FORM)
    if parts.query or "@" in parts.path + parts.fragment:
        raise InputError("the URL in `--on` has a query, or a stray `@`", f"drop it; a key goes in {KEY_VARIABLE}")
    path = quote(re.sub("/+", "/", parts.path).rstrip("/"), safe="/%:~+=,;")
    found = _KSERVE.search(path) or _OPENAI.search(path)
    in_path = {name: unquote(value) for name, value in found.groupdict().items() if value} if found else {}
    authorization, secrets = _credentials(parts)
    return ServerAddress(
        secure=parts.scheme == "https",
        host=host,
        port=port,
        prefix=path[: found.start()] if found else path,
        protocol=None if not found else "kserve" if found.re is _KSERVE else "openai",
        authorization=authorization,
        secrets=secrets,
        **in_path,
    )


def _credentials(parts: SplitResult) -> tuple[str | None, tuple[str, ...]]:
    key = os.environ.get(KEY_VARIABLE, "").strip().removeprefix("Bearer ")
    if not re.fullmatch(r"[ -~]*", key):
        raise InputError(f"{KEY_VARIABLE} holds a character that no key has", "copy the key again, as one line")
    if not parts.username and not parts.password:
        return (f"Bearer {key}", (key,)) if key else (None, ())
    if key:
        raise InputError(f"the URL has a login, and {KEY_VARIABLE} is set too", "drop one of them")
    user, password = unquote(parts.username or ""), unquote(parts.password or "")
    login = b64encode(f"{user}:{password}".encode()).decode()
    return f"Basic {login}", (login, password or user)
