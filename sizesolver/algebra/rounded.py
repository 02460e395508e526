"""Floats inside tensors: what torch computes from sizes, rounding after every op.

A `Rounded` keeps the operations that were done, so it can be evaluated exactly at any size, beside
the fraction that was meant. Only a `faithful` one has a floor in closed form. For any other, the
fraction says where the floor lies to within 1.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, NamedTuple

from sizesolver.algebra.bounds import bounds
from sizesolver.algebra.expr import Computed, Dim, Expr, cancel
from sizesolver.algebra.logic import divides, either
from sizesolver.algebra.ratio import Ratio
from sizesolver.algebra.recipes import float32

LARGEST_WHOLE = 2**24  # float32 holds every integer up to this
_USUAL_SIZE = 256  # where rounding already matters at this size, nothing is claimed
_LARGEST_DENOMINATOR = 2**16
_SMALL_NUMERATOR = 8


def magnitude(value: Dim) -> float:
    """How large `value` is at a usual size."""
    if isinstance(value, int):
        return abs(value)
    return max(map(abs, bounds(value, dict.fromkeys(value.names, (_USUAL_SIZE, _USUAL_SIZE)))))


class Mixed(NamedTuple):
    """`whole + top/bottom`, with a positive `bottom`. Bounds see a whole part that stands apart."""

    whole: Dim
    top: Dim = 0
    bottom: Dim = 1

    @staticmethod
    def of(top: Dim, bottom: Dim) -> Mixed:
        less = cancel(top, bottom) if top != 0 else (0, 1)
        if isinstance(bottom, int) or bounds(less[1], {})[0] >= 0:  # a factor may be negative
            top, bottom = less
        return Mixed(top) if bottom == 1 else Mixed(0, top, bottom)

    @property
    def numerator(self) -> Dim:
        return self.whole * self.bottom + self.top

    @property
    def magnitude(self) -> float:
        return magnitude(self.whole) + magnitude(self.top) / max(magnitude(self.bottom), 1)

    def plus(self, other: Mixed) -> Mixed:
        if self.bottom == other.bottom:
            rest = Mixed.of(self.top + other.top, self.bottom)
        else:
            top = self.top * other.bottom + other.top * self.bottom
            rest = Mixed.of(top, self.bottom * other.bottom)
        return rest._replace(whole=rest.whole + self.whole + other.whole)


@dataclass(frozen=True)
class Rounded:
    recipe: Any  # a float, an Expr, or (function, *recipes)
    meant: Mixed | None = None
    faithful: bool = False  # equal to `meant` where that is a binary fraction, else very near it
    error: float = 0.0  # how far from `meant` it may be, at a usual size
    sides: tuple[Rounded, ...] = ()  # if the recipe is the `min` or `max` of these

    @staticmethod
    def of(value: float | Dim | Ratio) -> Rounded:
        """A Python number, as float64 holds it."""
        if isinstance(value, Ratio):
            meant = value.fraction and Mixed.of(*value.fraction)
            return Rounded(value.recipe, meant, value.faithful)._checked(single=False)
        if isinstance(value, Expr):
            return Rounded(value, Mixed(value), True)
        if not math.isfinite(value):
            return Rounded(float(value))
        exact = Fraction(value)
        near = exact.limit_denominator(_LARGEST_DENOMINATOR)
        near = near if float32(float(near)) == float32(value) else exact
        meant = Mixed.of(near.numerator, near.denominator)
        faithful = near.denominator <= _LARGEST_DENOMINATOR and (
            near == exact or not _power_of_two(near.denominator)
        )
        return Rounded(float(value), meant, faithful, float(abs(near - exact)))

    @property
    def number(self) -> float | None:
        """Its value, if no size has a say in it."""
        return self.recipe if isinstance(self.recipe, float) else None

    @property
    def exact(self) -> bool:
        return self.faithful and self.meant is not None and _power_of_two(self.meant.bottom)

    @property
    def whole(self) -> Dim | None:
        """The integer that it equals, if it does."""
        return self.meant.whole if self.meant and self.faithful and self.meant.top == 0 else None

    def stored(self, single: bool) -> Rounded:
        """As float32 holds it if `single`, else as float64 does."""
        if self.number is not None:
            if single:
                return Rounded.of(float32(self.number))
            is_nearest = self.error <= abs(self.number) * 2**-53
            return replace(self, faithful=self.faithful and is_nearest)
        if isinstance(self.recipe, tuple) and self.recipe[0] is float32:
            return self
        checked = self._checked(single)
        if checked.exact or not single:
            return checked
        sides = tuple(side.stored(single) for side in self.sides)
        return replace(checked, recipe=(float32, self.recipe), sides=sides)

    def _checked(self, single: bool) -> Rounded:
        """Count one more rounding, and give up the claims that it may break."""
        if self.meant is None:
            return replace(self, faithful=False)
        error = self.error + self.meant.magnitude * (2**-24 if single else 2**-53)
        if not error < 1 / 4:
            return Rounded(self.recipe)
        faithful = self.faithful and error * magnitude(self.meant.bottom) < 1 / 4
        is_exact = faithful and self.exact
        return replace(self, faithful=faithful, error=0.0 if is_exact else error)

    def __neg__(self) -> Rounded:
        if self.number is not None:
            return Rounded.of(-self.number)
        meant = self.meant and Mixed(-self.meant.whole, -self.meant.top, self.meant.bottom)
        return Rounded((operator.neg, self.recipe), meant, self.faithful, self.error)

    def __add__(self, other: Rounded) -> Rounded:
        made = _combined(operator.add, self, other)
        if made.number is not None or self.meant is None or other.meant is None:
            return made
        faithful = (self.exact and other.faithful) or (other.exact and self.faithful)
        meant = self.meant.plus(other.meant)
        return Rounded(made.recipe, meant, faithful, self.error + other.error)

    def __mul__(self, other: Rounded) -> Rounded:
        if self.number == 0 or other.number == 0:
            is_finite = all(side.meant is not None for side in (self, other))
            return Rounded.of(0.0 if is_finite else math.nan)
        made = _combined(operator.mul, self, other)
        one, two = self.meant, other.meant
        if made.number is not None or one is None or two is None:
            return made
        meant = Mixed.of(one.numerator * two.numerator, one.bottom * two.bottom)
        error = self.error * two.magnitude + other.error * one.magnitude
        return Rounded(made.recipe, meant, self._scales(other) or other._scales(self), error)

    def _scales(self, other: Rounded) -> bool:
        """Whether the product with `other` is faithful."""
        if not (self.exact and other.faithful and self.meant and other.meant):
            return False
        if other.exact or _power_of_two(self.meant.numerator):
            return True
        top, bottom = other.meant.numerator, other.meant.bottom
        if other.number is None or not (isinstance(top, int) and isinstance(bottom, int)):
            return False
        # A relative error of half an ulp at most does not survive the next rounding.
        half_ulp = Fraction(1, 2**25 if float32(other.number) == other.number else 2**54)
        error = abs(Fraction(other.number) * bottom / top - 1)
        return abs(top) <= _SMALL_NUMERATOR and error <= half_ulp

    def over_positive(self, other: Rounded) -> Rounded:
        """`self / other`, where `other` is known to be above 0."""
        if self.number == 0:
            return self
        made = _combined(operator.truediv, self, other)
        one, two = self.meant, other.meant
        if made.number is not None or one is None or two is None or not two.magnitude:
            return made
        meant = Mixed.of(one.numerator * two.bottom, one.bottom * two.numerator)
        error = (self.error + other.error * meant.magnitude) / two.magnitude
        return Rounded(made.recipe, meant, self.faithful and other.exact, error)

    def floor(self) -> Dim:
        """Of a finite value."""
        if self.number is not None:
            return math.floor(self.number)
        if self.meant is None:
            return Computed((math.floor, self.recipe), -math.inf, math.inf)
        meant = self.meant.whole + self.meant.top // self.meant.bottom
        return meant if self.faithful else self._near(math.floor, meant)

    def nearest(self) -> Dim:
        """Of a finite value. Halves go to the even neighbour."""
        if self.number is not None:
            return round(self.number)
        if self.meant is None:
            return Computed((round, self.recipe), -math.inf, math.inf)
        top, bottom = 2 * self.meant.numerator + self.meant.bottom, 2 * self.meant.bottom
        if not self.faithful:
            return self._near(round, top // bottom)
        return top // bottom - either(divides(2 * bottom, top + bottom), 1, 0)

    def _near(self, rounding: Callable[[float], int], meant: Dim) -> Dim:
        return meant + Computed((operator.sub, (rounding, self.recipe), meant), -1, 1)


def _combined(operation: Callable[[float, float], float], one: Rounded, two: Rounded) -> Rounded:
    if one.number is not None and two.number is not None:
        return Rounded.of(operation(one.number, two.number))
    if any(side.number is not None and not math.isfinite(side.number) for side in (one, two)):
        return Rounded.of(math.nan)  # which stands for any value
    return Rounded((operation, one.recipe, two.recipe))


def _power_of_two(value: Dim) -> bool:
    return isinstance(value, int) and value > 0 and value & (value - 1) == 0
