"""Rewrite rules, shared by every format: one identity each, stated in its docstring."""
