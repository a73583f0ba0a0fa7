"""An Android battery's gauge. On a charger it shows only the net flow into the cell, so then it is refused."""

import re
from collections.abc import Sequence

import numpy as np

from edgekit.runners.meters.base import Meter, NotMeasuredError, columns, number
from edgekit.runners.protocol import Probe
from edgekit.runners.transports.base import Transport
from edgekit.tensors import Array

_SUPPLIES = "/sys/class/power_supply"
_FILES = tuple(f"{_SUPPLIES}/battery/{name}" for name in ("current_now", "voltage_now", "status"))
_SERVICE = 'echo "now: $(cmd battery get -f current_now 2>/dev/null)"; dumpsys battery 2>/dev/null'
_PLUGGED = "the battery's gauge means nothing on USB power; unplug the phone and use adb over Wi-Fi"
_LEAST_MICROAMPS = 10_000  # a running phone draws more than this, and never so many milliamps
_NAME, _COVERS = "the battery's gauge", "the whole phone"


def find(transport: Transport) -> Meter | None:
    found = transport.read(*_FILES, f"{_SUPPLIES}/*/online")
    if all(file in found for file in _FILES):
        chargers = [path for path in found if path.endswith("/online") and "/battery/" not in path]
        meter = Meter(_NAME, _COVERS, Probe(0.1, (*_FILES, *chargers)), _from_files)
        first = "\0".join(found[file] for file in meter.probe.files)
    elif "voltage:" in (first := transport.shell(_SERVICE).stdout):  # the files often need root
        meter = Meter(_NAME, _COVERS, Probe(0.5, command=_SERVICE), _from_service)
    else:
        return None
    if np.isnan(meter.values([first])).all():
        raise NotMeasuredError("this phone does not tell its battery's current")
    return meter


def battery_percent(transport: Transport) -> int | None:
    said = transport.shell(f"cat {_SUPPLIES}/battery/capacity 2>/dev/null || dumpsys battery 2>/dev/null").stdout
    return int(level[1]) if (level := re.search(r"^(?: *level: )?(\d+)$", said, re.MULTILINE)) else None


def _from_files(samples: Sequence[str]) -> Array:
    for status, *online in (sample.split("\0")[2:] or [""] for sample in samples):
        if status.strip() not in ("Discharging", "") or any(number(text) > 0 for text in online):
            raise NotMeasuredError(_PLUGGED)
    return _watts(*columns(samples, 2).T)


def _from_service(samples: Sequence[str]) -> Array:
    if any("powered: true" in sample or "UPDATES STOPPED" in sample for sample in samples):  # `unplug` only pretends
        raise NotMeasuredError(_PLUGGED)

    def field(name: str) -> Array:
        found = (re.search(rf"^ *{name}: (\S+)", sample, re.MULTILINE) for sample in samples)
        return np.array([number(match[1] if match else "") for match in found])

    return _watts(field("now"), field("voltage"))


def _watts(current: Array, voltage: Array) -> Array:
    """Vendors differ in the units and in the sign, and the sizes of the numbers tell which they use."""
    current = np.abs(current)
    amps = current / (1e6 if np.nanmax(current, initial=0) >= _LEAST_MICROAMPS else 1e3)
    return amps * np.where(voltage > 1e5, voltage / 1e6, voltage / 1e3)
