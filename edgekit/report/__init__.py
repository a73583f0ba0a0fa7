"""A bundle's HTML report, and the comparison of two bundles."""

from edgekit.report.page import render_report
from edgekit.report.saving import finish_bundle

__all__ = ["finish_bundle", "render_report"]
