"""Python's operators on ints and floats that depend on sizes, with the branches that they take."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from types import CodeType
from typing import Any

from sizesolver.algebra.evaluate import evaluate
from sizesolver.algebra.expr import Computed, Dim, Expr
from sizesolver.algebra.logic import Truth, all_of, at_least, eq, negate
from sizesolver.algebra.proportions import cancel_proportional
from sizesolver.algebra.ratio import Ratio
from sizesolver.algebra.recipes import power
from sizesolver.frontends.python.running import current
from sizesolver.ir.claims import Claim

Number = Any  # a Dim, a float or a Ratio

_MAY_OVERFLOW = "a float made from a size may overflow"
_LARGEST_EXPONENT = 709_782_712_893_384, 10**12  # of e, as a fraction
_FAR = 2**30  # floats on sizes are not exact beyond


def are_whole(*values: Number) -> bool:
    return all(isinstance(value, int | Expr) for value in values)


def concrete(value: Dim | Ratio, reason: str) -> Any:
    """The int or float that `value` is, once the sizes in it are pinned."""

    def pinned(recipe: Any) -> Any:
        if type(recipe) is tuple:
            return tuple(map(pinned, recipe))
        return current().pin(recipe, reason) if isinstance(recipe, Expr) else recipe

    return float(evaluate(pinned(value.recipe), {})) if isinstance(value, Ratio) else pinned(value)


def not_negative(value: Number) -> Truth:
    return at_least(value, 0) if are_whole(value) else Ratio.of(value).not_negative(current().holds)


def is_zero(value: Number) -> Truth:
    return eq(value, 0) if are_whole(value) else all_of(not_negative(value), not_negative(-value))


def _lifted(operation: Callable[[Any, Any], Any]) -> Callable[[Number, Number], Number]:
    return lambda a, b: operation(a, b) if are_whole(a, b) else operation(Ratio.of(a), Ratio.of(b))


_add, _subtract, _multiply = _lifted(operator.add), _lifted(operator.sub), _lifted(operator.mul)


def _names_numpy(code: CodeType) -> bool:
    """`np.prod` multiplies sizes as objects, which they cannot notice."""
    return "np" in code.co_names or "numpy" in code.co_names


def _may_be_numpy() -> bool:
    run = current()
    return run.has_numpy_numbers or any(map(_names_numpy, run.isolation.called))


def _refuse_zero(divisor: Number) -> None:
    run = current()
    if not run.branch(is_zero(divisor)):
        return
    if _may_be_numpy():
        # numpy would only warn. An error that is not the run's own is put to a real run.
        raise ZeroDivisionError("division by zero")
    raise run.failure("division by zero", ZeroDivisionError)


def _true_divide(left: Number, right: Number) -> Ratio:
    _refuse_zero(right)
    if not current().branch(not_negative(right)):
        left, right = -left, -right
    quotient = Ratio.of(left).over_positive(Ratio.of(right))
    if quotient.fraction is None:
        return quotient
    return replace(quotient, fraction=cancel_proportional(*quotient.fraction, current().holds))


def _floor_divide(left: Number, right: Number) -> Number:
    _refuse_zero(right)
    if are_whole(left, right):
        return operator.floordiv(*cancel_proportional(left, right, current().holds))
    left, right = Ratio.of(left), Ratio.of(right)
    if left.exact and right.exact:
        return Ratio.of(_true_divide(left, right).floor(current().holds))
    return Ratio((operator.floordiv, left.recipe, right.recipe))


def _remainder(left: Number, right: Number) -> Number:
    quotient = _floor_divide(left, right)
    if are_whole(quotient) or quotient.exact:
        return _subtract(left, _multiply(quotient, right))
    return Ratio((operator.mod, Ratio.of(left).recipe, Ratio.of(right).recipe))


def _rounded_power(base: Number, exponent: Number) -> Expr | None:
    """Such as `2 ** ceil(log2(n))`, which stays a formula."""
    if isinstance(exponent, Ratio) and isinstance(exponent.recipe, Expr):
        exponent = exponent.recipe
    if not isinstance(exponent, Expr) or base not in range(2, 17) or current().limited:
        return None
    return power(int(base), exponent) if current().holds(exponent >= 0) else None


def raised(base: Number, exponent: Number) -> Number:
    if (rounded := _rounded_power(base, exponent)) is not None:
        return rounded if are_whole(base, exponent) else Ratio.of(rounded)
    if isinstance(exponent, Expr) and are_whole(base):
        exponent = current().pin(exponent, "a size is used as an exponent")
    if isinstance(exponent, int) and exponent >= 0 and are_whole(base):
        return base**exponent
    if are_whole(base, exponent) and _may_be_numpy():  # which refuses what Python makes a float of
        raise current().untraceable("an integer that may be numpy's has a negative exponent")
    if isinstance(exponent, int) and 0 <= exponent <= 3 and Ratio.of(base).exact:
        return math.prod([base] * exponent, start=Ratio.of(1))
    if _may_be_fractional(exponent) and _is_negative(base):
        raise current().untraceable("a negative number is raised to a fractional power")
    if exponent == 0.5:
        return Ratio.of(base).sqrt(current().holds)
    if isinstance(exponent, int | float) and exponent < 0:
        _refuse_zero(base)
    recipe = operator.pow, Ratio.of(base).recipe, Ratio.of(exponent).recipe
    if not isinstance(exponent, int | float) and _may_overflow((math.pow, *recipe[1:])):
        return Ratio.of(concrete(Ratio(recipe), _MAY_OVERFLOW))
    return Ratio(recipe)


def _may_be_fractional(exponent: Number) -> bool:
    return not (are_whole(exponent) or (type(exponent) is float and exponent.is_integer()))


def _is_negative(value: Number) -> bool:
    """By its fraction, where it has one: rounding would make the test one without a closed form."""
    if (fraction := Ratio.of(value).fraction) is not None:
        return not current().branch(at_least(fraction[0], 0))
    return any(number < 0 for number in _at_corners(Ratio.of(value).recipe))


def _at_corners(recipe: Any) -> Iterator[float]:
    """Its values at the ends of the sizes in play."""
    node = Computed((float, recipe), -math.inf, math.inf)
    hull = {name: ends for name, ends in current().region.hull.items() if name in node.names}
    for corner in product(*hull.values()):
        point = {name: int(min(end, _FAR)) for name, end in zip(hull, corner, strict=True)}
        try:
            yield float(evaluate(recipe, point))
        except OverflowError:
            yield math.inf
        except (ArithmeticError, ValueError, TypeError):  # at a corner that the region leaves out
            continue


def _may_overflow(recipe: tuple[Any, ...]) -> bool:
    """Python takes that for an error, even if the result is only a scale."""
    return math.inf in _at_corners(recipe)


def exponential(value: Ratio) -> Ratio:
    recipe = math.exp, value.recipe
    if not _may_overflow(recipe):
        return Ratio(recipe)
    if value.fraction is None:
        return Ratio.of(concrete(Ratio(recipe), _MAY_OVERFLOW))
    (top, bottom), (most, scale) = value.fraction, _LARGEST_EXPONENT
    if current().branch(at_least(most * bottom, scale * top)):
        return Ratio(recipe)
    raise current().failure("math range error", OverflowError)


def _on_plain_ints(operation: Callable[[int, int], int]) -> Callable[[Number, Number], int]:
    reason = "bit arithmetic on a size"
    return lambda a, b: operation(current().pin(a, reason), current().pin(b, reason))


def _bitwise_and(left: Number, right: Number) -> Number:
    for value, mask in ((left, right), (right, left)):
        if isinstance(mask, int) and mask & (mask + 1) == 0 and mask >= 0:
            return value % (mask + 1)
        if isinstance(mask, int) and mask < 0 and -mask & (-mask - 1) == 0:
            return value - value % -mask
    return _on_plain_ints(operator.and_)(left, right)


def _comparison(truth_of: Callable[[Number, Number], Truth]) -> Callable[[Number, Number], Any]:
    return lambda left, right: _outcome(truth_of(left, right))


def _outcome(truth: Truth) -> bool | Claim:
    run = current()
    return Claim(truth) if run.claims and not isinstance(truth, bool) else run.branch(truth)


def _at_least(left: Number, right: Number) -> Truth:
    if are_whole(left, right):
        return at_least(left, right)
    if left in (math.inf, -math.inf) or right in (math.inf, -math.inf):
        return bool(left == math.inf or right == -math.inf)
    return Ratio.of(left).at_least(Ratio.of(right), current().holds)


def _ordering(*, swapped: bool, negated: bool) -> Callable[[Number, Number], Any]:
    def compare(left: Number, right: Number) -> bool | Claim:
        left, right = (right, left) if swapped else (left, right)
        if are_whole(left, right) and not current().claims:  # it may be the test of a `while`
            return bool(current().while_loops.test(right - left - 1 if negated else left - right))
        if _is_nan(left) or _is_nan(right):
            return False
        truth = _at_least(left, right)
        return _outcome(negate(truth) if negated else truth)

    return compare


def _is_nan(value: Number) -> bool:
    return type(value) is float and math.isnan(value)


def _equal(left: Number, right: Number) -> Truth:
    if are_whole(left, right):
        return eq(left, right)
    if _is_nan(right):
        return False
    return all_of(_at_least(left, right), _at_least(right, left))


def _extreme(left: Number, right: Number, *, least: bool) -> Number:
    """As `torch.sym_max` and `torch.sym_min` have it: a float, if either is one."""
    first, second = (right, left) if least else (left, right)
    if are_whole(left, right):
        return current().choose(at_least(first, second), left, right)
    return Ratio.of(left if current().branch(_at_least(first, second)) else right)


ARITHMETIC: dict[str, Callable[[Number, Number], Number]] = {
    "add": _add,
    "sub": _subtract,
    "mul": _multiply,
    "truediv": _true_divide,
    "floordiv": _floor_divide,
    "mod": _remainder,
    "pow": raised,
    "lshift": lambda a, b: a * raised(2, b),
    "rshift": lambda a, b: a // raised(2, b),
    "and": _bitwise_and,
    "or": _on_plain_ints(operator.or_),
    "xor": _on_plain_ints(operator.xor),
    "sym_max": partial(_extreme, least=False),
    "sym_min": partial(_extreme, least=True),
}
COMPARISONS = {
    "eq": _comparison(_equal),
    "ne": _comparison(lambda a, b: negate(_equal(a, b))),
    "ge": _ordering(swapped=False, negated=False),
    "le": _ordering(swapped=True, negated=False),
    "lt": _ordering(swapped=False, negated=True),
    "gt": _ordering(swapped=True, negated=True),
}
