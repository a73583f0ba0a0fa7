"""Example inputs that the user supplies."""

from edgekit.samples.files import SampleFiles, Samples, read_sample

__all__ = ["SampleFiles", "Samples", "read_sample"]
