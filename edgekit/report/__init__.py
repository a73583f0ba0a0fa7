"""Pages for people."""

from edgekit.report.page import render_report

__all__ = ["render_report"]
