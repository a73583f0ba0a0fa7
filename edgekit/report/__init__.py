"""Pages for people."""

from edgekit.report.page import REPORT, render_report

__all__ = ["REPORT", "render_report"]
