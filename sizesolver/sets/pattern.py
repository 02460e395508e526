"""Periodic sets of integers, stored as runs so that a long period costs nothing."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import lru_cache
from operator import itemgetter
from typing import NamedTuple

from sizesolver.errors import UndecidedError

Run = tuple[int, int]  # start and stop, as for range()

MOST_RUNS = 200_000

_START, _STOP = itemgetter(0), itemgetter(1)


class TooIntricate(UndecidedError):
    """A set has no short closed form."""


def join_runs(runs: Iterable[Run]) -> list[Run]:
    """Ascending runs, with those that touch made one."""
    joined: list[Run] = []
    for start, stop in runs:
        if joined and start <= joined[-1][1]:
            joined[-1] = (joined[-1][0], max(stop, joined[-1][1]))
        elif start < stop:
            joined.append((start, stop))
            if len(joined) > MOST_RUNS:
                raise TooIntricate(f"a set of sizes has more than {MOST_RUNS:,} separate runs")
    return joined


def divisors(number: int) -> list[int]:
    small = [d for d in range(1, math.isqrt(number) + 1) if number % d == 0]
    return sorted({*small, *(number // d for d in small)})


class Pattern(NamedTuple):
    """The n with `n % period` in one of `runs`. The period is the shortest: build with `of`."""

    period: int
    runs: tuple[Run, ...]

    @staticmethod
    def of(period: int, runs: Iterable[Run]) -> Pattern:
        kept = join_runs(runs)
        if not kept:
            return NEVER
        if kept == [(0, period)]:
            return ALWAYS
        cyclic = Pattern(period, tuple(kept)).cyclic_runs()
        for repeats in reversed(divisors(math.gcd(len(cyclic), period))[1:]):
            shift, step = period // repeats, len(cyclic) // repeats
            if [(a + shift, b + shift) for a, b in cyclic[:-step]] == cyclic[step:]:
                return Pattern(shift, tuple((a, min(b, shift)) for a, b in kept if a < shift))
        return Pattern(period, tuple(kept))

    def cyclic_runs(self) -> list[Run]:
        """The runs, where one that wraps around is whole and stops past the period."""
        runs = list(self.runs)
        if len(runs) > 1 and runs[0][0] == 0 and runs[-1][1] == self.period:
            return [*runs[1:-1], (runs[-1][0], self.period + runs[0][1])]
        return runs

    def above(self, n: int) -> int:
        """The least member from `n` up, of a pattern that has members."""
        if self.period == 1:
            return n
        residue = n % self.period
        index = bisect_right(self.runs, residue, key=_STOP)
        if index == len(self.runs):
            return n - residue + self.period + self.runs[0][0]
        return n + max(self.runs[index][0] - residue, 0)

    def below(self, n: int) -> int:
        """The greatest member from `n` down, of a pattern that has members."""
        residue = n % self.period
        index = bisect_right(self.runs, residue, key=_START) - 1
        if index < 0:
            return n - residue - self.period + self.runs[-1][1] - 1
        return n - max(residue - self.runs[index][1] + 1, 0)

    def count_below(self, n: int) -> int:
        """How many members lie in `range(n)`."""
        whole, residue = divmod(n, self.period)
        return sum(whole * (b - a) + max(min(b, residue) - a, 0) for a, b in self.runs)

    def runs_in(self, start: int, stop: float) -> Iterator[Run]:
        """The runs within `start <= n < stop`, which may be infinite."""
        if self == ALWAYS:
            yield start, stop  # type: ignore[misc]
        elif self.runs:
            while (start := self.above(start)) < stop:
                residue = start % self.period
                last = self.runs[bisect_right(self.runs, residue, key=_STOP)][1]
                wraps = last == self.period and self.runs[0][0] == 0
                end = start - residue + last + (self.runs[0][1] if wraps else 0)
                yield start, int(min(end, stop))
                start = end

    def complement(self) -> Pattern:
        if self.period == 1:
            return NEVER if self.runs else ALWAYS
        return _complement(self)

    def common_runs(self, other: Pattern, start: int, stop: int) -> Iterator[Run]:
        sparse, dense = sorted((self, other), key=lambda p: len(p.runs) / p.period)
        for outer in sparse.runs_in(start, stop):
            yield from dense.runs_in(*outer)


@lru_cache(maxsize=256)
def _complement(pattern: Pattern) -> Pattern:
    edges = [0, *(edge for run in pattern.runs for edge in run), pattern.period]
    pairs = zip(edges[::2], edges[1::2], strict=True)
    return Pattern(pattern.period, tuple((a, b) for a, b in pairs if a < b))


@lru_cache(maxsize=512)
def common(one: Pattern, other: Pattern) -> Pattern:
    period = math.lcm(one.period, other.period)
    return Pattern.of(period, one.common_runs(other, 0, period))


NEVER = Pattern(1, ())
ALWAYS = Pattern(1, ((0, 1),))
