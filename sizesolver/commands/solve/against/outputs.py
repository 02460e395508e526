"""The sizes that two models both take, and at which their outputs have other shapes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from sizesolver.algebra.expr import is_arbitrary
from sizesolver.algebra.logic import Truth, all_of, eq
from sizesolver.errors import UndecidedError
from sizesolver.ir.records import Result
from sizesolver.sets.region import Point, Region
from sizesolver.solver import search
from sizesolver.solver.solver import Solver


class OutputDifference:
    """Of the sizes in `both`. Where data picks the path, each outcome needs one like it.

    Attributes:
        region: The sizes at which the shapes are known to differ.
        obstacle: Why there may be more of them, if so.
        has_counts: Whether an axis was passed over, as the data decides its length.
    """

    def __init__(
        self, first: Sequence[Result], second: Sequence[Result], both: Region, deadline: float
    ) -> None:
        self.obstacle: str | None = None
        self.has_counts = False
        self._solver, self._both = Solver(deadline), both
        parts = [*self._unmatched(first, second), *self._unmatched(second, first)]
        self.region = search.pruned(Region.union(both.names, parts))
        try:
            self._solver.prove()
        except UndecidedError as error:
            self.obstacle = self.obstacle or str(error)

    def _unmatched(self, outputs: Sequence[Result], others: Sequence[Result]) -> Iterator[Region]:
        by_point: dict[Point | None, list[Result]] = defaultdict(list)
        for other in others:  # real runs leave thousands, of one size each
            by_point[_only_point(other.region)].append(other)
        for output in outputs:
            point = _only_point(output.region)
            rivals = others if point is None else by_point[point] + by_point[None]
            region = output.region & self._both
            if region:
                alike = [self._alike(output, rival, region) for rival in rivals]
                yield self._solver.outside(region, Region.union(region.names, alike))

    def _alike(self, output: Result, rival: Result, region: Region) -> Region:
        """It errs towards alike, and then notes an obstacle."""
        if not (shared := region & rival.region):
            return shared
        same = self._same_shapes(output, rival)
        try:
            return self._solver.restrict(shared, same)
        except UndecidedError as error:
            self.obstacle = f"the outputs' shapes could not be compared: {error}"
            return shared

    def _same_shapes(self, one: Result, other: Result) -> Truth:
        if list(map(len, one.shapes)) != list(map(len, other.shapes)):
            return False
        tests = []
        for dims, rivals in zip(one.shapes, other.shapes, strict=True):
            for size, rival in zip(dims, rivals, strict=True):
                if is_arbitrary(size) != is_arbitrary(rival):
                    self.obstacle = "the data decides an output's length in only one of the two"
                if is_arbitrary(size) or is_arbitrary(rival):
                    self.has_counts = True
                else:
                    tests.append(eq(size, rival))
        return all_of(*tests)


def _only_point(region: Region) -> Point | None:
    ends = region.hull.values()
    return tuple(int(low) for low, _ in ends) if all(low == high for low, high in ends) else None
