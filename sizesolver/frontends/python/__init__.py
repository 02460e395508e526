"""Running `forward` on a copy of the model, on shape-only tensors or on real ones."""
