"""Measures how far a converted model's outputs lie from the original's, over many samples."""
