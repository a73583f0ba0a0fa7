"""Real servers that stand in for devices, each in a network of its own. `.ci/unpack-rigs` gets their packages."""
