"""Training and quantization of the path-planning network."""
