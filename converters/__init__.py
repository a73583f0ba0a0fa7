"""One package a format: a graph in, files out. Each has a module `format` that defines `FORMAT`."""
