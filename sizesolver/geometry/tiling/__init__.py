"""Showing that a tile computes what the whole input would."""
