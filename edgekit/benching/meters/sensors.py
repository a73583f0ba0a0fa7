"""The power sensors that are built into phones, boards and PCs. Each `find_` gives None if the device has none."""

import math
import plistlib
import re
from collections.abc import Sequence
from xml.parsers.expat import ExpatError

import numpy as np

from edgekit.benching.meters.power import INTERVAL_S, Meter, NotMeasuredError, columns, number
from edgekit.runners.transports.base import Transport
from edgekit.runtime.harness.protocol import Probe
from edgekit.tensors import Array

_IIO_CHIPS = "/sys/bus/iio/devices/iio:device*"
_RAIL = re.compile(r"CH\d+\(T=\d+\)\[([^\]]+)\], (\d+)")  # in microjoules
_NOT_COMPUTE = re.compile(r"DISP|MODEM|RFFE|WLAN|MMWAVE|CAM|GNSS")  # they only add noise
_SUPPLIES = "/sys/class/power_supply"
_BATTERY_FILES = tuple(f"{_SUPPLIES}/battery/{name}" for name in ("current_now", "voltage_now", "status"))
_BATTERY_SERVICE = 'echo "now: $(cmd battery get -f current_now 2>/dev/null)"; dumpsys battery 2>/dev/null'
_PLUGGED = "the battery's gauge means nothing on USB power; unplug the phone and use adb over Wi-Fi"
_LEAST_MICROAMPS = 10_000  # a running phone draws more than this, and never so many milliamps
_GAUGE, _GAUGE_COVERS = "the battery's gauge", "the whole phone"
_PMIC_COMMAND = "vcgencmd pmic_read_adc 2>/dev/null"
_HWMON_CHIPS = "/sys/class/hwmon/hwmon*"
_TOTALS = ("VDD_IN", "POM_5V_IN")  # a Jetson's input, which holds its other rails
_PARTS = ("VDDQ_VDD2_1V8AO",)  # on an AGX Orin, it is a part of VIN_SYS_5V0
_RAPL_DOMAINS = "/sys/class/powercap/intel-rapl:*"
_POWERMETRICS_KEYS = ("cpu_energy", "gpu_energy", "ane_energy")
_POWERMETRICS_COMMAND = "sudo -n powermetrics --samplers cpu_power,gpu_power,ane_power -f plist -n 1 -i 400 2>/dev/null"


def find_rails(transport: Transport) -> Meter | None:
    """The on-device power monitor of a Pixel 6 or later. Charging does not disturb it."""
    found = transport.read(f"{_IIO_CHIPS}/name", f"{_IIO_CHIPS}/energy_value")
    chips = {path: text for path, text in found.items() if _RAIL.search(text)}
    if not chips:
        if any(name.endswith("-odpm") for name in found.values()):
            raise NotMeasuredError("only root may read the power rails; run `adb root`")
        return None
    rails = [name for name, _ in _RAIL.findall("\n".join(chips.values())) if not _NOT_COMPUTE.search(name)]

    def joules(samples: Sequence[str]) -> Array:
        readings = (dict(_RAIL.findall(sample)) for sample in samples)
        return np.array([sum(float(reading.get(rail, "nan")) for rail in rails) for reading in readings]) / 1e6

    covers = f"{len(rails)} rails, without the screen and the radios"
    return Meter("the power rails", covers, Probe(INTERVAL_S, tuple(chips)), joules, cumulative=True)


def find_battery(transport: Transport) -> Meter | None:
    """An Android battery's gauge. On a charger it shows only the net flow into the cell, so then it is refused."""
    found = transport.read(*_BATTERY_FILES, f"{_SUPPLIES}/*/online")
    if all(file in found for file in _BATTERY_FILES):
        chargers = [path for path in found if path.endswith("/online") and "/battery/" not in path]
        meter = Meter(_GAUGE, _GAUGE_COVERS, Probe(0.1, (*_BATTERY_FILES, *chargers)), _battery_from_files)
        first = "\0".join(found[file] for file in meter.probe.files)
    elif "voltage:" in (first := transport.shell(_BATTERY_SERVICE).stdout):  # the files often need root
        meter = Meter(_GAUGE, _GAUGE_COVERS, Probe(0.5, command=_BATTERY_SERVICE), _battery_from_service)
    else:
        return None
    if np.isnan(meter.values([first])).all():
        raise NotMeasuredError("this phone does not tell its battery's current")
    return meter


