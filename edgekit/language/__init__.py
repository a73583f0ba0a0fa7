"""Language models: from safetensors or GGUF to a bundle for llama.cpp. They share no stage with ONNX graphs."""
