"""The models' files inside an SDK, where each is kept once however many tiers use it."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from edgekit.bundle.folder import checksum, checksums
from edgekit.sdk.names import Scope, snake

Role = Literal["model", "golden"]


@dataclass(frozen=True)
class Stored:
    name: str
    role: Role
    content: Path | bytes  # a path may be a folder

    @property
    def size(self) -> int:
        """0 for a folder."""
        if isinstance(self.content, bytes):
            return len(self.content)
        return self.content.stat().st_size if self.content.is_file() else 0


class Shelf:
    def __init__(self, beginning: str = "", ending: str = "") -> None:
        self._beginning, self._ending = beginning, ending  # that every name must have
        self._by_digest: dict[tuple[str, ...], tuple[Stored, ...]] = {}
        self._digests: dict[Path, str] = {}
        self._stems = Scope(snake)

    def put(self, stem: str, role: Role, by_suffix: Mapping[str, Path | bytes]) -> tuple[Stored, ...]:
        """Files that are put together share a stem."""
        if (key := tuple(map(self._digest, by_suffix.values()))) not in self._by_digest:
            stem = self._beginning + self._stems.claim(stem, "file")
            self._by_digest[key] = tuple(
                Stored((stem + suffix).removesuffix(self._ending) + self._ending, role, content)
                for suffix, content in by_suffix.items()
            )
        return self._by_digest[key]

    def _digest(self, content: Path | bytes) -> str:
        if isinstance(content, bytes):
            return hashlib.sha256(content).hexdigest()
        if content not in self._digests:
            self._digests[content] = checksum(content) if content.is_file() else repr(checksums(content))
        return self._digests[content]

    @property
    def files(self) -> list[Stored]:
        return [file for files in self._by_digest.values() for file in files]
