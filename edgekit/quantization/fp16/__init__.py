"""What a model needs to be right in fp16: safe constants, rescaled tensors, and nodes kept in fp32."""
