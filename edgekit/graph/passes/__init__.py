"""Passes, from graph to graph. Most are lists of the rules in `rules/`."""
