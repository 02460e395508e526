"""Recognising the two reshapes that questions ask about: the flatten, and the spilled batch."""

from __future__ import annotations

from itertools import takewhile
from typing import TYPE_CHECKING

from sizesolver.algebra.expr import product
from sizesolver.algebra.logic import ne
from sizesolver.trace.records import Dims, Flatten, Spill

if TYPE_CHECKING:
    from sizesolver.trace.run import Run


def note(run: Run, dims: Dims, target: Dims) -> None:
    """Called before a reshape from `dims` to `target` makes any demand."""
    sample = dims[1:]
    if len(target) > 1 and target[0] == -1 and isinstance(width := product(target[1:]), int):
        fixed_tail = list(takewhile(lambda dim: isinstance(dim, int), reversed(sample)))
        if len(fixed_tail) < len(sample) and width > 0:
            if product(fixed_tail) % width == 0:  # a row for each pixel, token or window
                return
            run.trace.spills.append(Spill(run.site(), width, ne(product(sample), width), run.region))
    if len(dims) > 2 >= len(target) and (len(target) < 2 or target[0] in (-1, dims[0]) or target[1] == -1):
        run.flatten = Flatten(run.site(), product(sample), run.region, run.ops)
        run.trace.flattens.append(run.flatten)
