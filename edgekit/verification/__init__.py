"""Checks a converted model: runs it in its real runtime, and compares it with the untouched original.

`recording` runs the original once and keeps its results as reference data. `check` runs a build on the same inputs.
What is fed and how results compare depends on the kind of model, and is up to the `evaluators`.
"""
