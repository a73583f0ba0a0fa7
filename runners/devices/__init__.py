"""Reaches a device, puts a harness on it, and runs jobs there."""
