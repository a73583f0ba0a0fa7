"""The harness for a device that has Python. It runs one job from the host, as `runners/native/harness/` does in C."""
