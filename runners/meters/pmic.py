"""The power management chip of a Raspberry Pi 5."""

import math
import re
from collections.abc import Sequence

import numpy as np

from edgekit.runners.meters.base import Meter
from edgekit.runners.protocol import Probe
from edgekit.runners.transports.base import Transport
from edgekit.tensors import Array

_COMMAND = "vcgencmd pmic_read_adc 2>/dev/null"


def find(transport: Transport) -> Meter | None:
    if math.isnan(_sum_of_rails(transport.shell(_COMMAND).stdout)):
        return None
    return Meter("the PMIC", "the board without USB, HATs and NVMe", Probe(0.2, command=_COMMAND), _watts)


def _watts(samples: Sequence[str]) -> Array:
    return np.array([_sum_of_rails(sample) for sample in samples])


def _sum_of_rails(text: str) -> float:
    amps, volts = (dict(re.findall(rf"(\w+)_{unit} \w+\(\d+\)=([\d.]+){unit}", text)) for unit in "AV")
    return sum(float(amps[rail]) * float(volts.get(rail, "nan")) for rail in amps) if amps else math.nan
