"""What can be told of a recipe without running it: its range, and the powers that it rounds to."""

import ctypes
import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from sizesolver.algebra.expr import Computed, Dim, Expr, Node, memoised, summands

Interval = tuple[Any, Any]  # numbers, which may be infinite floats

_ANYTHING = (-math.inf, math.inf)
_LOGARITHMS = (math.log, math.log2, math.log10)
_ROUNDINGS = (math.floor, round)


def float32(value: float) -> float:
    return ctypes.c_float(value).value


def recipe_range(recipe: Any, ends_of: Callable[[Expr], Interval]) -> Interval:
    """Rounding keeps order, so the float operations on the ends give the ends."""
    if not isinstance(recipe, tuple):
        return ends_of(recipe) if isinstance(recipe, Expr) else (recipe, recipe)
    function, *parts = recipe
    ranges = [recipe_range(part, ends_of) for part in parts]
    try:
        corners = _corners(function, *ranges)
        return _ANYTHING if any(map(math.isnan, corners)) else (min(corners), max(corners))
    except (ArithmeticError, ValueError):
        return _ANYTHING


def _corners(function: Any, first: Interval, *others: Interval) -> list[Any]:
    """Values among which are the least and the greatest."""
    if function in _ROUNDINGS:
        return [end if math.isinf(end) else function(end) for end in first]
    if function in (operator.neg, float32, math.sqrt, *_LOGARITHMS) and not others:
        return [function(end) for end in first]
    if len(others) == 1:
        ((low, high),) = others
        if function is operator.add:
            return [first[0] + low, first[1] + high]
        is_monotonic = (
            function is operator.mul
            or (function is operator.truediv and not low <= 0 <= high)
            or (function is math.log and low > 1)
            or (function is operator.pow and first[0] > 0)
        )
        if is_monotonic:
            return [function(float(one), float(two)) for one in first for two in (low, high)]
    return list(_ANYTHING)


def is_root(node: Node) -> bool:
    return isinstance(node, Computed) and node.recipe[0] is math.isqrt


@memoised
def is_logarithm(node: Node) -> bool:
    """Whether it rounds a float that takes a logarithm."""

    def takes_one(recipe: Any) -> bool:
        return type(recipe) is tuple and (recipe[0] in _LOGARITHMS or any(map(takes_one, recipe)))

    return isinstance(node, Computed) and node.recipe[0] in _ROUNDINGS and takes_one(node.recipe)


class Power(NamedTuple):
    """`base ** exponent`, where the exponent rounds the logarithm of `size` to that base."""

    base: int
    exponent: Expr
    size: Expr
    low: Dim  # these two hold wherever `size` is positive
    high: Dim


def power(base: int, exponent: Dim) -> Expr | None:
    """`base ** exponent` as a formula, if it is a `Power`."""
    made = Computed((operator.pow, base, exponent), 0, math.inf)
    return made if as_power(made) else None


@memoised
def as_power(node: Node) -> Power | None:
    if not isinstance(node, Computed) or node.recipe[0] is not operator.pow:
        return None
    _, base, exponent = node.recipe
    shift, terms = summands(exponent)
    match terms:
        case ((Computed(recipe=(math.floor, (operator.neg, logarithm))), -1),):
            rounds_up = True
        case ((Computed(recipe=(math.floor, logarithm)), 1),):
            rounds_up = False
        case _:
            return None
    if (size := _size_in(logarithm, base)) is None:
        return None
    # Only log2 is sure to be exact at a power: math.log(2**29, 2) is above 29.
    gap = int(logarithm[0] is math.log2)
    low, high = (size, base * size - gap) if rounds_up else (size + gap, base * size)
    shift -= not rounds_up
    up, down = base ** max(shift, 0), base ** max(-shift, 0)
    return Power(base, exponent, size, -(-low * up // down), high * up // down)


def _size_in(logarithm: Any, base: int) -> Expr | None:
    match logarithm:
        case (math.log2 | math.log10 as function, Expr() as size) if function(base) == 1:
            return size
        case (math.log, Expr() as size, own) if own == base:
            return size
        case (operator.truediv, (math.log, Expr() as size), unit) if unit == math.log(base):
            return size
    return None
