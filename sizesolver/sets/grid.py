"""Unions of boxes over several axes, in one canonical form.

A grid is a tuple of `(line, rest)`: sizes in `line` on the first axis go with the grid `rest` on
the others (True past the last axis). Lines are disjoint and ascending, and no two rests are equal.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeAlias

from sizesolver.sets.line import EVERYTHING, Line

Grid: TypeAlias = Any  # tuple[tuple[Line, Grid], ...], or True
Box = tuple[Line, ...]


def of_box(box: Sequence[Line]) -> Grid:
    grid: Grid = True
    for line in reversed(box):
        if not line:
            return ()
        grid = ((line, grid),)
    return grid


def boxes(grid: Grid) -> Iterator[Box]:
    if grid is True:
        yield ()
    else:
        yield from ((line, *box) for line, rest in grid for box in boxes(rest))


def contains(grid: Grid, point: Sequence[int]) -> bool:
    for size in point:
        grid = next((rest for line, rest in grid if size in line), ())
    return grid is True


def _canonical(rows: Iterable[tuple[Line, Grid]]) -> Grid:
    kept = [(line, rest) for line, rest in rows if rest and line]
    if len(kept) < 2:
        return tuple(kept)
    by_rest: dict[Grid, Line] = {}
    for line, rest in kept:
        by_rest[rest] = by_rest[rest] | line if rest in by_rest else line
    return tuple(sorted(((line, rest) for rest, line in by_rest.items()), key=lambda r: r[0].ends))


def intersection(one: Grid, other: Grid) -> Grid:
    if one is True or other is True:
        return one and other
    return _canonical(
        (common, intersection(rest, other_rest))
        for line, rest in one
        for other_line, other_rest in other
        if (common := line & other_line)
    )


def complement(grid: Grid, axes: int) -> Grid:
    if axes == 0:
        return () if grid else True
    unused = EVERYTHING
    for line, _ in grid:
        unused -= line
    rows = [(line, complement(rest, axes - 1)) for line, rest in grid]
    return _canonical([*rows, (unused, of_box([EVERYTHING] * (axes - 1)))])


def difference(one: Grid, other: Grid, axes: int) -> Grid:
    return intersection(one, complement(other, axes))


def union(one: Grid, other: Grid) -> Grid:
    if not one or not other:
        return one or other
    if one is True:
        return True
    rows, unmatched = [], list(other)
    for line, rest in one:
        alone = line
        for index, (other_line, other_rest) in enumerate(unmatched):
            if common := alone & other_line:
                rows.append((common, union(rest, other_rest)))
                alone -= common
                unmatched[index] = other_line - common, other_rest
        rows.append((alone, rest))
    return _canonical(rows + unmatched)
