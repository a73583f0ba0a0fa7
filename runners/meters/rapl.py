"""The energy counters of Intel's and AMD's processors."""

from collections.abc import Sequence

import numpy as np

from edgekit.runners.meters.base import INTERVAL_S, Meter, NotMeasuredError, columns, number
from edgekit.runners.protocol import Probe
from edgekit.runners.transports.base import Transport
from edgekit.tensors import Array

_DOMAINS = "/sys/class/powercap/intel-rapl:*"


def find(transport: Transport) -> Meter | None:
    found = transport.read(*(f"{_DOMAINS}/{name}" for name in ("name", "energy_uj", "max_energy_range_uj")))
    # A package already includes its cores, but not its memory.
    names = {path.removesuffix("name"): name for path, name in found.items() if path.endswith("/name")}
    if not (domains := [folder for folder, name in names.items() if name.startswith(("package", "dram"))]):
        return None
    files = tuple(f"{folder}energy_uj" for folder in domains)
    if not all(file in found for file in files):
        raise NotMeasuredError("only root may read RAPL's `energy_uj`")
    ranges = np.array([number(found.get(f"{folder}max_energy_range_uj", "inf")) for folder in domains])

    def joules(samples: Sequence[str]) -> Array:
        counts = columns(samples, len(files))
        whole = np.isfinite(counts).all(axis=1)
        steps = np.diff(counts[whole], axis=0, prepend=counts[whole][:1])
        total = np.full(len(samples), np.nan)
        total[whole] = np.where(steps < 0, steps + ranges, steps).sum(axis=1).cumsum() / 1e6  # each wraps by itself
        return total

    covers = "the processor" + " and its memory" * ("dram" in names.values())
    return Meter("RAPL", covers, Probe(INTERVAL_S, files), joules, cumulative=True)
