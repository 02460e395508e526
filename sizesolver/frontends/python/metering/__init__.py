"""What one call of a model takes in memory and arithmetic, found without allocating its tensors."""
