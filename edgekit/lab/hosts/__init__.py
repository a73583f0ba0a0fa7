"""What a host does for a run: track its devices, cache bundles, and execute jobs."""
