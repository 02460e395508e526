"""`solve`: from a trace to an answer that is proved, or checked up to a limit, and validated."""
