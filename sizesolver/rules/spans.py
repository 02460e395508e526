"""Bounds on the elements of tensors, which turn a table look-up into a size limit."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, TypeVar

import torch
from torch import Tensor

from sizesolver.algebra.expr import Dim, Expr, cancel
from sizesolver.algebra.logic import Truth, all_of, any_of, eq, negate
from sizesolver.algebra.ratio import Ratio
from sizesolver.algebra.rounded import LARGEST_WHOLE, Rounded, magnitude
from sizesolver.ir.context import NoRule, choose, current, holds, larger, require, smaller
from sizesolver.ir.tensor import FloatSpan, ShapeTensor, Span, Values, origin, shape, span
from sizesolver.rules import float_spans
from sizesolver.rules.arguments import is_empty

# Narrower types wrap around or round.
TRACKED = frozenset([torch.int64, torch.int32, torch.bool, torch.float32, torch.float64])
OUT_OF_RANGE = "index {} is out of range for an axis of size {}"
EMPTY_AXIS = "an empty axis cannot be indexed"
ANY_BOOL = Span(0, 1, attained=False)
_LARGEST = {
    torch.int64: 2**63,
    torch.int32: 2**31,
    torch.float32: LARGEST_WHOLE,
    torch.float64: 2**53,
}

Known = TypeVar("Known", Span | None, Values | None)
Limit = tuple[Truth, str, tuple[Dim, ...]]  # a condition, its reason, and the reason's numbers


class Permutation(Span):
    """The span of a sort's positions: each number within it occurs."""


def whole_number(value: float | Dim | Ratio) -> Dim | None:
    """The integer that a number equals exactly, such as `2.0` or `n / n`."""
    ratio = Ratio.of(value)
    return ratio.fraction[0] if ratio.exact and ratio.fraction and ratio.fraction[1] == 1 else None


def values_of(operand: Any) -> Span | None:
    """Bounds on a whole number, or on the elements of a tensor of them."""
    if isinstance(operand, int | Expr):
        number = int(operand) if isinstance(operand, bool) else operand
        return Span(number, number)
    if isinstance(operand, float | Ratio):
        whole = whole_number(operand)
        too_large = isinstance(whole, int) and abs(whole) > LARGEST_WHOLE
        return None if whole is None or too_large else Span(whole, whole)
    if not isinstance(operand, Tensor) or operand.dtype not in TRACKED:
        return None
    return span(operand) or (ANY_BOOL if operand.dtype is torch.bool else None)


def of_number(number: Any) -> Values | None:
    if not isinstance(number, float | Ratio):
        return values_of(number)
    return values_of(number) or float_spans.between(Rounded.of(number), Rounded.of(number), True)


def is_whole(operand: Any) -> bool:
    """Whether a number, or each element of a tensor, is known to be a whole number."""
    if isinstance(operand, Tensor) and not operand.dtype.is_floating_point:
        return True
    return values_of(operand) is not None


def as_dtype(values: Values | None, dtype: torch.dtype) -> Values | None:
    """What is left of the bounds after a cast."""
    if dtype is torch.uint8 and type(values) is Span:  # a mask in the old style; sums may wrap
        return as_dtype(values, torch.bool)
    if values is None or dtype not in TRACKED:
        return None
    if isinstance(values, FloatSpan):
        return _fractions_as(values, dtype)
    if dtype is torch.bool and not holds(all_of(values.low >= 0, values.high <= 1)):
        return None
    return values if dtype is torch.bool or _fits(values, _LARGEST[dtype]) else None


def _fits(values: Span, largest: int) -> bool:
    """At a usual size. A count in the data may have no known bound at all."""
    return not largest < max(magnitude(values.low), magnitude(values.high)) < math.inf


def _fractions_as(values: FloatSpan, dtype: torch.dtype) -> Values | None:
    cast: Values | None = None
    if dtype.is_floating_point:
        cast = float_spans.stored(values, dtype is torch.float32)
    elif dtype is not torch.bool:
        cast = float_spans.to_whole(float_spans.truncated, values)
    if isinstance(cast, Span) and not _fits(cast, LARGEST_WHOLE):
        return None
    if cast is None or values.cells is None or cast.low == cast.high:
        return cast
    parts: Any = tuple(as_dtype(part, dtype) for part in values.cells.parts)
    return cast if None in parts else cast._replace(cells=values.cells._replace(parts=parts))


def shuffled(values: Known) -> Known:
    """The bounds of the same elements in other places."""
    return values and _like(values, values.attained)


