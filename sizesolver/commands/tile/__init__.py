"""Running a model on a large input, one tile at a time."""
