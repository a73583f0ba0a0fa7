"""Chooses among a device's routes and precisions, and says why."""
