"""Apple's own estimate of what a Mac's CPU, GPU and Neural Engine draw."""

import math
import plistlib
from collections.abc import Sequence
from xml.parsers.expat import ExpatError

import numpy as np

from edgekit.runners.meters.base import Meter, NotMeasuredError
from edgekit.runners.protocol import Probe
from edgekit.runners.transports.base import Transport
from edgekit.tensors import Array

_COMMAND = "sudo -n powermetrics --samplers cpu_power,gpu_power,ane_power -f plist -n 1 -i 400 2>/dev/null"


def find(transport: Transport) -> Meter | None:
    if transport.shell("command -v powermetrics").status:
        return None
    if math.isnan(_power(transport.shell(_COMMAND).stdout)):
        raise NotMeasuredError("`powermetrics` needs Apple silicon, and `sudo` without a password")
    return Meter(
        "powermetrics", "the CPU, GPU and Neural Engine, as Apple estimates", Probe(0, command=_COMMAND), _watts
    )


def _watts(samples: Sequence[str]) -> Array:
    return np.array([_power(sample) for sample in samples])


def _power(text: str) -> float:
    try:
        sample = plistlib.loads(text.strip("\0\n").encode())
        energies = [
            sample["processor"][f"{part}_energy"]
            for part in ("cpu", "gpu", "ane")
            if f"{part}_energy" in sample["processor"]
        ]
        return sum(energies) * 1e6 / sample["elapsed_ns"] if energies else math.nan  # from millijoules
    except (ValueError, KeyError, ExpatError):
        return math.nan
