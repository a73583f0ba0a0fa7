"""What a host does for a run: follow its devices, keep bundles, and measure."""
