"""Recognising the two reshapes that questions ask about: the flatten, and the spilled batch."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate, takewhile

from sizesolver.algebra.expr import Dim, product
from sizesolver.algebra.logic import ne
from sizesolver.ir.records import Dims, Flatten, Reshape, Site, Spill
from sizesolver.sets.region import Region


def may_matter(dims: Dims, target: Dims) -> bool:
    return target[:1] == (-1,) or len(dims) > 2 >= len(target)


def across_paths(paths: list[list[Reshape]]) -> Iterator[tuple[Reshape, list[bool]]]:
    """Each reshape, marked as for `classify`. On a path with pinned sizes every number looks
    fixed: only the other paths show which of them change."""
    groups: dict[tuple[Site, int, int, int], list[Reshape]] = defaultdict(list)
    for path in paths:
        visits: Counter[Site] = Counter()
        for reshape in path:
            visits[reshape.site] += 1
            ranks = len(reshape.dims), len(reshape.target)
            groups[reshape.site, visits[reshape.site], *ranks].append(reshape)
    for group in groups.values():
        columns = zip(*[reshape.dims + reshape.target for reshape in group], strict=True)
        fixed = [len(set(column)) == 1 and isinstance(column[0], int) for column in columns]
        yield from ((reshape, fixed) for reshape in group)


def spills_across(paths: list[list[Reshape]]) -> list[Spill]:
    found = [
        classify(dims, target, fixed, site, region, 0)[1]
        for (site, dims, target, region), fixed in across_paths(paths)
    ]
    return [spill for spill in found if spill]


def classify(
    dims: Dims, target: Dims, fixed: Sequence[bool], site: Site, region: Region, position: int
) -> tuple[Flatten | None, Spill | None]:
    """What a reshape from `dims` to `target` is. `fixed` marks the numbers that no size changes,
    in `dims` and then in `target`."""
    sample, spill = dims[1:], None
    width = product(target[1:])
    if len(target) > 1 and target[0] == -1 and all(fixed[len(dims) :]) and width != 0:
        tail = len(list(takewhile(bool, reversed(fixed[1 : len(dims)]))))
        cuts, rows = ne(product(sample), width), product(dims) // width
        if tail < len(sample):
            if product(sample[len(sample) - tail :]) % width == 0:  # a row per pixel or window
                return None, None
            spill = Spill(site, cuts, region, rows, across_batch=False)
        elif sample and not fixed[0] and not _whole_rows(sample, width):
            spill = Spill(site, cuts, region, rows, across_batch=True)
    flat = len(dims) > 2 >= len(target) > 0 and (-1 in target or target[0] == dims[0])
    return Flatten(site, product(sample), region, position) if flat else None, spill


def _whole_rows(sample: Dims, width: Dim) -> bool:
    """Whether a row is made of the last axes, or of a part of the last one."""
    return sample[-1] % width == 0 or any(product(sample[n:]) == width for n in range(len(sample)))


def fed_to_head(flattens: Sequence[Flatten], features: Dim | None) -> Flatten:
    """The last of `flattens`, as wide as all those that are joined into the head's `features`."""
    last = flattens[-1]
    totals = list(accumulate(flatten.width for flatten in reversed(flattens)))
    spare = [None if features is None else features - total for total in totals]
    fitting = [(gap, index) for index, gap in enumerate(spare) if isinstance(gap, int) and gap >= 0]
    if fitting:
        last.parts = min(fitting)[1] + 1
        last.width = totals[last.parts - 1]
    return last
