"""A region as a condition on its names."""

import math

from sizesolver.algebra.expr import Dim, Symbol
from sizesolver.algebra.logic import Truth, all_of, any_of, at_least, eq, negate
from sizesolver.algebra.printing import formula, shortest
from sizesolver.sets.line import Line
from sizesolver.sets.pattern import Pattern
from sizesolver.sets.region import Region
from sizesolver.sets.wording import regular_end


def condition_of(region: Region) -> Truth:
    """The condition that holds exactly in `region`, for sizes of 1 or more."""
    blocks = (
        all_of(*map(line_condition, region.names, box), *sorted(relations, key=formula))
        for relations, box in region.boxes()
    )
    return any_of(*blocks)


def line_condition(name: str, line: Line) -> Truth:
    """Such as `H % 16 = 0`: by the members or by the others, whichever is shorter."""
    return shortest(_among(Symbol(name), line), negate(_among(Symbol(name), ~line)))


def _among(size: Symbol, line: Line) -> Truth:
    start, stretches = regular_end(line)
    return any_of(*(_in_stretch(size, *stretch) for stretch in [*start.spans(), *stretches]))


def _in_stretch(size: Symbol, first: int, last: float, pattern: Pattern) -> Truth:
    if first == last:
        return eq(size, first)
    bounded = _between(size, first, last, pattern.above(1), math.inf)
    if pattern.period == 1:
        return bounded
    residue, top = size % pattern.period, pattern.period - 1

    def residues(chosen: Pattern) -> Truth:
        return any_of(*(_between(residue, a, b - 1, 0, top) for a, b in chosen.runs))

    return all_of(shortest(residues(pattern), negate(residues(pattern.complement()))), bounded)


def _between(value: Dim, low: int, high: float, least: int, most: float) -> Truth:
    """For a value that lies in `least..most` anyway."""
    if low == high:
        return eq(value, low)
    return all_of(low <= least or at_least(value, low), high >= most or at_least(int(high), value))
