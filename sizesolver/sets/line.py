"""Sets of positive integers that are periodic piece by piece."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import pairwise
from typing import Any

from sizesolver.sets.pattern import ALWAYS, NEVER, Pattern, Run, common, join_runs

INF = math.inf
_END: Any = (INF, NEVER)  # where the last piece stops


class Line:
    """From each of `starts` up to the next, the members are those of that piece's pattern.

    The first piece starts at 1 and the last never ends. Every piece but NEVER has a member.
    `ends` holds the least and the greatest member, and `solid` says that all between are members.
    """

    def __init__(self, pieces: Iterable[tuple[int, Pattern]]) -> None:
        self.starts: list[int] = []
        self.patterns: list[Pattern] = []
        for (start, given), (stop, _) in pairwise([*pieces, _END]):
            if start >= stop:
                continue
            pattern = given
            if pattern.period > 1 and stop < INF:
                if pattern.above(start) >= stop:
                    pattern = NEVER
                elif pattern.complement().above(start) >= stop:
                    pattern = ALWAYS
            if not self.patterns or self.patterns[-1] != pattern:
                self.starts.append(start)
                self.patterns.append(pattern)
        filled = [index for index, pattern in enumerate(self.patterns) if pattern.runs]
        self.solid = len(filled) == 1 and self.patterns[filled[0]] == ALWAYS
        self.ends: tuple[int, float] = (1, 0)
        if filled:
            first, last = self.patterns[filled[0]], self.patterns[filled[-1]]
            high = INF if self.tail.runs else last.below(self.starts[-1] - 1)
            self.ends = first.above(self.starts[filled[0]]), high

    @staticmethod
    def between(low: float, high: float = INF, pattern: Pattern = ALWAYS) -> Line:
        """The members of `pattern` in `low..high`."""
        low = max(low, 1)
        if low > high:
            return NOTHING
        end = [] if high == INF else [(int(high) + 1, NEVER)]
        return Line([(1, NEVER), (int(low), pattern), *end])

    @staticmethod
    def only(size: int) -> Line:
        return Line.between(size, size)

    @staticmethod
    def of_runs(runs: Iterable[Run]) -> Line:
        return Line([(1, NEVER), *_as_pieces(runs)])

    def pieces(self) -> Iterator[tuple[int, float, Pattern]]:
        """Start, stop and pattern of each piece that has members."""
        for piece in zip(self.starts, [*self.starts[1:], INF], self.patterns, strict=True):
            if piece[2].runs:
                yield piece

    def spans(self) -> Iterator[tuple[int, float, Pattern]]:
        """The least member, the greatest and the pattern of each piece that has members."""
        for start, stop, pattern in self.pieces():
            yield (
                pattern.above(start),
                INF if stop == INF else pattern.below(int(stop) - 1),
                pattern,
            )

    def runs(self) -> Iterator[Run]:
        """Ascending runs; some may touch, and the last may stop at infinity."""
        for start, stop, pattern in self.pieces():
            yield from pattern.runs_in(start, stop)

    def above(self, n: int) -> int | None:
        n = max(n, 1)
        for index in range(bisect_right(self.starts, n) - 1, len(self.starts)):
            if self.patterns[index].runs:
                found = self.patterns[index].above(max(n, self.starts[index]))
                if index + 1 == len(self.starts) or found < self.starts[index + 1]:
                    return found
        return None

    def below(self, n: int) -> int | None:
        for index in reversed(range(bisect_right(self.starts, n))):
            if self.patterns[index].runs:
                found = self.patterns[index].below(n)
                if found >= self.starts[index]:
                    return found
            n = self.starts[index] - 1
        return None

    @property
    def tail(self) -> Pattern:
        return self.patterns[-1]

    @cached_property
    def step(self) -> int:
        """A number that divides the difference of any two members."""
        step, least = 0, self.ends[0]
        for low, high, (period, runs) in self.spans():
            step = math.gcd(step, low - least)
            if high > low:
                gaps = [1 if stop - start > 1 else start - runs[0][0] for start, stop in runs]
                step = math.gcd(step, period, *gaps)
        return step or 1

    def count(self) -> float:
        return INF if self.tail.runs else self._count_below(self.starts[-1])

    def _count_below(self, n: int) -> int:
        pieces = [(a, int(min(b, n)), pattern) for a, b, pattern in self.pieces() if a < n]
        return sum(pattern.count_below(b) - pattern.count_below(a) for a, b, pattern in pieces)

    def __bool__(self) -> bool:
        return self.ends[1] > 0

    def __contains__(self, n: int) -> bool:
        if n < 1:
            return False
        pattern = self.patterns[bisect_right(self.starts, n) - 1]
        return bool(pattern.runs) and pattern.above(n) == n

    def __iter__(self) -> Iterator[int]:
        n = self.above(1)
        while n is not None:
            yield n
            n = self.above(n + 1)

    def __invert__(self) -> Line:
        return self._complement

    @cached_property
    def _complement(self) -> Line:
        return Line(zip(self.starts, map(Pattern.complement, self.patterns), strict=True))

    def __and__(self, other: Line) -> Line:
        (low, high), (other_low, other_high) = self.ends, other.ends
        if low > other_high or other_low > high:
            return NOTHING
        if other is self or (other.solid and other_low <= low and high <= other_high):
            return self
        if self.solid and low <= other_low and other_high <= high:
            return other
        starts = sorted({*self.starts, *other.starts})
        pieces: list[tuple[int, Pattern]] = []
        for start, stop in zip(starts, [*starts[1:], INF], strict=True):
            one = self.patterns[bisect_right(self.starts, start) - 1]
            two = other.patterns[bisect_right(other.starts, start) - 1]
            if not one.runs or two in (ALWAYS, one):
                pieces.append((start, one))
            elif not two.runs or one == ALWAYS:
                pieces.append((start, two))
            elif stop - start < math.lcm(one.period, two.period):
                pieces += [(start, NEVER), *_as_pieces(one.common_runs(two, start, int(stop)))]
            else:
                pieces.append((start, common(one, two)))
        return Line(pieces)

    def __or__(self, other: Line) -> Line:
        return ~(~self & ~other)

    def __sub__(self, other: Line) -> Line:
        return self & ~other

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Line):
            return NotImplemented
        if self.starts == other.starts and self.patterns == other.patterns:
            return True
        if self.ends != other.ends or hash(self) != hash(other):
            return False
        return not (self - other or other - self)

    @cached_property
    def _hash(self) -> int:
        """Of the members, as equal lines may be cut into other pieces."""
        return hash((self.ends, self._count_below(2**80)))

    def __hash__(self) -> int:
        return self._hash

    def __repr__(self) -> str:
        return f"Line({list(zip(self.starts, self.patterns, strict=True))})"


def _as_pieces(runs: Iterable[Run]) -> Iterator[tuple[int, Pattern]]:
    for start, stop in join_runs(runs):
        yield start, ALWAYS
        yield stop, NEVER


NOTHING = Line([(1, NEVER)])
EVERYTHING = Line([(1, ALWAYS)])
