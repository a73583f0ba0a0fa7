"""Example inputs that the user supplies: found, read one at a time, and fitted to a model."""

from edgekit.samples.class_names import ClassNamesOption, fit_class_names, read_class_names
from edgekit.samples.finding import SampleFiles
from edgekit.samples.fitting import fit_samples
from edgekit.samples.image_input import plan_image_input
from edgekit.samples.labels import LabelsOption
from edgekit.samples.options import Numbers, Preparation
from edgekit.samples.spooling import SamplesOption, spool
from edgekit.samples.stream import Samples

__all__ = [
    "ClassNamesOption",
    "LabelsOption",
    "Numbers",
    "Preparation",
    "SampleFiles",
    "Samples",
    "SamplesOption",
    "fit_class_names",
    "fit_samples",
    "plan_image_input",
    "read_class_names",
    "spool",
]
