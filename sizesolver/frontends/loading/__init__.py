"""From MODEL text to a model, and from a model to a likely shape."""
