"""The model as edgekit works on it: a graph of core operators with every shape known."""
