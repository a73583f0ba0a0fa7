"""Runs converted models, with nothing but NumPy and the vendor's runtime.

`edgekit run` and the checks in `convert` import this package. The Python harness, wheels and Triton's Python models
get a copy of it, byte for byte (see `export.py`). So it imports only by relative names, and what the harness imports
must work in Python 3.10.
"""
