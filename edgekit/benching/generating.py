"""A language model, measured in llama.cpp on a device."""

from edgekit.benching.method import Method
from edgekit.bundle import LanguageBundle
from edgekit.bundle.measurement import Measurement
from edgekit.errors import InputError
from edgekit.runners.station import Station


def measure_generation(
    station: Station, bundle: LanguageBundle, method: Method, accelerator: str | None = None
) -> Measurement:
    raise InputError(f"`{bundle.path}` holds a language model, which cannot be measured on a device yet")
