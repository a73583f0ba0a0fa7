"""Texas Instruments' INA sensors, as on a Jetson or wired to a board's supply."""

import re
from collections.abc import Sequence

from edgekit.runners.meters.base import INTERVAL_S, Meter, NotMeasuredError, columns
from edgekit.runners.protocol import Probe
from edgekit.runners.transports.base import Transport
from edgekit.tensors import Array

_CHIPS = "/sys/class/hwmon/hwmon*"
_TOTALS = ("VDD_IN", "POM_5V_IN")  # a Jetson's input, which holds its other rails
_PARTS = ("VDDQ_VDD2_1V8AO",)  # on an AGX Orin, it is a part of VIN_SYS_5V0


def find(transport: Transport) -> Meter | None:
    names = transport.read(f"{_CHIPS}/name")
    if not (chips := {path.removesuffix("name"): name for path, name in names.items() if re.match(r"ina\d", name)}):
        return None
    found = transport.read(
        *(f"{chip}{file}" for chip in chips for file in ("in[1-3]_label", "in[1-3]_input", "curr[1-3]_input"))
    )
    labels = {
        (f"{chip}in{channel}_input", f"{chip}curr{channel}_input"): found.get(f"{chip}in{channel}_label", name)
        for chip, name in chips.items()
        for channel in (1, 2, 3)
    }
    rails = {pair: label for pair, label in labels.items() if set(pair) <= set(found) and label not in _PARTS}
    if not (rails := {pair: label for pair, label in rails.items() if label in _TOTALS} or rails):
        raise NotMeasuredError("the INA sensor's files cannot be read by this user")
    files = tuple(file for pair in rails for file in pair)

    def watts(samples: Sequence[str]) -> Array:
        readings = columns(samples, len(files))  # millivolts and milliamps
        return (readings[:, ::2] * readings[:, 1::2]).sum(axis=1) / 1e6

    return Meter("an INA sensor", " and ".join(rails.values()), Probe(INTERVAL_S, files), watts)
