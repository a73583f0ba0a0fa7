"""Chooses how to convert a model for a device. Start at `conversion.py`."""
