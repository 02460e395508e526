"""Sets of size tuples: grids, each under relations that no grid can express (`W == 2*H`)."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial, reduce
from itertools import product

from sizesolver.algebra.bounds import Interval
from sizesolver.algebra.evaluate import evaluate
from sizesolver.algebra.expr import Expr
from sizesolver.algebra.logic import Compare
from sizesolver.algebra.normal import opposite
from sizesolver.sets import grid as grids
from sizesolver.sets.grid import Box, Grid
from sizesolver.sets.line import EVERYTHING, NOTHING, Line
from sizesolver.sets.pattern import TooIntricate

Relations = frozenset[Compare]
Point = tuple[int, ...]

UNRELATED: Relations = frozenset()

_MOST_CASES = 128


class Region:
    """The union, over `cases`, of the points of a grid that satisfy its relations.

    Without relations, truth and equality are exact. With them, a region that is true may still
    have no member: `solver.search` tells.
    """

    def __init__(self, names: tuple[str, ...], cases: Iterable[tuple[Relations, Grid]]) -> None:
        self.names = names
        self.cases: dict[Relations, Grid] = {}
        self.known_bounds: dict[Expr, Interval] = {}  # within the hull; `bounds` fills it
        for relations, grid in cases:
            self._add(relations, grid)
        if self.related:
            self._simplify()

    def _add(self, relations: Relations, grid: Grid) -> None:
        if grid and not (relations and any(opposite(r) in relations for r in relations)):
            self.cases[relations] = grids.union(self.cases.get(relations, ()), grid)

    def _simplify(self) -> None:
        # Where both `r` and `not r` lead to a point, `r` does not matter there.
        for size in range(max(map(len, self.cases)), 0, -1):
            for relations in [case for case in self.cases if len(case) == size]:
                for relation in relations:
                    rest = relations - {relation}
                    twin = self.cases.get(rest | {opposite(relation)}, ())
                    self._add(rest, grids.intersection(self.cases[relations], twin))
        kept, without = {}, partial(grids.difference, axes=len(self.names))
        for relations, grid in self.cases.items():
            covered = [other for fewer, other in self.cases.items() if fewer < relations]
            if left := reduce(without, covered, grid):
                kept[relations] = left
        self.cases = kept

    @staticmethod
    def box(names: tuple[str, ...], lines: Mapping[str, Line]) -> Region:
        """Each name within its line; a name without one is free."""
        return Region(names, [(UNRELATED, grids.of_box([lines.get(n, EVERYTHING) for n in names]))])

    @staticmethod
    def up_to(names: tuple[str, ...], limit: float) -> Region:
        return Region.box(names, dict.fromkeys(names, Line.between(1, limit)))

    @staticmethod
    def at(names: tuple[str, ...], point: Sequence[int]) -> Region:
        return Region.box(names, dict(zip(names, map(Line.only, point), strict=True)))

    @staticmethod
    def union(names: tuple[str, ...], regions: Iterable[Region]) -> Region:
        pending = list(regions) or [Region(names, [])]
        while len(pending) > 1:  # in halves, so that thousands of points stay quick
            pending = [reduce(Region.__or__, pending[i : i + 2]) for i in range(0, len(pending), 2)]
        return pending[0]

    @property
    def related(self) -> bool:
        return any(self.cases)

    def boxes(self) -> Iterator[tuple[Relations, Box]]:
        return ((r, box) for r, grid in self.cases.items() for box in grids.boxes(grid))

    def split(self) -> list[Region]:
        """One region for each box."""
        return [Region(self.names, [(r, grids.of_box(box))]) for r, box in self.boxes()]

    def within(self, lines: Mapping[str, Line]) -> Region:
        """The part in which each of these names is within its line."""
        return self & Region.box(self.names, lines)

    def subject_to(self, relation: Compare) -> Region:
        return Region(self.names, [(r | {relation}, grid) for r, grid in self.cases.items()])

    def axis(self, name: str) -> Line:
        """The sizes that one name takes, relations aside."""
        index = self.names.index(name)
        lines = [box[index] for _, box in self.boxes()]
        return lines[0] if len(lines) == 1 else reduce(Line.__or__, set(lines), NOTHING)

    @property
    def enclosure(self) -> Region:
        """The least box that holds the region, relations aside."""
        return Region.box(self.names, {name: self.axis(name) for name in self.names})

    @cached_property
    def hull(self) -> dict[str, Interval]:
        found = [[line.ends for line in box] for _, box in self.boxes()]
        return {
            name: (min(low for low, _ in ends), max(high for _, high in ends))
            for name, ends in zip(self.names, zip(*found, strict=True), strict=False)
        }

    @cached_property
    def finite(self) -> bool:
        """Bounded on every axis, relations aside."""
        return all(high < math.inf for _, high in self.hull.values())

    def __contains__(self, point: Sequence[int]) -> bool:
        values = dict(zip(self.names, point, strict=True))
        return any(
            grids.contains(grid, point) and all(evaluate(r, values) for r in relations)
            for relations, grid in self.cases.items()
        )

    def __bool__(self) -> bool:
        return bool(self.cases)

    def __and__(self, other: Region) -> Region:
        pairs = product(self.cases.items(), other.cases.items())
        cases = [(r | s, grids.intersection(mine, theirs)) for (r, mine), (s, theirs) in pairs]
        return Region(self.names, cases)

    def __or__(self, other: Region) -> Region:
        return Region(self.names, [*self.cases.items(), *other.cases.items()])

    def __sub__(self, other: Region) -> Region:
        left = self
        for relations, grid in other.cases.items():
            outside = [(UNRELATED, grids.complement(grid, len(self.names)))]
            outside += [(frozenset([opposite(relation)]), grid) for relation in relations]
            left &= Region(self.names, outside)
            if len(left.cases) > _MOST_CASES:  # each relation taken away can double them
                raise TooIntricate("the relations between sizes have too many cases")
        return left

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Region) and self.names == other.names and self.cases == other.cases

    @cached_property
    def _hash(self) -> int:
        return hash(frozenset(self.cases.items()))

    def __hash__(self) -> int:
        return self._hash

    def __repr__(self) -> str:
        return f"Region({self.names}, {self.cases})"