def some_of(values: Known) -> Known:
    """The bounds of any selection from the elements."""
    return values and _like(values, values.low == values.high)


def _like(values: Any, attained: bool) -> Any:
    return (FloatSpan if type(values) is FloatSpan else Span)(values.low, values.high, attained)


def union(parts: Sequence[Values | None], *, attained: bool = False) -> Values | None:
    known = [part for part in parts if part is not None]
    if not known or len(known) < len(parts):
        return None
    attained = attained and all(part.attained for part in known)
    whole = [part for part in known if isinstance(part, Span)]
    if len(whole) < len(known):
        lows, highs = zip(*[float_spans.of(part)[:2] for part in known], strict=True)
        return float_spans.between(float_spans.least(lows), float_spans.most(highs), attained)
    low = reduce(smaller, dict.fromkeys(part.low for part in whole))
    high = reduce(larger, dict.fromkeys(part.high for part in whole))
    return Span(low, high, low == high or attained)


def either(test: Truth, one: Span, other: Span) -> Span:
    """The bounds of one tensor or of another, as the sizes decide."""
    low, high = choose(test, one.low, other.low), choose(test, one.high, other.high)
    return Span(low, high, one.attained and other.attained)


def ramp(first: Dim, steps: Sequence[int], dims: Sequence[Dim]) -> Span:
    """Elements that start at `first` and change by a fixed step along each axis."""
    low = high = first
    for step, size in zip(steps, dims, strict=True):
        if step > 0:
            high += step * (size - 1)
        elif step < 0:
            low += step * (size - 1)
    return Span(low, high, True, tuple(steps))


def ramp_of(tensor: Tensor) -> tuple[Dim, tuple[int, ...]] | None:
    """The first element and the steps, if the tensor is a `ramp`."""
    values, dims = span(tensor), shape(tensor)
    if values is None:
        return None
    if values.low == values.high:
        return values.low, (0,) * len(dims)
    steps = values.steps if isinstance(tensor, ShapeTensor) else _measured_steps(tensor)
    if steps is None:
        return None
    return values.low - ramp(0, steps, dims).low, steps


def rises_of(values: Span, dims: Sequence[Dim]) -> tuple[int, ...] | None:
    """In which corners the bounds are met, as in `Span.rises`."""
    steps = (0,) * len(dims) if values.low == values.high else values.steps or values.rises
    if steps is None:
        return None
    return tuple(0 if n == 1 else (s > 0) - (s < 0) for s, n in zip(steps, dims, strict=True))


def _broadcast_rises(operand: Any, values: Span, rank: int) -> tuple[int, ...] | None:
    found = rises_of(values, shape(operand) if isinstance(operand, Tensor) else ())
    return None if found is None else (0,) * (rank - len(found)) + found


def _measured_steps(tensor: Tensor) -> tuple[int, ...] | None:
    steps = []
    for axis, size in enumerate(tensor.shape):
        low, high = tensor.long().diff(dim=axis).aminmax() if size > 1 else (0, 0)
        if low != high:
            return None
        steps.append(int(low))
    return tuple(steps)


def overwrite(tensor: Tensor, values: Values | None) -> Tensor:
    """Note that all of a tensor's elements were replaced by ones within `values`."""
    if isinstance(tensor, ShapeTensor):
        values = as_dtype(values, tensor.dtype)
        # Of the tensor that this is a view of, it is known which part changes.
        base, with_part = tensor.window_on or (None, None)
        is_mixed = any(alias.reinterprets for alias in tensor.aliases or ())
        for alias in tensor.aliases or ():
            if is_mixed:
                alias.known = None
            elif alias is base and with_part is not None:
                alias.known = with_part(values)
            elif alias is not tensor:
                alias.known = union([alias.known, values])
        tensor.known = values
    return tensor


def overwrite_some(tensor: Tensor, source: Any) -> Tensor:
    """Note that some of a tensor's elements were replaced by ones from `source`."""
    if isinstance(tensor, ShapeTensor):
        overwrite(tensor, union([tensor.span, values_of(source)]))
    return tensor


def require_in_range(
    index: Tensor,
    size: Dim,
    *,
    wraps: bool,
    unread: Truth = False,
    axis: int | None = None,
    reason: str = OUT_OF_RANGE,
) -> None:
    """Require the elements of `index` to address an axis of `size`, unless they go `unread`.

    With `wraps`, negative elements count from the end.
    """
    unread = any_of(unread, is_empty(shape(index)))
    if holds(unread):
        return
    if holds(negate(unread)):
        unread = False
    require(any_of(unread, size >= 1), EMPTY_AXIS, axis=axis)

    def limits(values: Span) -> list[Limit]:
        lowest = -size if wraps else 0
        return [
            (any_of(unread, values.high < size), reason, (values.high, size)),
            (any_of(unread, values.low >= lowest), OUT_OF_RANGE, (values.low, size)),
        ]

    require_of_elements(index, limits, axis)


