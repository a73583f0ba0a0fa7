"""TFLite's operators as ONNX nodes, one module for each family."""
