"""Calibrates a graph on samples, and plans which of its tensors hold fewer bits."""
