"""The on-device power monitor of a Pixel 6 or later. Charging does not disturb it."""

import re
from collections.abc import Sequence

import numpy as np

from edgekit.runners.meters.base import INTERVAL_S, Meter, NotMeasuredError
from edgekit.runners.protocol import Probe
from edgekit.runners.transports.base import Transport
from edgekit.tensors import Array

_CHIPS = "/sys/bus/iio/devices/iio:device*"
_CHANNEL = re.compile(r"CH\d+\(T=\d+\)\[([^\]]+)\], (\d+)")  # in microjoules
_NOT_COMPUTE = re.compile(r"DISP|MODEM|RFFE|WLAN|MMWAVE|CAM|GNSS")  # they only add noise


def find(transport: Transport) -> Meter | None:
    found = transport.read(f"{_CHIPS}/name", f"{_CHIPS}/energy_value")
    chips = {path: text for path, text in found.items() if _CHANNEL.search(text)}
    if not chips:
        if any(name.endswith("-odpm") for name in found.values()):
            raise NotMeasuredError("only root may read the power rails; run `adb root`")
        return None
    rails = [name for name, _ in _CHANNEL.findall("\n".join(chips.values())) if not _NOT_COMPUTE.search(name)]

    def joules(samples: Sequence[str]) -> Array:
        readings = (dict(_CHANNEL.findall(sample)) for sample in samples)
        return np.array([sum(float(reading.get(rail, "nan")) for rail in rails) for reading in readings]) / 1e6

    covers = f"{len(rails)} rails, without the screen and the radios"
    return Meter("the power rails", covers, Probe(INTERVAL_S, tuple(chips)), joules, cumulative=True)
