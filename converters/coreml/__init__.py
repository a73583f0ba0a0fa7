"""Core ML, by our own lowering to an ML Program."""
