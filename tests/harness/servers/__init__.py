"""Servers for tests, all on loopback."""
