"""Floats that depend on sizes, and rounding them back to integers as float64 would.

A `Ratio` holds the fraction that was meant beside the float operations that were done. Rounding
errors are far smaller than the gap between such fractions (for sizes below about 2**30), so they
can only move a floor where the fraction is a whole number. That is where `under` and `over` apply.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

from sizesolver.algebra.bounds import bounds
from sizesolver.algebra.evaluate import evaluate
from sizesolver.algebra.expr import Computed, Dim, Expr, cancel, factorise, from_factors
from sizesolver.algebra.logic import Truth, at_least, ne

Holds = Callable[[Truth], bool]

_LARGEST_DENOMINATOR = 2**16
_HALF_ULP = Fraction(1, 2**54)  # a relative error this small never survives the next rounding


@dataclass(frozen=True)
class Ratio:
    recipe: Any  # a number, an Expr, or (function, *recipes)
    fraction: tuple[Dim, Dim] | None = None  # with a positive denominator; None if irrational
    under: bool = True  # may fall short of the fraction where that is a binary fraction
    over: bool = True  # may exceed it there

    @staticmethod
    def of(value: float | Dim | Ratio) -> Ratio:
        if isinstance(value, Ratio):
            return value
        if isinstance(value, int | Expr):
            return Ratio(value, (value, 1), under=False, over=False)
        if math.isfinite(value):
            meant = Fraction(value).limit_denominator(_LARGEST_DENOMINATOR)
            if float(meant) == value:
                return Ratio(value, (meant.numerator, meant.denominator), under=False, over=False)
        return Ratio(value)

    @property
    def faithful(self) -> bool:
        """Equal to its fraction wherever float64 can hold that."""
        return self.fraction is not None and not (self.under or self.over)

    @property
    def exact(self) -> bool:
        return self.fraction is not None and self.faithful and _power_of_two(self.fraction[1])

    def __neg__(self) -> Ratio:
        fraction = self.fraction and (-self.fraction[0], self.fraction[1])
        return Ratio((operator.neg, self.recipe), fraction, self.over, self.under)

    def __add__(self, other: Ratio) -> Ratio:
        recipe = (operator.add, self.recipe, other.recipe)
        if self.fraction is None or other.fraction is None:
            return Ratio(recipe)
        (a, b), (c, d) = self.fraction, other.fraction
        fraction = cancel(a * d + c * b, b * d)
        for one, two in ((self, other), (other, self)):
            if one.exact:
                return replace(two, recipe=recipe, fraction=fraction)
        return Ratio(recipe, fraction)

    def __sub__(self, other: Ratio) -> Ratio:
        return self + -other

    def __mul__(self, other: Ratio) -> Ratio:
        recipe = (operator.mul, self.recipe, other.recipe)
        if self.fraction is None or other.fraction is None:
            return Ratio(recipe)
        (a, b), (c, d) = self.fraction, other.fraction
        fraction = cancel(a * c, b * d)
        for one, two in ((self, other), (other, self)):
            assert one.fraction is not None
            assert two.fraction is not None
            if one.exact and (two.exact or _power_of_two(one.fraction[0])):
                return replace(two, recipe=recipe, fraction=fraction)
            if one.exact and isinstance(two.recipe, float):
                error = Fraction(two.recipe) / Fraction(*two.fraction) - 1  # type: ignore[arg-type]
                if abs(error) <= _HALF_ULP:
                    return Ratio(recipe, fraction, under=False, over=False)
                if two.recipe > 0 and bounds(one.fraction[0], {})[0] >= 0:
                    return Ratio(recipe, fraction, under=error < 0, over=error > 0)
        return Ratio(recipe, fraction)

    def over_positive(self, other: Ratio) -> Ratio:
        """`self / other`, where `other` is known to be above 0."""
        recipe = (operator.truediv, self.recipe, other.recipe)
        if self.fraction is None or other.fraction is None:
            return Ratio(recipe)
        (a, b), (c, d) = self.fraction, other.fraction
        fraction = cancel(a * d, b * c)
        if other.exact:
            return replace(self, recipe=recipe, fraction=fraction)
        return Ratio(recipe, fraction)

    def sqrt(self, holds: Holds) -> Ratio:
        if self.exact and self.fraction and self.fraction[1] == 1:
            number, factors = factorise(self.fraction[0])
            ordered = sorted(factors, key=lambda factor: factor.serial)
            if number > 0 and math.isqrt(number) ** 2 == number and ordered[::2] == ordered[1::2]:
                root = from_factors(math.isqrt(number), ordered[::2])
                if holds(at_least(root, 0)):
                    return Ratio.of(root)
            return Ratio((math.sqrt, self.fraction[0]))
        return Ratio((math.sqrt, self.recipe))

    def floor(self, holds: Holds) -> Dim:
        recipe = self.recipe
        if not _depends_on_sizes(recipe):
            return math.floor(evaluate(recipe, {}))
        if self.fraction is None:
            if recipe[0] is math.sqrt and isinstance(recipe[1], Expr):
                return Computed((math.isqrt, recipe[1]), 0, math.inf)
            return Computed((math.floor, recipe), -math.inf, math.inf)
        top, bottom = self.fraction
        meant = top // bottom
        if not self.under or holds(ne(top % bottom, 0)):
            return meant
        return meant - Computed((operator.sub, meant, (math.floor, recipe)), 0, 1)

    def ceil(self, holds: Holds) -> Dim:
        match self.recipe:
            case (math.sqrt, Expr() as square) if holds(square >= 1):
                return Computed((math.isqrt, square - 1), 0, math.inf) + 1
        return -(-self).floor(holds)

    def at_least(self, other: Ratio, holds: Holds) -> Truth:
        difference = self - other
        if self._rounded_once and other._rounded_once:  # rounding keeps both order and equality
            difference = replace(difference, under=False)
        return difference.not_negative(holds)

    @property
    def _rounded_once(self) -> bool:
        match self.recipe:
            case float() | (operator.truediv, int() | Expr(), int() | Expr()):
                return True
        return self.exact

    def not_negative(self, holds: Holds) -> Truth:
        if self.fraction is None and (sign := _sign(self.recipe, holds)):
            return sign > 0
        top = self.fraction[0] if self.fraction else None
        if self.under and isinstance(top, Expr) and not top.linear and len(top.names) > 1:
            return at_least(Ratio(self.recipe).floor(holds), 0)  # no closed form is in reach
        if top is not None and (not self.under or holds(ne(top, 0))):
            return at_least(top, 0)
        return at_least(self.floor(holds), 0)


def _sign(recipe: Any, holds: Holds) -> int:
    """1 or -1 where that is plain from the recipe, as for `1 / sqrt(L)`; else 0."""
    if not isinstance(recipe, tuple):
        return 1 if holds(recipe > 0) else -1 if holds(recipe < 0) else 0
    function, signs = recipe[0], [_sign(part, holds) for part in recipe[1:]]
    if function in (operator.mul, operator.truediv, operator.neg):
        return math.prod(signs) * (-1 if function is operator.neg else 1)
    if function in (math.sqrt, operator.pow):
        return max(signs[0], 0)
    if function is operator.add:
        return signs[0] if signs[0] == signs[1] else 0
    if function in (math.log, math.log2, math.log10) and not isinstance(recipe[1], tuple):
        return int(all(not isinstance(part, tuple) and holds(part > 1) for part in recipe[1:]))
    return 0


def _power_of_two(value: Dim) -> bool:
    return isinstance(value, int) and value > 0 and value & (value - 1) == 0


def _depends_on_sizes(recipe: Any) -> bool:
    if isinstance(recipe, tuple):
        return any(map(_depends_on_sizes, recipe))
    return isinstance(recipe, Expr)