def require_of_elements(
    tensor: Tensor, limits: Callable[[Span], list[Limit]], axis: int | None = None
) -> None:
    """Require what `limits` asks of the highest element, and then of the lowest.

    Mere data, such as token ids, is taken to meet them. Whatever may grow with a size has to meet
    them when nothing is masked out, and ends the proof if its bounds cannot tell.
    """
    values, source = span(tensor), origin(tensor)

    def demand(wanted: list[Limit], *, certain: bool = True) -> None:
        for condition, reason, numbers in wanted:
            require(condition, reason, *numbers, axis=axis, certain=certain)

    def met(wanted: list[Limit]) -> bool:
        return holds(all_of(*[condition for condition, _, _ in wanted]))

    if values is not None and values.attained:
        return demand(limits(values))
    if values is not None and met(limits(values)):
        return None
    if isinstance(tensor, ShapeTensor) and not tensor.from_data:
        raise NoRule("it reads positions whose bounds are not known")
    if not source.grows:
        if source.at_ones and source.at_ones.attained and holds(source.at_ones.high > 1):
            demand(limits(source.at_ones)[:1])  # an offset may put any data out of range
        return None
    # A limited trace has plain numbers for sizes, so nothing there is seen to grow.
    full = 1 if source.full is None and current().limited else source.full
    unmasked = source.bounds_at(full)
    if unmasked is not None and (unmasked.attained or met(limits(unmasked))):
        return demand(limits(unmasked), certain=full == 1 and not source.from_floats)
    is_free = source.from_floats and not source.tested
    if is_free and values is not None and isinstance(values.high, Expr):
        high, low = limits(values)
        if met([low]) and (isinstance(high[0], bool) or high[0].linear):
            return demand([high], certain=False)  # some data reaches the bound, other data not
    raise current().untraceable("an index is computed from the data and may grow with a size")


def vary_apart(one: Any, other: Any) -> bool:
    """Whether each element of one operand meets each element of the other."""
    if not (isinstance(one, Tensor) and isinstance(other, Tensor)):
        return True
    return all(1 in pair for pair in zip(shape(one)[::-1], shape(other)[::-1], strict=False))


def _paired(one: Any, other: Any, a: Span, b: Span, low: Dim, high: Dim) -> Span:
    free = a.low == a.high or b.low == b.high or vary_apart(one, other)
    return Span(low, high, low == high or (a.attained and b.attained and free))


def _broadcast_ramp(operand: Any, dims: Sequence[Dim]) -> tuple[Dim, list[int]] | None:
    if not isinstance(operand, Tensor):
        number = values_of(operand)
        return number and (number.low, [0] * len(dims))
    found = ramp_of(operand)
    if found is None:
        return None
    own = shape(operand)
    steps = [0] * (len(dims) - len(own))
    for size, target, step in zip(own, dims[len(steps) :], found[1], strict=True):
        if step and size not in (1, target):
            return None
        steps.append(0 if size == 1 else step)
    return found[0], steps


def plus(dims: Sequence[Dim], one: Any, other: Any, alpha: Any = 1) -> Span | None:
    """Bounds on `one + alpha * other`."""
    a, b = values_of(one), values_of(other)
    if a is None or b is None or not isinstance(alpha, int):
        return None
    left, right = _broadcast_ramp(one, dims), _broadcast_ramp(other, dims)
    if left and right:
        steps = [x + alpha * y for x, y in zip(left[1], right[1], strict=True)]
        return ramp(left[0] + alpha * right[0], steps, dims)
    low, high = (b.low, b.high) if alpha >= 0 else (b.high, b.low)
    low, high = a.low + alpha * low, a.high + alpha * high
    ups, downs = _broadcast_rises(one, a, len(dims)), _broadcast_rises(other, b, len(dims))
    if ups is not None and downs is not None:
        pairs = [(x, y if alpha > 0 else -y) for x, y in zip(ups, downs, strict=True)]
        if all(x * y >= 0 for x, y in pairs):  # both are lowest in one corner
            return Span(low, high, rises=tuple(x or y for x, y in pairs))
    return _paired(one, other, a, b, low, high)


