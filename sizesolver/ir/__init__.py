"""What front ends make and rules work on: the call, shape-only tensors, and traces."""
