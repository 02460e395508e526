"""Going through the members of a region."""

import time
from collections.abc import Iterator
from contextlib import suppress

from sizesolver.errors import UndecidedError
from sizesolver.sets.line import Line
from sizesolver.sets.region import Point, Region
from sizesolver.solver.search import extreme, is_finite
from sizesolver.solver.solver import Solver

USUAL_SECONDS = 10.0
_EMPTY_ROWS_BEFORE_A_LEAP = 64


def members(region: Region, seconds: float = USUAL_SECONDS) -> Iterator[Point]:
    """Every member: in dictionary order if finite, else by growing shells, so that each comes.

    Raises UndecidedError if the next one is not found within `seconds`.
    """
    deadline = time.monotonic() + seconds
    for point in _members_and_misses(region):
        if point is not None:
            yield point
            deadline = time.monotonic() + seconds
        elif time.monotonic() > deadline:
            raise UndecidedError(f"finding the next size takes over {seconds:g} s, the time budget")


def _members_and_misses(region: Region) -> Iterator[Point | None]:
    """None stands for a step that found nothing, so that the caller can give up."""
    if len(region.names) == 1:
        yield from ((size,) for size in region.axis(region.names[0]))
    elif is_finite(region):
        yield from _in_order(region, 0)
    else:
        reach = max(extreme(region, least=True) or ())
        while True:
            inner = Region.up_to(region.names, reach)
            yield from _in_order(region & inner, 0)
            yield None
            region -= inner
            reach += max(reach // 4, 1)


def _in_order(region: Region, index: int) -> Iterator[Point | None]:
    names = region.names
    if index == len(names):
        yield ()
        return
    name, sizes = names[index], region.axis(names[index])
    if region.related:
        last = extreme(region, least=False)
        sizes &= Line.between(1, last[index] if last else 0)
    size, empty_rows = sizes.above(1), 0
    while size is not None:
        row = region.within({name: Line.only(size)})
        empty_rows += 1
        for rest in _in_order(Solver().resolve(row) if region.related else row, index + 1):
            empty_rows *= rest is None
            yield None if rest is None else (size, *rest)
        if empty_rows:
            yield None
        start = size + 1
        if empty_rows == _EMPTY_ROWS_BEFORE_A_LEAP:
            with suppress(UndecidedError):
                later = region.within({name: Line.between(start)})
                if (first := extreme(later, least=True)) is None:
                    return
                start = first[index]
        size = sizes.above(start)
