"""Bounds on floats that need not be whole, and the way back from them to integers.

Rounding is monotone, so the ends of a result are the same rounded operations on the operands' ends.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from functools import reduce

from sizesolver.algebra.bounds import bounds
from sizesolver.algebra.expr import Dim
from sizesolver.algebra.logic import Truth
from sizesolver.algebra.ratio import Ratio
from sizesolver.algebra.recipes import float32, recipe_range
from sizesolver.algebra.rounded import Rounded
from sizesolver.ir.context import choose, holds, larger, smaller
from sizesolver.ir.tensor import FloatSpan, Span

Rounding = Callable[[Rounded], Dim]

_LARGEST_INT = 2**62
_LIBRARY_ERROR = 1e-5  # relative; torch's `log` and the like are within a few ulps of the truth


def between(low: Rounded, high: Rounded, attained: bool) -> FloatSpan | None:
    """None where an element may be NaN."""
    if any(end.number is not None and math.isnan(end.number) for end in (low, high)):
        return None
    return FloatSpan(low, high, attained or low == high)


def of(values: Span | FloatSpan) -> FloatSpan:
    if isinstance(values, FloatSpan):
        return values
    return FloatSpan(Rounded.of(values.low), Rounded.of(values.high), values.attained)


def stored(values: FloatSpan | None, single: bool) -> Span | FloatSpan | None:
    """After rounding to float32 if `single`, else to float64."""
    if values is None:
        return None
    low = values.low.stored(single)
    high = low if values.low == values.high else values.high.stored(single)
    if low == high and low.whole is not None:
        return Span(low.whole, low.whole)
    return between(low, high, values.attained)


def is_at_least(value: Rounded, least: int) -> bool:
    """Whether `value` is known to be 0 or more (`least` 0), or above 0 (`least` 1)."""
    if value.number is not None:
        return value.number > 0 if least else value.number >= 0
    return value.faithful and value.meant is not None and holds(value.meant.numerator >= least)


def _pick(lower: bool, one: Rounded, two: Rounded) -> Rounded:
    pick = min if lower else max
    if one.number is not None and two.number is not None:
        return one if pick(one.number, two.number) == one.number else two
    for this, other in ((one, two), (two, one)):
        if this == other or this.number == (math.inf if lower else -math.inf):
            return other
        if this.number is not None and math.isinf(this.number):
            return this
    if one.whole is not None and two.whole is not None:
        return Rounded.of((smaller if lower else larger)(one.whole, two.whole))
    if (gap := (one + -two)).faithful:
        for first, second, difference in ((one, two, gap), (two, one, -gap)):
            if is_at_least(difference, 0):
                return second if lower else first
    return Rounded((pick, one.recipe, two.recipe), sides=(one, two))


def least(ends: Iterable[Rounded]) -> Rounded:
    return reduce(lambda one, two: _pick(True, one, two), ends)


def most(ends: Iterable[Rounded]) -> Rounded:
    return reduce(lambda one, two: _pick(False, one, two), ends)


def _is_finite(values: FloatSpan) -> bool:
    return all(end.number is None or math.isfinite(end.number) for end in values[:2])


def negated(a: FloatSpan) -> FloatSpan:
    return FloatSpan(-a.high, -a.low, a.attained)


def plus(a: FloatSpan, b: FloatSpan) -> FloatSpan | None:
    if not (_is_finite(a) or _is_finite(b)):
        return None
    return between(a.low + b.low, a.high + b.high, a.attained and b.attained)


def minus(a: FloatSpan, b: FloatSpan) -> FloatSpan | None:
    return plus(a, negated(b))


def times(a: FloatSpan, b: FloatSpan) -> FloatSpan | None:
    attained = a.attained and b.attained
    for one, factor in ((a, b), (b, a)):
        if factor.low == factor.high and _is_finite(factor):
            if one.low == one.high or is_at_least(factor.low, 0):
                return between(one.low * factor.low, one.high * factor.low, attained)
            if is_at_least(-factor.low, 0):
                return between(one.high * factor.low, one.low * factor.low, attained)
    if _is_finite(a) and _is_finite(b) and is_at_least(a.low, 0) and is_at_least(b.low, 0):
        return between(a.low * b.low, a.high * b.high, attained)
    return None


def divided(a: FloatSpan, b: FloatSpan) -> FloatSpan | None:
    if not _is_finite(b):
        return None
    if not is_at_least(b.low, 1):
        return divided(negated(a), negated(b)) if is_at_least(-b.high, 1) else None
    if b.low != b.high and not is_at_least(a.low, 0):
        return None
    ends = a.low.over_positive(b.high), a.high.over_positive(b.low)
    return between(*ends, a.attained and b.attained)


def reciprocal(a: FloatSpan) -> FloatSpan | None:
    return divided(of(Span(1, 1)), a)


def minimum(a: FloatSpan, b: FloatSpan) -> FloatSpan | None:
    return between(least([a.low, b.low]), least([a.high, b.high]), a.attained and b.attained)


def maximum(a: FloatSpan, b: FloatSpan) -> FloatSpan | None:
    return between(most([a.low, b.low]), most([a.high, b.high]), a.attained and b.attained)


def absolute(a: FloatSpan) -> FloatSpan | None:
    if is_at_least(a.low, 0):
        return a
    high = most([a.high, -a.low])
    return between(high if a.low == a.high else Rounded.of(0), high, False)


def rising(
    function: Callable[[float], float], start: float = -math.inf
) -> Callable[..., FloatSpan | None]:
    """For a function that rises from `start` on, and that torch only approximates."""

    def at(end: float, outward: int) -> Rounded:
        try:
            value = function(end)
        except (ValueError, OverflowError):  # the logarithm of 0, or a large power
            value = -math.inf if end == start else math.inf
        widened = value * (1 + math.copysign(_LIBRARY_ERROR, value * outward))
        return Rounded.of(widened)

    def apply(a: FloatSpan) -> FloatSpan | None:
        low, high = extent(a.low)[0], extent(a.high)[1]
        if start <= 0 and low < 0 and is_at_least(a.low, 0):
            low = 0
        return between(at(low, -1), at(max(low, high), 1), False) if low >= start else None

    return apply


def root(a: FloatSpan) -> FloatSpan | None:
    """That of a square, such as a count of patches, is exact."""
    if a.low == a.high and (square := a.low.whole) is not None:
        side = Ratio.of(square).sqrt(holds)
        if side.exact:
            return between(Rounded.of(side), Rounded.of(side), True)
    return rising(math.sqrt, 0)(a)


def extent(value: Rounded) -> tuple[float, float]:
    """Numbers that it lies between at every size."""
    if value.number is not None:
        return value.number, value.number
    if value.whole is not None:
        low, high = bounds(value.whole, {})
    else:
        low, high = bounds(floor(value), {})[0], bounds(ceil(value), {})[1]
    if value.meant is not None:
        low, high = _as_sizes(low, high)
    least, most = recipe_range(value.recipe, lambda size: _as_sizes(*bounds(size, {})))
    return max(low, least), min(high, most)


def _as_sizes(low: float, high: float) -> tuple[float, float]:
    return max(low, -_LARGEST_INT), min(high, _LARGEST_INT)


def _by_sides(rounding: Rounding) -> Rounding:
    """Rounding commutes with `min` and `max`."""

    def apply(value: Rounded) -> Dim:
        if not value.sides:
            return rounding(value)
        recipe = value.recipe
        while recipe[0] is float32:
            recipe = recipe[1]
        return (smaller if recipe[0] is min else larger)(*map(apply, value.sides))

    return apply


floor = _by_sides(Rounded.floor)
ceil = _by_sides(lambda value: -(-value).floor())
nearest = _by_sides(Rounded.nearest)


@_by_sides
def truncated(value: Rounded) -> Dim:
    if value.number is not None:
        return math.trunc(value.number)
    if value.meant is not None and value.meant.numerator == 0:
        return 0  # errors are below 1
    down = floor(value)
    sign: Truth = value.meant.numerator >= 0 if value.meant else down >= 0
    if value.faithful:
        return choose(sign, down, ceil(value))
    return larger(down, 0) if holds(sign) else choose(down >= 0, down, ceil(value))


def to_whole(rounding: Rounding, a: FloatSpan) -> Span | None:
    if any(end.number is not None and abs(end.number) > _LARGEST_INT for end in a[:2]):
        return None
    low, high = rounding(a.low), rounding(a.high)
    return Span(low, high, a.attained or low == high)


def sign_of_gap(a: FloatSpan, b: FloatSpan) -> Span | None:
    """Whole numbers with the signs that `a - b` may have."""
    low, high = a.low + -b.high, a.high + -b.low
    if low.number is not None and high.number is not None:
        if math.isnan(low.number) or math.isnan(high.number):
            return None
        first, last = ((end > 0) - (end < 0) for end in (low.number, high.number))
        return Span(first, last, first == last)
    if not (low.faithful and high.faithful and low.meant and high.meant):
        return None
    return Span(low.meant.numerator, high.meant.numerator, low == high)
