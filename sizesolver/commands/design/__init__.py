"""`design`: the layer parameters that make a size work."""
