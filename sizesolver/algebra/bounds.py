"""Cheap, sound bounds on expressions. They settle most conditions before any solving."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from sizesolver.algebra.evaluate import evaluate
from sizesolver.algebra.expr import (
    Arbitrary,
    Choice,
    Computed,
    Dim,
    Expr,
    Floor,
    Operator,
    Product,
    Sum,
    Symbol,
    memoised,
)
from sizesolver.algebra.logic import All, AnyOf, Compare, Truth, extremum
from sizesolver.algebra.recipes import Interval as Interval
from sizesolver.algebra.recipes import as_power, is_logarithm, is_root, recipe_range

Hull = Mapping[str, Interval]  # a name that is left out is 1 or more

INF = math.inf
_HUGE = 10**100
LONGEST_AXIS = 2**32  # as far as a logarithm is followed; floats on sizes are not exact beyond
_MOST_LOGARITHMS = 256


class Trend(NamedTuple):
    """`scale * value` lies in `sum(slope * term) + low..high`, with the floors taken out."""

    scale: int
    slopes: dict[Expr, int]
    low: int
    high: int


@memoised
def trend(value: Expr) -> Trend:
    if isinstance(value, Floor) and isinstance(value.divisor, int):
        scale, slopes, low, high = trend(value.dividend)
        return Trend(scale * value.divisor, slopes, low - scale * (value.divisor - 1), high)
    if not isinstance(value, Sum):
        return Trend(1, {value: 1}, 0, 0)
    parts = [(trend(term), coefficient) for term, coefficient in value.terms]
    scale = math.lcm(*[part.scale for part, _ in parts])
    low = high = scale * value.constant
    slopes = {}
    for part, coefficient in parts:
        weight = coefficient * (scale // part.scale)
        low += weight * (part.low if weight > 0 else part.high)
        high += weight * (part.high if weight > 0 else part.low)
        for term, slope in part.slopes.items():
            slopes[term] = slopes.get(term, 0) + weight * slope
    return Trend(scale, {term: slope for term, slope in slopes.items() if slope}, low, high)


def bounds(value: Dim, hull: Hull, seen: dict[Expr, Interval] | None = None) -> Interval:
    """An interval that holds `value` for all sizes within `hull`."""
    if isinstance(value, int):
        return value, value
    if isinstance(value, Symbol):
        return hull.get(value.name, (1, INF))
    if seen is None:
        seen = {}
    found = seen.get(value)
    if found is None:
        found = seen[value] = _bounds(value, hull, seen)
    return found


def _bounds(value: Expr, hull: Hull, seen: dict[Expr, Interval]) -> Interval:
    if isinstance(value, Sum):
        low, high = _weighted(value.constant, value.constant, value.terms, hull, seen)
        if len(value.terms) > 1 and low != high:
            # Terms such as 7*((H + 6)//7) and -H move together, which intervals cannot see.
            scale, slopes, least, most = trend(value)
            least, most = _weighted(least, most, slopes.items(), hull, seen)
            low, high = max(low, -_floor(-least, scale)), min(high, _floor(most, scale))
            if not value.linear and (powers := _by_powers(value, hull, seen)):
                low, high = max(low, powers[0]), min(high, powers[1])
        return low, high
    if isinstance(value, Floor):
        low, high = bounds(value.dividend, hull, seen)
        least, most = bounds(value.divisor, hull, seen)
        if least < 1:
            return (0, high) if least == 0 <= low else (-INF, INF)
        if isinstance(root := value.divisor, Computed) and root.recipe == (
            math.isqrt,
            value.dividend,
        ):
            return least, most + 2  # n//isqrt(n)
        return _floor(low, most if low >= 0 else least), _floor(high, least if high >= 0 else most)
    if isinstance(value, Product):
        low = high = 1
        for factor in value.factors:
            ends = bounds(factor, hull, seen)
            corners = [a * b if a and b else 0 for a in (low, high) for b in ends]
            low, high = min(corners), max(corners)
            # Widened, as an int too large for a float cannot be added to infinity.
            low = -INF if low < -_HUGE else min(low, _HUGE)
            high = INF if high > _HUGE else max(high, -_HUGE)
        return low, high
    if isinstance(value, Choice):
        return _choice_bounds(value, hull, seen)
    if isinstance(value, Arbitrary):
        high = INF if value.high is None else bounds(value.high, hull, seen)[1]
        return bounds(value.low, hull, seen)[0], high
    assert isinstance(value, Computed)
    return _computed_bounds(value, hull, seen)


def _computed_bounds(value: Computed, hull: Hull, seen: dict[Expr, Interval]) -> Interval:
    ranges = {name: hull.get(name, (1, INF)) for name in value.names}
    if all(low == high for low, high in ranges.values()):
        number = evaluate(value, {name: low for name, (low, _) in ranges.items()})
        return number, number
    if is_root(value):
        low, high = (max(end, 0) for end in bounds(value.recipe[1], hull, seen))
        return math.isqrt(low), INF if high == INF else math.isqrt(high)
    if power := as_power(value):
        low, high = bounds(power.exponent, hull, seen)
        is_bounded = high < INF and all(end <= LONGEST_AXIS for _, end in ranges.values())
        return power.base**low if low >= 0 else 0, power.base ** max(high, 0) if is_bounded else INF
    if is_logarithm(value):
        within = {n: (min(a, LONGEST_AXIS), min(b, LONGEST_AXIS)) for n, (a, b) in ranges.items()}
        low, high = recipe_range(value.recipe, lambda part: bounds(part, within))
        if high - low < _MOST_LOGARITHMS:
            return low, high
    if value.low == -INF:
        return recipe_range(value.recipe, lambda part: bounds(part, hull, seen))
    return value.low, value.high


def _by_powers(value: Sum, hull: Hull, seen: dict[Expr, Interval]) -> Interval | None:
    """2**ceil(log2(n)) lies in n..2*n - 1, so it moves together with n."""
    least: Dim
    most: Dim
    scale, slopes, least, most = trend(value)
    if not any(map(as_power, slopes)):
        return None
    for term, slope in slopes.items():
        power = as_power(term)
        if power and bounds(power.size, hull, seen)[0] < 1:
            return None
        low, high = (power.low, power.high) if power else (term, term)
        least += slope * (low if slope > 0 else high)
        most += slope * (high if slope > 0 else low)
    return -_floor(-bounds(least, hull, seen)[0], scale), _floor(bounds(most, hull, seen)[1], scale)


def _choice_bounds(value: Choice, hull: Hull, seen: dict[Expr, Interval]) -> Interval:
    known = decide(value.test, hull, seen)
    if known is not None:
        return bounds(value.then if known else value.otherwise, hull, seen)
    one, other = bounds(value.then, hull, seen), bounds(value.otherwise, hull, seen)
    if pick := extremum(value):
        return pick(one[0], other[0]), pick(one[1], other[1])
    return min(one[0], other[0]), max(one[1], other[1])


def _weighted(low: Any, high: Any, terms: Any, hull: Hull, seen: dict[Expr, Interval]) -> Interval:
    for term, weight in terms:
        least, most = bounds(term, hull, seen)
        low += weight * (least if weight > 0 else most)
        high += weight * (most if weight > 0 else least)
    return low, high


def _floor(dividend: Any, divisor: Any) -> Any:
    if divisor == INF:
        return 0 if dividend >= 0 else -1
    return dividend if isinstance(dividend, float) else dividend // divisor


def decide_gap(operator: Operator, low: Any, high: Any) -> bool | None:
    """Whether `gap <operator> 0` for every gap in `low..high`, for none, or None."""
    if operator == ">=":
        return True if low >= 0 else False if high < 0 else None
    if low > 0 or high < 0:
        return operator == "!="
    return operator == "==" if low == high else None


def decide(truth: Truth, hull: Hull, seen: dict[Expr, Interval] | None = None) -> bool | None:
    """True or False if bounds show `truth` to be so throughout `hull`, else None."""
    if isinstance(truth, Compare):
        return decide_gap(truth.operator, *bounds(truth.gap, hull, seen))
    if isinstance(truth, All | AnyOf):
        decisive = isinstance(truth, AnyOf)
        verdicts = [decide(member, hull, seen) for member in truth.members]
        return decisive if decisive in verdicts else None if None in verdicts else not decisive
    return bool(truth)
