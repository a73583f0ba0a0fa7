"""Keeps results, shows them, and compares runs."""
