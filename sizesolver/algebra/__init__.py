"""Integer size expressions and the conditions on them, kept in a normal form."""
