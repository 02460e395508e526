"""Solving a comparison in a single name.

The truth of such a comparison repeats from some point on. Find that point and the period, then
read both stretches off by bisection, which skips whole ranges that bounds can settle.
"""

import math
from collections.abc import Iterator
from itertools import pairwise

from sizesolver.algebra.bounds import bounds, decide_gap, trend
from sizesolver.algebra.evaluate import evaluate
from sizesolver.algebra.expr import (
    Dim,
    Expr,
    Floor,
    Operator,
    Product,
    Sum,
    Symbol,
    degree,
    memoised,
    satisfies,
)
from sizesolver.algebra.logic import Compare
from sizesolver.sets.line import Line
from sizesolver.sets.pattern import ALWAYS, NEVER, Pattern, Run, TooIntricate

MOST_STEPS = 300_000
_LONGEST_POLYNOMIAL_PERIOD = 4096


def solve_one_name(comparison: Compare, low: int, high: float) -> Line:
    """The solutions within `low..high`; outside it, the line may say anything."""
    (name,) = comparison.names
    gap = comparison.gap
    equation = _Equation(comparison.operator, gap, name)
    period = _period(gap)
    if period and not trend(gap).slopes and period < high - low:
        return Line([(1, equation.pattern(period, period))])
    if isinstance(comparison.left, Symbol) and isinstance(comparison.right, int):
        size = comparison.right
        line = Line.between(size, math.inf if comparison.operator == ">=" else size)
        return ~line if comparison.operator == "!=" else line
    if high < math.inf:
        return Line.of_runs(equation.runs(low, int(high) + 1))
    start, tail = equation.settled_tail(low) or equation.polynomial_tail(low, period)
    return Line.of_runs(equation.runs(low, start)) | Line.between(start, math.inf, tail)


@memoised
def _period(value: Dim) -> int | None:
    """A `p` for which `value` is an integer polynomial in t along every `n + p*t`."""
    if isinstance(value, int | Symbol):
        return 1
    if isinstance(value, Floor) and isinstance(value.divisor, int):
        inner = _period(value.dividend)
        return inner and inner * value.divisor
    if isinstance(value, Sum | Product):
        periods = [_period(part) for part in value.parts]
        return None if None in periods else math.lcm(*periods)  # type: ignore[arg-type]
    return None


class _Equation:
    def __init__(self, operator: Operator, gap: Expr, name: str) -> None:
        self.operator, self.gap, self.name = operator, gap, name

    def at(self, size: int) -> int:
        return int(evaluate(self.gap, {self.name: size}))

    def verdict(self, low: int, high: float) -> bool | None:
        if low == high:
            return satisfies(self.operator, self.at(low))
        return decide_gap(self.operator, *bounds(self.gap, {self.name: (low, high)}))

    def runs(self, start: int, stop: int) -> Iterator[Run]:
        pending = [(start, stop)] if start < stop else []
        for _ in range(MOST_STEPS):
            if not pending:
                return
            start, stop = pending.pop()
            verdict = self.verdict(start, stop - 1)
            if verdict:
                yield start, stop
            elif verdict is None and stop - start <= 4:
                pending += [(size, size + 1) for size in reversed(range(start, stop))]
            elif verdict is None:
                middle = (start + stop) // 2
                pending += [(middle, stop), (start, middle)]
        raise TooIntricate("a condition on sizes is too intricate to solve")

    def pattern(self, start: int, period: int) -> Pattern:
        """One period's solutions from `start`, a multiple of the period."""
        runs = self.runs(start, start + period)
        return Pattern.of(period, [(a - start, b - start) for a, b in runs])

    def settled_tail(self, low: int) -> tuple[int, Pattern] | None:
        """A size from which bounds give one verdict."""
        if self.verdict(2**62, math.inf) is None:
            return None
        start = low
        while (verdict := self.verdict(start, math.inf)) is None:
            start *= 4
        return start, ALWAYS if verdict else NEVER

    def polynomial_tail(self, low: int, period: int | None) -> tuple[int, Pattern]:
        """A polynomial keeps its sign once its value and all its differences share that sign."""
        if period is None or period > _LONGEST_POLYNOMIAL_PERIOD:
            raise TooIntricate("a condition on sizes follows no pattern that can be proved")
        samples = range(degree(self.gap) + 1)
        start = -(-low // period) * period
        for residue in range(period):
            while not _keeps_sign([self.at(start + residue + period * t) for t in samples]):
                start *= 2
        return start, self.pattern(start, period)


def _keeps_sign(values: list[int]) -> bool:
    first = values[0]
    while values:
        if values[0] and values[0] * first <= 0:
            return False
        values = [b - a for a, b in pairwise(values)]
    return True
