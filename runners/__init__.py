"""Runs bundles. Nothing here knows of graphs or ONNX, so it works on a board that has neither."""
