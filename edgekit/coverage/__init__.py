"""Where a model will run, why not on the accelerator, and the rewrites that change that."""
