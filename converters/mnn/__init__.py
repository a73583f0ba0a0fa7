"""MNN, through its own converter."""
