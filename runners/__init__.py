"""Runs bundles, on this machine or on a device. The code that calls each vendor's runtime is in `edgekit/runtime/`."""
