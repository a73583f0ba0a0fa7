"""Is the converted model right? Run it in its real runtime, beside the untouched original."""
