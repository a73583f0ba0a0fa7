"""Measures a model on a device: `edgekit bench` and `edgekit devices probe`."""
