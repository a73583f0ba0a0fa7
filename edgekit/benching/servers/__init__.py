"""Measures a model that a server runs: `edgekit bench --on http://HOST`."""
