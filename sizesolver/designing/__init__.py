"""Solving for layer parameters, and repairing a model for a size."""
