"""The members of a region that are nearest to a point, or largest under a volume."""

from __future__ import annotations

import bisect
import math
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import lru_cache, partial
from heapq import heappush, heappushpop, merge
from itertools import islice

from sizesolver.errors import UndecidedError
from sizesolver.sets.line import Line
from sizesolver.sets.region import Point, Region
from sizesolver.solver import search
from sizesolver.solver.solver import Solver

MOST_UNEVEN = 2  # the factor between names that are kept in proportion
_MOST_ROWS = 4096  # that one search for the largest looks at
_MOST_RELATED_ROWS = 512  # each of these has to be solved


class Members:
    """The volume of a size is the product of its names, each to its power in `powers`."""

    def __init__(self, region: Region, powers: Mapping[str, int], seconds: float) -> None:
        self.region, self.names = _clipped(region), region.names
        self.powers, self.seconds = powers, seconds
        self.endless = [name for name, (_, high) in self.region.hull.items() if high == math.inf]

    def part(self, region: Region) -> Members:
        return Members(search.pruned(self.region & region), self.powers, self.seconds)

    def volume(self, point: Point) -> int:
        return math.prod(size ** self.powers[n] for n, size in zip(self.names, point, strict=True))

    def rank(self, point: Point) -> tuple[int, int, Point]:
        """Larger is better; then more even."""
        return self.volume(point), -sum(point), point[::-1]

    def smallest(self, count: int) -> list[Point]:
        found = self._best(dict.fromkeys(self.names, 1), self._log_volume, count, math.inf)
        return sorted(found, key=self.volume)

    def _log_volume(self, name: str, size: int) -> float:
        return self.powers[name] * math.log(size)

    def nearest(self, centre: Mapping[str, int], count: int, most: float = math.inf) -> list[Point]:
        """Up to a volume of `most`. Names that `centre` lacks are as small as they can be."""
        return self._best(centre, lambda name, size: (size - centre[name]) ** 2, count, most)

    def _best(
        self, centre: Mapping[str, int], gap: Callable[[str, int], float], count: int, most: float
    ) -> list[Point]:
        """Branch and bound on the sum of gaps. Of two as near, the larger comes first."""
        found: list[tuple[float, int, Point]] = []
        deadline, order = time.monotonic() + self.seconds, list(centre)

        def visit(region: Region, fixed: dict[str, int], distance: float) -> None:
            if len(fixed) == len(order):
                if (point := search.extreme(region, least=True)) and self.volume(point) <= most:
                    bisect.insort(found, (distance, -self.volume(point), point))
                    del found[count:]
                return
            name, *later = order[len(fixed) :]
            lows = {other: int(low) for other, (low, _) in region.hull.items()}
            line = region.axis(name) & Line.between(1, self._highest(name, lows, most))
            sides = [_outwards(region.axis(other), centre[other]) for other in later]
            least = sum(gap(other, next(side)) for other, side in zip(later, sides, strict=True))
            for size in _outwards(line, centre[name]):
                if len(found) == count and distance + gap(name, size) + least > found[-1][0]:
                    break
                self._check(deadline)
                if row := _row(region, name, size):
                    visit(row, fixed | {name: size}, distance + gap(name, size))

        if self.region:
            visit(self.region, {}, 0)
        return [point for *_, point in found]

    def largest(self, most: int, count: int, even: Collection[str] = ()) -> list[Point]:
        """Up to a volume of `most`. The `even` names are in proportion, and in one order only."""
        region = self._under(most) if self.region.related else self.region
        wanted = count * math.factorial(len(even))
        found = self._tops(region, most, wanted, even)
        if found and region.related:  # an equation may leave few of the sampled rows a member
            best = zip(self.names, found[0], strict=True)
            around = {name: _around(region.axis(name), size) for name, size in best}
            found += self._tops(region.within(around), most, wanted, even)

        def kind(point: Point) -> Point:
            sizes = dict(zip(self.names, point, strict=True))
            return (*sorted(sizes.pop(name) for name in even), *sizes.values())

        kinds: dict[Point, Point] = {}
        for point in sorted(found, key=self.rank, reverse=True):
            kinds.setdefault(kind(point), point)
        return list(kinds.values())[:count]

    def _under(self, most: int) -> Region:
        """Without the sizes that the relations put far over that volume."""
        lows, lines = {name: int(low) for name, (low, _) in self.region.hull.items()}, {}

        def is_past(name: str, size: int) -> bool:
            ends = {n: int(self._highest(n, lows | {name: size}, most)) for n in lows if n != name}
            others = {n: Line.between(1, 2 ** end.bit_length()) for n, end in ends.items()}
            return size > most or _is_past(self.region.within(others), name, size)

        for name in lows:
            lines[name] = Line.between(1, _first_power(partial(is_past, name)))
        return self.region.within(lines)

    def _tops(self, window: Region, most: int, count: int, even: Collection[str]) -> list[Point]:
        """The best of the last members of each row, as far as the volume allows."""
        if not window:
            return []
        deadline, hull = time.monotonic() + self.seconds, window.hull
        lows = {name: int(low) for name, (low, _) in hull.items()}
        *outer, last = order = sorted(hull, key=lambda name: self.region.axis(name).count())
        free = sum(hull[name][0] < hull[name][1] for name in outer)
        steps = round((_MOST_RELATED_ROWS if window.related else _MOST_ROWS) ** (1 / max(free, 1)))
        best: list[tuple[tuple[int, int, Point], Point]] = []  # a heap

        def ends(name: str, fixed: dict[str, int]) -> tuple[int, int]:
            low, high = lows[name], int(min(self._highest(name, lows | fixed, most), hull[name][1]))
            if name not in even:
                return low, high
            if peers := [fixed[other] for other in even if other in fixed]:
                return max(low, -(-max(peers) // MOST_UNEVEN)), min(high, min(peers) * MOST_UNEVEN)
            side = most ** (1 / sum(self.powers[other] for other in even))
            return low, min(high, math.ceil(side * MOST_UNEVEN))

        def finish(region: Region, fixed: dict[str, int]) -> None:
            line, (low, high) = _axes(region)[last], ends(last, fixed)
            for _ in range(count):
                if (size := line.below(high)) is None or size < low:
                    return
                point, high = tuple(fixed.get(name, size) for name in self.names), size - 1
                if len(best) == count and self.rank(point) < best[0][0]:
                    return
                if point in region:
                    (heappushpop if len(best) == count else heappush)(
                        best, (self.rank(point), point)
                    )

        def promising(name: str, sizes: Iterable[int], fixed: dict[str, int]) -> Iterator[int]:
            """Of the last outer name: those whose row may still hold one of the best."""
            so_far = math.prod(size ** self.powers[other] for other, size in fixed.items())
            line, power, tops = _axes(self.region)[last], self.powers[last], []
            low, high = ends(last, fixed)
            for size in sizes:
                factor = so_far * size ** self.powers[name]
                if (end := line.below(min(_root(most // factor, power), high)) or 0) >= low:
                    tops.append((factor * end**power, size))
            for top, size in sorted(tops, reverse=True):
                if len(best) == count and top < self.volume(best[0][1]):
                    return
                yield size

        def visit(region: Region, fixed: dict[str, int]) -> None:
            self._check(deadline)
            name = order[len(fixed)]
            if name == last:
                finish(region, fixed)
                return
            is_box, sizes = _is_box(region), _spread(_axes(region)[name], *ends(name, fixed), steps)
            for size in promising(name, sizes, fixed) if name == outer[-1] else sizes:
                if row := region if is_box else _row(region, name, size):
                    visit(row, fixed | {name: size})

        visit(self.region, {})
        return [point for _, point in sorted(best, reverse=True)]

    def _highest(self, name: str, others: Mapping[str, int], most: float) -> float:
        if most == math.inf:
            return most
        room = int(most) // math.prod(s ** self.powers[n] for n, s in others.items() if n != name)
        return _root(room, self.powers[name])

    def _check(self, deadline: float) -> None:
        if time.monotonic() > deadline:
            raise UndecidedError(
                f"searching the valid sizes takes over {self.seconds:g} s, the time budget; "
                "narrow them with a where"
            )


def _root(number: int, power: int) -> int:
    """Rounded down."""
    root: int = round(number ** (1 / power))
    return root - (root**power > number)


def _outwards(line: Line, centre: int) -> Iterator[int]:
    def walk(step: Callable[[int], int | None], start: int, direction: int) -> Iterator[int]:
        while (size := step(start)) is not None:
            yield size
            start = size + direction

    sides = walk(line.above, centre, 1), walk(line.below, centre - 1, -1)
    return merge(*sides, key=lambda size: abs(size - centre))


def _around(line: Line, centre: int) -> Line:
    sizes = list(islice(_outwards(line, centre), _MOST_RELATED_ROWS))
    return Line.between(min(sizes), max(sizes))


def _spread(line: Line, low: int, high: int, most: int) -> Iterator[int]:
    """The members in a range; if there are over `most`, about so many of them, and the last."""
    if low > high or not (line := line & Line.between(low, high)):
        return
    (size, last), dense = map(int, line.ends), line.count() > most
    # An odd stride meets every residue, and few distinct strides let rows be cached.
    stride = 2 ** ((last - size) // most).bit_length() + 1 if dense else 1
    while size < last:
        yield size
        size = line.above(size + stride - size % stride) or last
    yield last


@lru_cache(maxsize=2 * _MOST_ROWS)
def _row(region: Region, name: str, size: int) -> Region:
    row = region.within({name: Line.only(size)})
    return Solver().resolve(row) if row.related else row


@lru_cache(maxsize=_MOST_ROWS)
def _axes(region: Region) -> dict[str, Line]:
    return {name: region.axis(name) for name in region.names}


@lru_cache(maxsize=_MOST_ROWS)
def _is_box(region: Region) -> bool:
    return region == region.enclosure


def _clipped(region: Region) -> Region:
    """With the ends that only its relations give a name, so that a walk along it stops."""
    for name in region.names if region.related else ():
        if _is_past(region, name, search.LARGEST_FINITE):
            last = _first_power(partial(_is_past, region, name))
            region = region.within({name: Line.between(1, last)})
    return region


def _first_power(holds: Callable[[int], bool]) -> int:
    """Of two. Few distinct questions go to Z3 that way, and its answers are cached."""
    return int(2 ** bisect.bisect(range(64), False, key=lambda power: holds(2**power)))


def _is_past(region: Region, name: str, size: int) -> bool:
    """Whether it is known that no member has that size or more."""
    try:
        return search.member(region.within({name: Line.between(size)}), patient=False) is None
    except UndecidedError:
        return False
