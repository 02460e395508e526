"""Integer size expressions and the conditions on them, kept in a normal form."""

from sizesolver.algebra import printing  # noqa: F401 - it gives nodes their text
