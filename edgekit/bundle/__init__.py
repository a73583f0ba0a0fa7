"""A bundle: one folder with a converted model, its manifest, a golden sample and a report."""

from edgekit.bundle.folder import Bundle

__all__ = ["Bundle"]
