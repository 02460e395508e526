"""Following every outcome of a step that a trace cannot decide, for the same sizes.

Some of those outcomes may never come about. So they count only if it makes no difference which is
the true one; if not, the trace begins again without them.
"""

from collections.abc import Hashable, Iterable
from itertools import combinations
from typing import Any, NamedTuple

from sizesolver.algebra.logic import all_of, eq
from sizesolver.ir.records import Result, Trace
from sizesolver.sets.region import Region
from sizesolver.solver import search


class Chance(NamedTuple):
    """One visit to a place where the data or a random draw decides what comes next."""

    place: tuple[Any, ...]
    drawn: bool
    guessed: int = 0  # among so many outcomes, some of which may never come about


class Guesses:
    """Those of one trace."""

    def __init__(self) -> None:
        self.any_made = False
        self._reshapes: dict[Hashable, list[dict[Chance, int]]] = {}

    def note(self, reshape: Hashable, choices: Iterable[tuple[Chance, int]]) -> None:
        """A flatten or a spill, which answers speak of, and the choices that led to it."""
        self._reshapes.setdefault(reshape, []).append(dict(choices))

    def differ_so_far(self, trace: Trace) -> bool:
        return self.any_made and some_size_runs_and_fails(trace)

    def agree(self, trace: Trace) -> bool:
        """On the sizes that run, on the shapes that those give, and on the noted reshapes."""
        return not self.any_made or (
            all(map(_is_on_every_path, self._reshapes.values()))
            and not self.differ_so_far(trace)
            and all(_same_shapes(trace, *pair) for pair in combinations(trace.outputs, 2))
        )


def _is_on_every_path(paths: list[dict[Chance, int]]) -> bool:
    for chance in {chance for path in paths for chance in path if chance.guessed}:
        outcomes = {path.get(chance) for path in paths}
        if None not in outcomes and len(outcomes) < chance.guessed:
            return False
    return True


def some_size_runs_and_fails(trace: Trace) -> bool:
    lost = Region.union(trace.domain.names, [cut.lost for cut in trace.cuts])
    return bool(search.pruned(lost & trace.runs))


def _same_shapes(trace: Trace, one: Result, other: Result) -> bool:
    if one.shapes == other.shapes or not (shared := search.pruned(one.region & other.region)):
        return True
    return list(map(len, one.shapes)) == list(map(len, other.shapes)) and all(
        trace.solver.holds(shared, all_of(*map(eq, *pair)))
        for pair in zip(one.shapes, other.shapes, strict=True)
    )
