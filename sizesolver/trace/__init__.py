"""Running a model's own `forward` on shape-only tensors, along every feasible path."""
