"""Finding members of regions, above all of those with relations between their names."""

import itertools
import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache, reduce
from typing import Any

from sizesolver.algebra.bounds import bounds, decide
from sizesolver.algebra.evaluate import evaluate, substitute
from sizesolver.algebra.expr import Compare, Dim, Symbol, Truth, compare, factorise, from_factors
from sizesolver.algebra.normal import normalise, opposite
from sizesolver.errors import UndecidedError
from sizesolver.sets.grid import Box
from sizesolver.sets.line import Line
from sizesolver.sets.region import Point, Region, Relations
from sizesolver.solver import smt

LARGEST_FINITE = 2**40

_MOST_POINTS_TO_TRY = 20_000
_MOST_CASES_TO_SIMPLIFY = 12


@lru_cache(maxsize=256)
def samples(region: Region) -> list[dict[str, int]]:
    """A few members, the least first; possibly none where there are relations."""
    points: list[Point] = []
    for _, box in itertools.islice(region.boxes(), 3):
        for starts in ((1, 1), (2, 3), (1001, 1001), (1001, 778), (1, 1001), (1001, 1)):
            ends = zip(box, itertools.cycle(starts))
            points.append(tuple(line.above(start) or line.ends[0] for line, start in ends))
    kept = [point for point in dict.fromkeys(points) if not region.related or point in region]
    return [dict(zip(region.names, point, strict=True)) for point in kept]


@lru_cache(maxsize=1024)
def member(region: Region, *, patient: bool = True) -> Point | None:
    """Some member, or None if there is none. Raises UndecidedError if it cannot tell."""
    for point in samples(region):
        return tuple(point.values())
    linear = [case for case in region.cases.items() if all(each.linear for each in case[0])]
    found = smt.model(Region(region.names, linear), patient=patient) if linear else None
    if found is not None or len(linear) == len(region.cases):
        return found
    exhausted = True
    for relations, box in region.boxes():
        whole = math.prod(line.count() for line in box) <= _MOST_POINTS_TO_TRY
        each = None if whole else round(400 ** (1 / len(box)))
        for values in itertools.product(*[itertools.islice(line, each) for line in box]):
            point = dict(zip(region.names, values, strict=True))
            if all(evaluate(relation, point) for relation in relations):
                return values
        exhausted &= whole
    if exhausted or all(_is_empty_by_steps(*each, region.names) for each in region.boxes()):
        return None
    return smt.model(region, patient=False)


def _is_empty_by_steps(relations: Relations, box: Box, names: tuple[str, ...]) -> bool:
    """With 8*h for a size that goes in steps of 8, floors and factors cancel, as Z3 cannot see."""
    values: dict[Any, Dim] = {}
    lines = {}
    for name, line in zip(names, box, strict=True):
        step, (low, high) = line.step, line.ends
        shift = -low % step
        values[Symbol(name)] = step * Symbol(name) - shift
        lines[name] = Line.between(
            (low + shift) // step, high if high == math.inf else (high + shift) // step
        )
    if all(line.step == 1 for line in box):
        return False
    counted = Region.box(names, lines)
    for relation in relations:
        truth = _without_factors(substitute(relation, values), counted)
        if decide(truth, counted.hull) is False:
            return True
        if isinstance(truth, Compare):
            counted = counted.subject_to(truth)
    with suppress(UndecidedError):
        return not counted or smt.model(counted, patient=False) is None
    return False


def _without_factors(truth: Truth, box: Region) -> Truth:
    """In normal form, and divided by the factors that are positive throughout `box`."""
    if not isinstance(truth, Compare):
        return truth
    number, factors = factorise(truth.gap)
    kept = [factor for factor in factors if bounds(factor, box.hull)[0] < 1]
    divided = compare(truth.operator, from_factors(number, kept), 0)
    return normalise(divided) if isinstance(divided, Compare) else divided


def pruned(region: Region) -> Region:
    """`region` without the cases that are known to have no member."""
    if not region.related:
        return region
    kept = [case for case in region.cases.items() if _may_have_member(Region(region.names, [case]))]
    return region if len(kept) == len(region.cases) else Region(region.names, kept)


@lru_cache(maxsize=1024)
def _may_have_member(region: Region) -> bool:
    try:
        return member(region, patient=False) is not None
    except UndecidedError:
        return True


def simplified(region: Region) -> Region:
    """The same set, without the relations and cases that only tell the paths to it apart."""
    names, cases = region.names, list(region.cases.items())
    if region.related and len(cases) > 1:
        for box in _wholes(region):
            if _fills(region, box):
                return box
    if not 2 < len(cases) <= _MOST_CASES_TO_SIMPLIFY:
        return region
    for place, (relations, grid) in enumerate(cases):
        for relation in sorted(relations, key=lambda relation: (relation.linear, -relation.serial)):
            if smt.includes(region, Region(names, [(relations - {relation}, grid)])):
                relations -= {relation}
        cases[place] = relations, grid
    for case in sorted(cases, key=lambda case: -len(case[0])):
        others = cases.copy()
        others.remove(case)
        if smt.includes(Region(names, others), Region(names, [case])):
            cases = others
    reduced = Region(names, cases)
    return simplified(reduced) if len(reduced.cases) == 2 else reduced  # two may make one whole


def _wholes(region: Region) -> Iterator[Region]:
    """Single cases that hold all of `region`: a box, and then with the relations that all meet."""
    yield (box := region.enclosure)
    if len(region.cases) == 2:
        relations = {relation for case in region.cases for relation in case}
        shared = [each for each in relations if smt.refutes(region, opposite(each))]
        yield reduce(Region.subject_to, shared, box)


def _fills(region: Region, box: Region) -> bool:
    inside = all(tuple(point.values()) in region for point in samples(box))
    return inside and smt.includes(region, box)


def is_finite(region: Region) -> bool:
    """Whether `region` is bounded. With relations, a member past 2**40 counts as unbounded."""
    if region.finite or not region.related:
        return region.finite
    return member(region - Region.up_to(region.names, LARGEST_FINITE)) is None


def extreme(region: Region, *, least: bool) -> Point | None:
    """The first or the last member in dictionary order; for the last, `region` is finite."""
    if not region.related:
        end = 0 if least else 1
        corners = [tuple(int(line.ends[end]) for line in box) for _, box in region.boxes()]
        return (min if least else max)(corners, default=None)
    if (found := member(region)) is None:
        return None
    for index, name in enumerate(region.names):
        # No member is this far.
        edge = 0 if least else int(min(region.hull[name][1], LARGEST_FINITE)) + 1
        while abs(found[index] - edge) > 1:
            middle = (found[index] + edge) // 2
            line = Line.between(1, middle) if least else Line.between(middle)
            better = member(region.within({name: line}))
            found, edge = (found, middle) if better is None else (better, edge)
        region = region.within({name: Line.only(found[index])})
    return found


def lowest(within: Callable[[int], int | None], floor: int, best: int) -> int:
    """The least value in `floor..best`, by bisection. `within(n)` finds one up to n, or None."""
    while floor < best:
        middle = (floor + best - 1) // 2
        better = within(middle)
        floor, best = (middle + 1, best) if better is None else (floor, better)
    return best


def nearest(region: Region, point: Point, *, upward: bool) -> Point | None:
    """The closest member that is at least (or at most) `point` on every axis."""
    lines = [Line.between(size) if upward else Line.between(1, size) for size in point]
    side = region.within(dict(zip(region.names, lines, strict=True)))
    found = [corner for box in side.split() if (corner := extreme(box, least=upward)) is not None]
    return (min if upward else max)(found, key=lambda corner: (sum(corner), corner), default=None)
