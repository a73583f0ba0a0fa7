"""The truth that a conversion is held to: the original model run on this machine, and the measures of distance."""
