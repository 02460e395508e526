"""Choosing the sizes at which to hold an answer against torch."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice

from sizesolver.errors import UndecidedError
from sizesolver.sets.line import Line
from sizesolver.sets.pattern import Pattern, TooIntricate
from sizesolver.sets.region import Point, Region
from sizesolver.solver import listing, search

_MOST_PIECES = 6
_MOST_RUNS = 4
_FAR = 100
_ALIGNED = 64


def _line_edges(line: Line) -> Iterator[int]:
    """Both sides of each kind of edge: the runs of each piece's first period, and its end."""
    pieces = list(line.pieces())
    for start, stop, pattern in dict.fromkeys(pieces[:_MOST_PIECES] + pieces[-1:]):
        for low, high in islice(pattern.runs_in(start, stop), min(len(pattern.runs), _MOST_RUNS)):
            yield from (low, low - 1)
            if high < math.inf:
                yield from (high - 1, high)
        if stop < math.inf:
            last = pattern.below(int(stop) - 1)
            yield from (last, last + 1, pattern.above(int(stop)))


def edges(region: Region, most_boxes: int = 12) -> Iterator[Point]:
    """Points on both sides of the edges of `region`, one axis at a time."""
    for part in region.split()[:most_boxes]:
        try:
            corner = search.extreme(part, least=True)
        except UndecidedError:
            continue
        if corner is None:
            continue
        yield corner
        if part.related:
            yield from neighbours([corner])
        for index, name in enumerate(region.names):
            sizes = (size for size in _line_edges(part.axis(name)) if size > 0)
            yield from ((*corner[:index], size, *corner[index + 1 :]) for size in sizes)


def neighbours(points: Iterable[Point]) -> Iterator[Point]:
    """The points one step away along one axis."""
    for point in points:
        for index, size in enumerate(point):
            for step in (size - 1, size + 1):
                if step > 0:
                    yield *point[:index], step, *point[index + 1 :]


def members_and_neighbours(region: Region, most: int) -> set[Point]:
    """Empty unless `region` has at most `most` members."""
    try:
        members = (
            list(islice(listing.members(region), most + 1)) if search.is_finite(region) else []
        )
    except UndecidedError:
        return set()
    return {*members, *neighbours(members)} if len(members) <= most else set()


def far_member(region: Region, batch: str | None) -> Point | None:
    """A member well past the edges; the axes differ, so that a swap of two would show."""
    for part in reversed(region.split()):
        lines = [part.axis(name) for name in region.names]
        reach = _FAR if len(lines) < 3 else _FAR // 4
        start = tuple(
            min(3 if name == batch else max(2 * line.starts[-1], reach) + index + 1, line.ends[1])
            for index, (name, line) in enumerate(zip(region.names, lines, strict=True))
        )
        try:
            found = search.nearest(part, tuple(map(int, start)), upward=True)
        except UndecidedError:
            continue
        if found is not None:
            return found
    return None


def awkward_members(region: Region, batch: str | None, lengths: Iterable[int]) -> Iterator[Point]:
    """Members at which a wrong answer tends to show: even, aligned, or just past `lengths`."""
    aligned = _ALIGNED if len(region.names) < 3 else _ALIGNED // 4
    wanted = [(2, 2), (aligned, aligned), *((length + 1, 1) for length in lengths)]
    for least, unit in wanted:
        line = Line.between(least, math.inf, Pattern.of(unit, [(0, 1)]))
        lines = {name: line for name in region.names if name != batch}
        with suppress(UndecidedError, TooIntricate):
            found = search.extreme(region & Region.box(region.names, lines), least=True)
            yield from filter(None, [found])
