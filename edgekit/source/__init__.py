"""What the user asks for, in any model format: where the model's file is, and the shapes and values of its inputs."""
