"""The ONNX front end. `model.py` is its entry point."""
