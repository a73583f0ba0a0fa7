"""The C library that gives every runtime the same calls, the harness on top of it, and how they are built."""
