"""How a plan names devices: one by its name, or any of a model, a chip or a tag."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from edgekit.bundle.measurement import Device
from edgekit.documents import JsonRecord
from edgekit.errors import InputError

HOST_NAME = r"\w[\w.-]*"
_FORM = re.compile(rf"(each: *)?(?:({HOST_NAME})/)?(?:(adb|ssh|qemu|model|soc|tag) *: *)?(.*)", re.I | re.S)
_HINT = "write `local`, `adb:SERIAL`, `ssh:HOST`, `model:NAME`, `soc:NAME`, `tag:NAME` or `all`"


class DeviceId(NamedTuple):
    """Two hosts may each have a device of one name."""

    host: str
    device: str

    def __str__(self) -> str:
        return f"{self.host}/{self.device}"


class LabDevice(JsonRecord):
    """A device that a host has, with the tags that its worker gave it."""

    device: Device
    tags: tuple[str, ...] = ()


@dataclass(frozen=True)
class Selector:
    kind: str  # a transport, `model`, `soc`, `tag` or `all`; empty for a bare word
    value: str
    host: str | None = None
    each: bool = False  # every device that matches, not any one

    @classmethod
    def parse(cls, text: str) -> "Selector":
        parts = _FORM.fullmatch(text.strip())
        assert parts
        each, host, kind, value = bool(parts[1]), parts[2], (parts[3] or "").lower(), parts[4]
        if not value:
            raise InputError(f"`{text}` names no device", _HINT)
        if not kind and (word := value.lower()) in ("local", "all", "adb"):
            return cls(word, "", host, each or word != "local")
        return cls(kind, value, host, each)

    def __str__(self) -> str:
        return "each:" * (self.each and bool(self.value)) + f"{self.host}/" * bool(self.host) + self._name

    @cached_property
    def _name(self) -> str:
        return ":".join(filter(None, (self.kind, self.value)))

    @cached_property
    def unlisted(self) -> str | None:
        """The name to connect to, for a device that adb does not list."""
        return self._name if self.kind in ("local", "ssh", "qemu") else None

    def matches(self, device_id: DeviceId, attached: LabDevice, groups: Mapping[str, Sequence["Selector"]]) -> bool:
        """`groups` are the plan's own tags."""
        if self.host not in (None, device_id.host):
            return False
        if self.kind == "all" or (self.kind == "adb" and not self.value):
            return self.kind == "all" or device_id.device.startswith("adb:")
        if self.unlisted or self.kind == "adb":
            return device_id.device == self._name
        word, device = self.value.casefold(), attached.device
        found = {
            "serial": device_id.device == f"adb:{self.value}",
            "model": word == device.model.casefold(),
            "soc": word == device.soc.casefold(),
            "tag": word in map(str.casefold, attached.tags)
            or any(member.matches(device_id, attached, {}) for member in groups.get(word, ())),
        }
        return found[self.kind] if self.kind else any(found.values())
