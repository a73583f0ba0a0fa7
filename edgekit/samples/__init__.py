"""Example inputs that the user supplies: found, read one at a time, and preprocessed for a model."""

from edgekit.samples.dataset import Samples
from edgekit.samples.files import SampleFiles
from edgekit.samples.image_input import image_input_for
from edgekit.samples.labels import ClassNamesOption, LabelsOption, match_class_names, read_class_names
from edgekit.samples.loading import load_samples
from edgekit.samples.options import Numbers, PreprocessingOptions
from edgekit.samples.spooling import SamplesOption, spool

__all__ = [
    "ClassNamesOption",
    "LabelsOption",
    "Numbers",
    "PreprocessingOptions",
    "SampleFiles",
    "Samples",
    "SamplesOption",
    "image_input_for",
    "load_samples",
    "match_class_names",
    "read_class_names",
    "spool",
]
