"""ONNX Runtime Mobile, through its own converter."""
