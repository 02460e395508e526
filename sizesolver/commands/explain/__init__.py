"""`explain`: from a live error to the report that `check` gives."""
