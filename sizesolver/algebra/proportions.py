"""Sizes that are spelt differently but keep a fixed ratio, as `H//4` and `H//32` may."""

from __future__ import annotations

from collections.abc import Callable
from fractions import Fraction

from sizesolver.algebra.bounds import trend
from sizesolver.algebra.expr import Dim, Expr, cancel, factorise, from_factors
from sizesolver.algebra.logic import Truth, eq


def growth_ratio(one: Expr, other: Expr) -> Fraction | None:
    """How many times faster `one` grows than `other`, if both follow the same single term."""
    first, second = trend(one), trend(other)
    if len(first.slopes) != 1 or first.slopes.keys() != second.slopes.keys():
        return None
    (slope,), (other_slope,) = first.slopes.values(), second.slopes.values()
    ratio = Fraction(slope * second.scale, other_slope * first.scale)
    return ratio if ratio > 0 else None


def cancel_proportional(top: Dim, bottom: Dim, holds: Callable[[Truth], bool]) -> tuple[Dim, Dim]:
    """As `cancel`, and also without each pair of factors whose ratio `holds` shows to be fixed."""
    top, bottom = cancel(top, bottom)
    if isinstance(bottom, int):
        return top, bottom
    (number, factors), (other_number, other_factors) = factorise(top), factorise(bottom)
    above, below = list(factors), list(other_factors)
    for divisor in other_factors:
        for factor in above:
            ratio = growth_ratio(factor, divisor)
            if ratio and holds(eq(factor * ratio.denominator, divisor * ratio.numerator)):
                number, other_number = number * ratio.numerator, other_number * ratio.denominator
                above.remove(factor)
                below.remove(divisor)
                break
    return cancel(from_factors(number, above), from_factors(other_number, below))
