"""The user's ONNX file: finding it, reading it safely, and fixing its inputs."""
