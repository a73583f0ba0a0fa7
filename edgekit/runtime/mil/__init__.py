"""Runs a Core ML package without Core ML, by the definitions of MIL's operations. It models no Apple processor."""
