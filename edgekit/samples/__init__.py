"""Example inputs that the user supplies: found, read one at a time, and fitted to a model."""

from edgekit.samples.finding import SampleFiles
from edgekit.samples.fitting import fit_samples
from edgekit.samples.labels import LabelsOption
from edgekit.samples.options import Numbers, Preparation
from edgekit.samples.spooling import SamplesOption, spooled
from edgekit.samples.stream import Samples

__all__ = [
    "LabelsOption",
    "Numbers",
    "Preparation",
    "SampleFiles",
    "Samples",
    "SamplesOption",
    "fit_samples",
    "spooled",
]