def battery_percent(transport: Transport) -> int | None:
    text = transport.shell(f"cat {_SUPPLIES}/battery/capacity 2>/dev/null || dumpsys battery 2>/dev/null").stdout
    return int(level[1]) if (level := re.search(r"^(?: *level: )?(\d+)$", text, re.MULTILINE)) else None


def _battery_from_files(samples: Sequence[str]) -> Array:
    for status, *online in (sample.split("\0")[2:] or [""] for sample in samples):
        if status.strip() not in ("Discharging", "") or any(number(text) > 0 for text in online):
            raise NotMeasuredError(_PLUGGED)
    return _battery_watts(*columns(samples, 2).T)


def _battery_from_service(samples: Sequence[str]) -> Array:
    if any("powered: true" in sample or "UPDATES STOPPED" in sample for sample in samples):  # `unplug` only pretends
        raise NotMeasuredError(_PLUGGED)

    def field(name: str) -> Array:
        found = (re.search(rf"^ *{name}: (\S+)", sample, re.MULTILINE) for sample in samples)
        return np.array([number(match[1] if match else "") for match in found])

    return _battery_watts(field("now"), field("voltage"))


def _battery_watts(current: Array, voltage: Array) -> Array:
    """Vendors differ in the units and in the sign, and the sizes of the numbers tell which they use."""
    current = np.abs(current)
    amps = current / (1e6 if np.nanmax(current, initial=0) >= _LEAST_MICROAMPS else 1e3)
    return amps * np.where(voltage > 1e5, voltage / 1e6, voltage / 1e3)


def find_pmic(transport: Transport) -> Meter | None:
    """The power management chip of a Raspberry Pi 5."""
    if math.isnan(_pmic_watts(transport.shell(_PMIC_COMMAND).stdout)):
        return None
    covers = "the board without USB, HATs and NVMe"
    return Meter("the PMIC", covers, Probe(0.2, command=_PMIC_COMMAND), np.vectorize(_pmic_watts))


def _pmic_watts(text: str) -> float:
    amps, volts = (dict(re.findall(rf"(\w+)_{unit} \w+\(\d+\)=([\d.]+){unit}", text)) for unit in "AV")
    return sum(float(amps[rail]) * float(volts.get(rail, "nan")) for rail in amps) if amps else math.nan


def find_hwmon(transport: Transport) -> Meter | None:
    """Texas Instruments' INA sensors, as on a Jetson or wired to a board's supply."""
    names = transport.read(f"{_HWMON_CHIPS}/name")
    if not (chips := {path.removesuffix("name"): name for path, name in names.items() if re.match(r"ina\d", name)}):
        return None
    patterns = ("in[1-3]_label", "in[1-3]_input", "curr[1-3]_input")
    found = transport.read(*(chip + pattern for chip in chips for pattern in patterns))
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


def find_rapl(transport: Transport) -> Meter | None:
    """The energy counters of Intel's and AMD's processors."""
    found = transport.read(*(f"{_RAPL_DOMAINS}/{name}" for name in ("name", "energy_uj", "max_energy_range_uj")))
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


def find_powermetrics(transport: Transport) -> Meter | None:
    """Apple's own estimate of what a Mac's CPU, GPU and Neural Engine draw."""
    if transport.shell("command -v powermetrics").status:
        return None
    if math.isnan(_powermetrics_watts(transport.shell(_POWERMETRICS_COMMAND).stdout)):
        raise NotMeasuredError("`powermetrics` needs Apple silicon, and `sudo` without a password")
    covers = "the CPU, GPU and Neural Engine, as Apple estimates"
    return Meter("powermetrics", covers, Probe(0, command=_POWERMETRICS_COMMAND), np.vectorize(_powermetrics_watts))


def _powermetrics_watts(text: str) -> float:
    try:
        sample = plistlib.loads(text.strip("\0\n").encode())
        energies = [sample["processor"][key] for key in _POWERMETRICS_KEYS if key in sample["processor"]]
        return sum(energies) * 1e6 / sample["elapsed_ns"] if energies else math.nan  # from millijoules
    except (ValueError, KeyError, ExpatError):
        return math.nan
