"""Language models: reads safetensors or GGUF, writes and quantizes GGUF, and checks it in llama.cpp."""
