"""Chooses among a device's routes and precisions, and says why."""

from edgekit.planning.conversion import convert

__all__ = ["convert"]
