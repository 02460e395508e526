"""Prove, else check a range, else run: what every command asks about a model."""
