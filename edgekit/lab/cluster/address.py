"""Where a scheduler is. TLS is mandatory, since whoever reaches it can run code on every host."""

import ipaddress
import os
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from edgekit.errors import InputError
from edgekit.paths import user_path

_PORT = 8786


@dataclass(frozen=True)
class SchedulerAddress:
    host: str
    port: int
    certificate: Path | None  # None on loopback, for the one that is made for this user

    @classmethod
    def parse(cls, text: str, certificate: str | os.PathLike[str] | None) -> "SchedulerAddress":
        scheme, _, place = text.strip().rpartition("://")
        try:
            parts = urlsplit(f"//{place}")
            host, port = parts.hostname, _PORT if parts.port is None else parts.port
        except ValueError:
            host, port = None, 0
        if not host or scheme not in ("", "tcp", "tls"):
            raise InputError(f"`{text}` is not a scheduler's address", "write `HOST` or `HOST:PORT`")
        host = "127.0.0.1" if host == "localhost" else host
        address = cls(host, port, user_path(certificate) if certificate else None)
        if not certificate and not address.is_loopback:
            hint = "make certificates with `edgekit lab certificates`, and give yours with `--certificate`"
            raise InputError(f"`{text}` needs a certificate: one is made for you only on loopback", hint)
        return address

    @property
    def is_loopback(self) -> bool:
        """Only an IP address counts, since a host name might resolve to anything."""
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return False

    def __str__(self) -> str:
        return f"tls://{f'[{self.host}]' if ':' in self.host else self.host}:{self.port}"
