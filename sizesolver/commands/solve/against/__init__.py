"""`solve A --against B`: the sizes at which two models differ."""
