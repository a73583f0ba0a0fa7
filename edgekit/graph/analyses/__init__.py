"""Facts about a graph, found without running it: its cost, its values' ranges, and what kind each output is."""
