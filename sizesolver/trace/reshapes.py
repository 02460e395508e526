"""Recognising the two reshapes that questions ask about: the flatten, and the spilled batch."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import takewhile

from sizesolver.algebra.expr import product
from sizesolver.algebra.logic import ne
from sizesolver.sets.region import Region
from sizesolver.trace.records import Dims, Flatten, Site, Spill


def may_matter(dims: Dims, target: Dims) -> bool:
    return target[:1] == (-1,) or len(dims) > 2 >= len(target)


def classify(
    dims: Dims, target: Dims, fixed: Sequence[bool], site: Site, region: Region, position: int
) -> tuple[Flatten | None, Spill | None]:
    """What a reshape from `dims` to `target` is. `fixed` marks the numbers that no size changes,
    in `dims` and then in `target`."""
    sample, spill = dims[1:], None
    width = product(target[1:])
    if len(target) > 1 and target[0] == -1 and all(fixed[len(dims) :]) and width != 0:
        tail = len(list(takewhile(bool, reversed(fixed[1 : len(dims)]))))
        if tail < len(sample):
            if product(sample[len(sample) - tail :]) % width == 0:  # a row per pixel or window
                return None, None
            spill = Spill(site, ne(product(sample), width), region)
    flat = len(dims) > 2 >= len(target) > 0 and (-1 in target or target[0] == dims[0])
    return Flatten(site, product(sample), region, position) if flat else None, spill
