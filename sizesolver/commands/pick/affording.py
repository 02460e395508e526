"""Finding the sizes that a memory budget affords.

Memory is taken to grow with the volume along one path through the model, and not from one path to
the next. Whatever is returned has had its own memory worked out.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from itertools import islice

from sizesolver.commands.pick.costs import Costs
from sizesolver.commands.pick.members import Members
from sizesolver.engine.engine import Engine, Path
from sizesolver.errors import UndecidedError
from sizesolver.sets.line import Line
from sizesolver.sets.pattern import TooIntricate
from sizesolver.sets.region import Point, Region

_MOST_PATHS = 4
_WINDOW = 1024
_LARGEST_VOLUME = 2**48
_LONGEST_LEAP = 64  # attention would overflow, and a loop over the size take hours
_FINEST_STEP = 2**-12
_MANY_PROBES = 6
_CLOSE = 0.01
_WELL_USED = 0.8  # of the budget
_SPARE = 8  # sizes to try beyond those wanted, as shapes of one volume differ a little


def paths_of(engine: Engine, members: Members) -> tuple[list[Members], bool]:
    """The members by the path that they take, and whether some part holds several paths."""
    parts: list[Members] = []
    rest, is_mixed = members, False
    with suppress(TooIntricate, UndecidedError):
        while rest.region and len(parts) < _MOST_PATHS:
            (point,) = rest.smallest(1)
            path = engine.follow(point)
            if not isinstance(path, Path) or point not in path.region:
                break
            region = path.region
            if _is_one_of_many(region, rest.region):  # then only its thresholds tell parts apart
                ends = {name: Line.between(1, _reach(region.axis(name))) for name in region.names}
                region, is_mixed = Region.box(region.names, ends), True
            own, rest = rest.part(region), rest.part(rest.region - region)
            parts.append(own)
    return [*parts, *[rest] * bool(rest.region)], is_mixed or bool(rest.region)


def _is_one_of_many(path: Region, valid: Region) -> bool:
    """Whether a path takes few of the sizes in its own range, as when each layer tests parity."""
    share = 1.0
    for name, (low, high) in path.hull.items():
        window = Line.between(low, min(high, low + _WINDOW))
        share *= (path.axis(name) & window).count() / max((valid.axis(name) & window).count(), 1)
    return not path.related and share * (_MOST_PATHS + 1) < 1


def _reach(line: Line) -> float:
    """The threshold that ends a line lies within one period of its last member."""
    return line.ends[1] + max(pattern.period for *_, pattern in line.spans()) - 1


def limit_of(
    members: Members,
    costs: Costs,
    even: Collection[str] = (),
    floor: int = 0,
    hints: Sequence[Point] = (),
) -> int:
    """The volume up to which members fit, or 0 if none does. It looks only above `floor`.

    The figures of the `hints` guide the first guesses.
    """
    least = members.smallest(1)
    if not least or (members.volume(least[0]) > floor and not costs.fits(least[0])):
        return 0
    largest = cache(lambda most: next(iter(members.largest(most, 1, even)), None))
    low, high = max(floor, members.volume(least[0])), _LARGEST_VOLUME
    seen, step = [*([] if floor else least), *hints], _FINEST_STEP
    while high == _LARGEST_VOLUME or ((top := largest(high - 1)) and members.volume(top) > low):
        if len(seen) > _MANY_PROBES and high - low < low * _CLOSE and len(members.names) > 1:
            break  # shapes of one volume differ by as much
        # Each target keeps a growing gap from both ends, so poor guesses end in bisection.
        guess, gap = _crossing(members, costs, seen[-2:]) if seen else low, int(low * step) + 1
        if step == _FINEST_STEP and len(members.names) == 1:  # a good guess is then exact
            gap = 1
        target = max(min(guess, low * _LONGEST_LEAP, high - gap), low + gap)
        if 2 * gap >= high - low:
            target = (low + high) // 2
        is_leap = high == _LARGEST_VOLUME and target > 2 * (low + gap)
        step = _FINEST_STEP if is_leap else min(4 * step, _LONGEST_LEAP)
        point = largest(target)
        if point is not None and members.volume(point) > low:
            seen.append(point)
            if not costs.fits(point):
                high = members.volume(point)
                continue
        low = target
        if low >= min(_LARGEST_VOLUME // 2, _greatest_volume(members)):
            break
    return low


def _greatest_volume(members: Members) -> float:
    return math.prod(high ** members.powers[n] for n, (_, high) in members.region.hull.items())


def _crossing(members: Members, costs: Costs, points: list[Point]) -> int:
    """The volume at which the line through two figures meets the budget."""
    known = sorted((members.volume(p), cost.memory) for p in points if (cost := costs.of(p)))
    if len(known) < 2 or known[0][1] >= known[1][1]:
        return _LARGEST_VOLUME if costs.fits(points[-1]) else 0
    (small, cheap), (large, dear) = known
    return small + (costs.room - cheap) * (large - small) // (dear - cheap)


def largest_fitting(
    paths: list[Members], costs: Costs, count: int, even: Collection[str] = ()
) -> list[Point]:
    found: list[Point] = []
    for members in sorted(paths, key=_greatest_volume, reverse=True):  # the first raise the floor
        floor = members.volume(found[-1]) if len(found) == count else 0
        limit = limit_of(members, costs, even, floor)
        found += islice(_fitting(members, costs, limit, count, even, floor), count)
        found = sorted(found, key=members.rank, reverse=True)[:count]
    return found


def _fitting(
    members: Members, costs: Costs, most: int, count: int, even: Collection[str], floor: int = 0
) -> Iterator[Point]:
    """Largest first. Where the largest are short of fitting, it goes on well below them."""
    drop = 2**-6
    while points := [
        p for p in members.largest(most, count + _SPARE, even) if members.volume(p) > floor
    ]:
        yield from filter(costs.fits, points)
        most, drop = int(members.volume(points[-1]) * (1 - drop)), min(2 * drop, 0.5)


def largest_by_batch(
    paths: list[Members], costs: Costs, batch: str, count: int, even: Collection[str]
) -> list[Point]:
    """The largest size for each of the first valid batches from 1, 2, 4, 8 and so on."""
    line = Region.union(paths[0].names, [members.region for members in paths]).axis(batch)
    sizes = dict.fromkeys(filter(None, (line.above(2**power) for power in range(32))))
    limits, found = [0] * len(paths), []
    for size in islice(sizes, count):
        only, best = Region.box(paths[0].names, {batch: Line.only(size)}), []
        for index, members in enumerate(paths):
            point, limits[index] = _largest_of_part(members.part(only), costs, limits[index], even)
            best += [point] if point else []
        found += sorted(best, key=paths[0].rank)[-1:]
    return sorted(found, key=paths[0].rank, reverse=True)


def _largest_of_part(
    part: Members, costs: Costs, limit: int, even: Collection[str]
) -> tuple[Point | None, int]:
    """With its own limit. That of the batch before often holds, but not if attention dominates."""
    tried = part.largest(limit, _SPARE // 2, even) if limit else []
    point = next(filter(costs.fits, tried), None)
    if point and (cost := costs.of(point)) and cost.memory >= costs.room * _WELL_USED:
        return point, limit
    floor = part.volume(point) if point else 0
    hints = [min(costs.known, key=part.volume), point or tried[-1]] if tried else []
    limit = limit_of(part, costs, even, floor, hints)
    return next(_fitting(part, costs, limit, 1, even), point), limit


def nearest_fitting(
    paths: list[Members],
    costs: Costs,
    centre: Mapping[str, int],
    count: int,
    even: Collection[str],
) -> list[Point]:
    found: list[Point] = []
    for members in paths:
        most = limit_of(members, costs, [name for name in even if name in members.endless])
        drop, fitting = 2**-6, dict[Point, None]()
        while len(fitting) < count and (points := members.nearest(centre, count + _SPARE, most)):
            fitting |= dict.fromkeys(islice(filter(costs.fits, points), count))
            most, drop = int(max(map(members.volume, points)) * (1 - drop)), min(2 * drop, 0.5)
        found += fitting

    def distance(point: Point) -> int:
        sizes = dict(zip(paths[0].names, point, strict=True))
        return sum((sizes[name] - size) ** 2 for name, size in centre.items())

    return sorted(found, key=distance)[:count]


def with_largest(members: Members, costs: Costs, point: Point, growing: str) -> Point:
    """`point` itself fits."""
    sizes = zip(members.names, point, strict=True)
    others = {name: Line.only(size) for name, size in sizes if name != growing}
    row = members.part(Region.box(members.names, others))
    return next(iter(largest_fitting([row], costs, 1)), point)