def times(dims: Sequence[Dim], input: Any, other: Any) -> Span | None:
    one, a, b = input, values_of(input), values_of(other)
    if a is None or b is None:
        return None
    if a.low == a.high:
        one, other, a, b = other, one, b, a
    if b.low == b.high:
        if isinstance(b.low, int):
            return plus(dims, 0, one, b.low)
        if a.low == a.high or holds(b.low >= 0):
            rises = _broadcast_rises(one, a, len(dims))
            return Span(a.low * b.low, a.high * b.low, a.attained, rises=rises)
    if holds(all_of(a.low >= 0, b.low >= 0)):
        return _paired(one, other, a, b, a.low * b.low, a.high * b.high)
    return None


def _positive_number(operand: Any) -> Dim | None:
    values = values_of(operand)
    return values.low if values and values.low == values.high and holds(values.low >= 1) else None


def quotient(dims: Sequence[Dim], one: Any, other: Any, mode: str) -> Span | None:
    a, divisor = values_of(one), _positive_number(other)
    if a is None or divisor is None or not (mode == "floor" or holds(a.low >= 0)):
        return None
    rows, rest = cancel(a.high + 1, divisor)  # (n*d - 1)//d == n - 1
    return Span(a.low // divisor, rows - 1 if rest == 1 else a.high // divisor, a.attained)


def remainder(dims: Sequence[Dim], one: Any, other: Any) -> Span | None:
    a, divisor = values_of(one), _positive_number(other)
    if divisor is None or not is_whole(one):
        return None
    if a is not None and a.low == a.high:
        return Span(a.low % divisor, a.low % divisor)
    if a is not None and a.low == 0 and a.steps and sum(map(abs, a.steps)) == 1:
        return Span(0, smaller(a.high, divisor - 1))
    return Span(0, divisor - 1, attained=False)


def absolute(dims: Sequence[Dim], input: Any) -> Span | None:
    a = values_of(input)
    if a is None or holds(a.low >= 0):
        return a
    high = larger(a.high, -a.low)
    if a.steps is not None and a.low == -a.high and sorted(filter(None, a.steps)) == [-1, 1]:
        return Span(0, high)  # the distances between positions
    return Span(high, high) if a.low == a.high else Span(0, high, attained=False)


def extreme(pick: Callable[[Dim, Dim], Dim], one: Any, other: Any) -> Span | None:
    """Bounds on the elementwise `smaller` or `larger`."""
    a, b = values_of(one), values_of(other)
    if a is None or b is None:
        return None
    return _paired(one, other, a, b, pick(a.low, b.low), pick(a.high, b.high))


def clamped(dims: Sequence[Dim], input: Any, min: Any = None, max: Any = None) -> Span | None:
    if min is None or max is None:
        return extreme(smaller, input, max) if min is None else extreme(larger, input, min)
    a, floor, ceiling = values_of(input), values_of(min), values_of(max)
    if floor is None or ceiling is None or not is_whole(input):
        return None
    if a is None:
        return Span(smaller(floor.low, ceiling.low), ceiling.high, attained=False)
    return Span(
        smaller(larger(a.low, floor.low), ceiling.low),
        smaller(larger(a.high, floor.high), ceiling.high),
        a.attained and floor.low == floor.high and ceiling.low == ceiling.high,
    )


def compared(one: Any, other: Any, *outcomes: int) -> Span | None:
    """Bounds on whether the sign of `one - other` is among `outcomes`."""
    a = values_of(one)
    b = a and values_of(other)
    if a is None or b is None:
        return None
    low, high = a.low - b.high, a.high - b.low
    possible = {-1: low <= -1, 0: all_of(low <= 0, high >= 0), 1: high >= 1}
    for result in (True, False):
        contrary = [case for sign, case in possible.items() if (sign in outcomes) != result]
        if holds(negate(any_of(*contrary))):
            return Span(int(result), int(result))
    is_followed = low == high or any(getattr(side, "from_data", False) for side in (one, other))
    if not (is_followed and a.attained and b.attained and (a.low == a.high or b.low == b.high)):
        return None
    if low != high and (-1 in outcomes) == (1 in outcomes):
        return None  # an element between the bounds may be the equal one

    def outcome(gap: Dim) -> Dim:
        signs = {-1: gap <= -1, 0: eq(gap, 0), 1: gap >= 1}
        return choose(any_of(*[signs[sign] for sign in outcomes]), 1, 0)

    least, most = (low, high) if 1 in outcomes else (high, low)
    return Span(outcome(least), outcome(most))
