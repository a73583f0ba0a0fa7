"""Example inputs that the user supplies."""

from edgekit.samples.files import SampleFiles, read_sample

__all__ = ["SampleFiles", "read_sample"]
