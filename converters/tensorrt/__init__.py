"""TensorRT. An engine suits only the GPU that built it, so this writes the ONNX that the device builds one from."""
