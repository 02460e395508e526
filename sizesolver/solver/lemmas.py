"""The solver's steps, as statements to prove, and the proof of those that bounds settle.

Bounds settle most conditions before they get to the solver, so a proof rests on them anyway.
"""

from __future__ import annotations

import math
from itertools import islice
from typing import NamedTuple, cast

from sizesolver.algebra.bounds import decide
from sizesolver.algebra.evaluate import subexpressions, substitute
from sizesolver.algebra.expr import Floor, Symbol, Truth
from sizesolver.algebra.logic import Condition
from sizesolver.sets.line import Line
from sizesolver.sets.pattern import Pattern, TooIntricate
from sizesolver.sets.region import Region

QUOTIENT, REMAINDER = "'q", "'r"  # no size can be called so
_MOST_RUNS = 4  # in one period; with more, Z3 is quicker


class Lemma(NamedTuple):
    """Within `before`, `condition` holds exactly on `after`. Both have one name."""

    before: Region
    condition: Condition
    after: Region

    @property
    def name(self) -> str:
        return self.before.names[0]

    @property
    def lines(self) -> tuple[Line, Line]:
        return self.before.axis(self.name), self.after.axis(self.name)

    def by_residue(self) -> tuple[int, Truth]:
        """A period, and the condition at `period*q + r`, where no floor holds an unbounded part."""
        floors = [node for node in subexpressions(self.condition) if isinstance(node, Floor)]
        periods = [pattern.period for line in self.lines for pattern in line.patterns]
        period = math.lcm(*periods, *[cast(int, floor.divisor) for floor in floors])
        size = period * Symbol(QUOTIENT) + Symbol(REMAINDER)
        return period, substitute(self.condition, {Symbol(self.name): size})


def follows_from_bounds(lemma: Lemma) -> bool:
    """Whether bounds show the condition to be true on each piece that is kept, and else false."""
    known, claimed = lemma.lines
    try:
        sides = (True, known & claimed), (False, known - claimed)
    except TooIntricate:
        return False
    periodic = [
        (is_kept, low, high, pattern)
        for is_kept, line in sides
        for low, high, pattern in line.spans()
        if decide(lemma.condition, {lemma.name: (low, high)}) is not is_kept
    ]
    if not periodic:
        return True
    period, condition = lemma.by_residue()

    def is_settled(is_kept: bool, low: int, high: float, pattern: Pattern) -> bool:
        quotients = 0, high if high == math.inf else (high - low) // period
        runs = list(islice(pattern.runs_in(low, min(low + period, high + 1)), _MOST_RUNS + 1))
        return len(runs) <= _MOST_RUNS and all(
            decide(condition, {QUOTIENT: quotients, REMAINDER: (start, stop - 1)}) is is_kept
            for start, stop in runs
        )

    return all(is_settled(*piece) for piece in periodic)
