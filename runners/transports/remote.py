"""Keeps files on another machine, each parcel in a folder named after its content, so none is pushed twice."""

import hashlib
import logging
import secrets
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path, PurePosixPath
from shlex import quote

from edgekit.bundle.folder import checksum
from edgekit.errors import MachineError
from edgekit.runners.transports.base import SHELL_PATIENCE_S, DeviceError, Parcel, Transport
from edgekit.tensors import size_text

_MOST_PARCELS = 24
_SLOWEST_BYTES_A_SECOND = 200_000
_FIND_HOME = """
for folder in /data/local/tmp "${XDG_CACHE_HOME:-$HOME/.cache}" /tmp; do
  case $folder in /data/*) [ -d $folder ] || continue;; esac
  mkdir -p "$folder/edgekit" 2>/dev/null && [ -w "$folder/edgekit" ] && { echo "$folder/edgekit"; break; }
done"""
_log = logging.getLogger(__name__)


class RemoteTransport(Transport):
    remote = True

    @cached_property
    def _home(self) -> str:
        if not (home := self.shell(_FIND_HOME).stdout.strip()):
            raise DeviceError(f"`{self.name}` has no folder to write in", "free some space there, or check its user")
        return home

    def scratch_folder(self) -> str:
        return self.shell('[ -d "$TMPDIR" ] && echo "$TMPDIR" || echo /tmp').stdout.strip()

    def stage(self, parcel: Parcel) -> dict[str, str]:
        contents = repr(sorted((name, checksum(file)) for name, file in parcel.items()))
        folder = f"{self._home}/parcel-{hashlib.sha256(contents.encode()).hexdigest()[:24]}"
        if self.shell(f"[ -d {quote(folder)} ] && touch {quote(folder)}").status:
            self._push(parcel, folder)
        return {name: f"{folder}/{name}" for name in parcel}

    def _push(self, parcel: Parcel, folder: str) -> None:
        size = sum(file.stat().st_size for file in parcel.values())
        self._make_room(size)
        _log.info("Pushing %s to %s", size_text(size), self.name)
        partial = f"{self._home}/parcel-partial-{secrets.token_hex(6)}"
        try:
            for name, file in parcel.items():
                self._push_file(file, PurePosixPath(partial, name))
            self.shell(f"[ -d {quote(folder)} ] || mv {quote(partial)} {quote(folder)}")
        finally:
            with suppress(MachineError):
                self.shell(f"rm -rf {quote(partial)}", patience_s=5)

    def _make_room(self, size: int) -> None:
        """The parcels that were used least recently go."""
        oldest = f"ls -td parcel-* 2>/dev/null | tail -n +{_MOST_PARCELS}"
        listing = self.shell(f"cd {quote(self._home)} && rm -rf ./none $({oldest}) && df -Pk .").stdout.splitlines()
        match listing[-1].split() if listing else None:
            case [_, _, _, free, *_] if free.isdigit() and int(free) * 1024 < size:
                raise self._full(f"it has {size_text(int(free) * 1024)} free, and {size_text(size)} are needed")

    def _push_file(self, file: Path, destination: PurePosixPath) -> None:
        size, there = file.stat().st_size, quote(str(destination))
        script = f"mkdir -p {quote(str(destination.parent))} && cat >{there} && chmod 755 {there} && wc -c <{there}"
        script += " || cat >/dev/null"  # adb drops the answer of a program that leaves its input unread
        answer = self.shell(script, _chunks(file), SHELL_PATIENCE_S + size / _SLOWEST_BYTES_A_SECOND)
        if "No space left" in answer.stderr or "quota" in answer.stderr:
            raise self._full(f"`{destination.name}` did not fit")
        if answer.stdout.strip() != str(size):
            cause = answer.stderr.strip() or "it arrived cut short"
            raise DeviceError(f"could not push `{file.name}` to `{self.name}`: {cause}", "check the device's storage")

    def _full(self, detail: str) -> MachineError:
        hint = f"free some space there; `{self._home}` holds only edgekit's copies, and may be deleted"
        return DeviceError(f"the storage of `{self.name}` is full: {detail}", hint)


def _chunks(file: Path) -> Iterator[bytes]:
    with file.open("rb") as stream:
        while chunk := stream.read(2**20):
            yield chunk
