"""What each elementwise op does to the bounds of its operands."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from sizesolver.algebra.expr import Dim
from sizesolver.ir.context import holds, larger, smaller
from sizesolver.ir.tensor import FloatSpan, Span, Values, shape
from sizesolver.rules import cells, float_spans, formulas, spans
from sizesolver.rules.dtypes import constant_result, result_dtype
from sizesolver.rules.formulas import Transfer, floats_of, on_floats

Dims = Sequence[Dim]

_MOST_BITS = 16


def with_constants(op: Any, transfer: Transfer) -> Transfer:
    """Where each operand holds one plain number, torch itself can say what comes out."""

    def whole(dims: Dims, *args: Any, **kwargs: Any) -> Values | None:
        values = transfer.whole and transfer.whole(dims, *args, **kwargs)
        return values or constant_result(op, *args, **kwargs)

    return transfer._replace(whole=whole)


def swapped(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, with its last two positional arguments the other way round."""
    return lambda *args, **options: function(*args[:-2], args[-1], args[-2], **options)


def reflected(transfer: Transfer) -> Transfer:
    whole, fractional = (half and swapped(half) for half in transfer[:2])
    return Transfer(whole, fractional, weights=transfer.weights[::-1])


def _sum(dims: Dims, input: Any, other: Any, alpha: Any = 1) -> Span | None:
    return spans.plus(dims, input, other, alpha)


def _difference(dims: Dims, input: Any, other: Any, alpha: Any = 1) -> Span | None:
    return spans.plus(dims, input, other, -alpha)


def _quotient(dims: Dims, input: Any, other: Any, rounding_mode: str | None = None) -> Span | None:
    return None if rounding_mode is None else spans.quotient(dims, input, other, rounding_mode)


def _signed_remainder(dims: Dims, input: Any, other: Any) -> Span | None:
    values = spans.values_of(input)
    return spans.remainder(dims, input, other) if values and holds(values.low >= 0) else None


def _times_reciprocal(dtype: torch.dtype, dims: Dims, input: Any, other: Any) -> Values | None:
    """`number / tensor`, which torch rounds twice."""
    inverse = spans.as_dtype(RECIPROCAL.fractional(dtype, dims, input), dtype)  # type: ignore[misc]
    first = cells.stand_in(shape(input), dtype, inverse)
    return on_floats(float_spans.times)(dtype, dims, first, other)


def _square(dims: Dims, input: Any) -> Span | None:
    size = spans.absolute(dims, input)
    return size and Span(size.low * size.low, size.high * size.high, size.attained)


def _power(dims: Dims, input: Any, exponent: Any) -> Span | None:
    return _square(dims, input) if isinstance(exponent, int | float) and exponent == 2 else None


def _root(dtype: torch.dtype, dims: Dims, input: Any, exponent: Any) -> Values | None:
    is_root = isinstance(exponent, float) and exponent == 0.5
    return on_floats(float_spans.root)(dtype, dims, input) if is_root else None


def _clamped(
    dtype: torch.dtype, dims: Dims, input: Any, min: Any = None, max: Any = None
) -> Values | None:
    for pick, edge in ((float_spans.maximum, min), (float_spans.minimum, max)):
        if edge is not None:
            input = cells.stand_in(dims, dtype, on_floats(pick)(dtype, dims, input, edge))
    return cells.known(input)


def _inverted(dims: Dims, input: Tensor) -> Span | None:
    return spans.plus(dims, 1 if input.dtype is torch.bool else -1, input, -1)


def rising(function: Callable[[float], float], start: float) -> Transfer:
    return Transfer(None, on_floats(float_spans.rising(function, start)))


def _rounding(rounding: float_spans.Rounding) -> Transfer:
    def whole(dims: Dims, input: Tensor, **decimals: Any) -> Span | None:
        return None if decimals else spans.values_of(input)

    return Transfer(whole, on_floats(partial(float_spans.to_whole, rounding)))


def _extreme(pick: Callable[[Dim, Dim], Dim], fractional: Callable[..., Any]) -> Transfer:
    return Transfer(
        lambda dims, input, other: formulas.extreme(pick, input, other), on_floats(fractional)
    )


def shift(scaling: Transfer) -> Transfer:
    """By a plain number of bits, which multiplies or divides by a power of two."""

    def whole(dims: Dims, input: Any, other: Any) -> Values | None:
        is_plain = type(other) is int and 0 <= other <= _MOST_BITS
        return scaling.whole(dims, input, 2**other) if is_plain and scaling.whole else None

    return Transfer(whole)


def logical(pick: Callable[[Dim, Dim], Dim]) -> Transfer:
    def whole(dims: Dims, input: Any, other: Any) -> Span | None:
        if all(getattr(operand, "dtype", None) is torch.bool for operand in (input, other)):
            return spans.extreme(pick, input, other)
        return None

    return Transfer(whole)


def comparison(*outcomes: int) -> Transfer:
    def fractional(dtype: torch.dtype, dims: Dims, input: Any, other: Any) -> Span | None:
        if not any(isinstance(cells.contents(side), FloatSpan) for side in (input, other)):
            return None
        shared = result_dtype(torch.add, input, other)
        a, b = (floats_of(side, shared) for side in (input, other))
        gap = cells.stand_in(dims, torch.int64, a and b and float_spans.sign_of_gap(a, b))
        return spans.compared(gap, 0, *outcomes)

    return Transfer(
        lambda dims, input, other: spans.compared(input, other, *outcomes), fractional, outcomes
    )


UNKNOWN = Transfer()
SUM = Transfer(_sum, on_floats(float_spans.plus), weights=(1, 1))
DIFFERENCE = Transfer(_difference, on_floats(float_spans.minus), weights=(1, -1))
NEGATION = Transfer(
    lambda dims, input: spans.plus(dims, 0, input, -1),
    on_floats(float_spans.negated),
    weights=(-1,),
)
PRODUCT = Transfer(spans.times, on_floats(float_spans.times))
QUOTIENT = Transfer(_quotient, on_floats(float_spans.divided))
FLOORED = Transfer(partial(_quotient, rounding_mode="floor"))
RECIPROCAL = Transfer(None, on_floats(float_spans.reciprocal))
TIMES_RECIPROCAL = Transfer(None, _times_reciprocal)
REMAINDER = Transfer(spans.remainder)
SIGNED_REMAINDER = Transfer(_signed_remainder)
ABSOLUTE = Transfer(spans.absolute, on_floats(float_spans.absolute))
SQUARE = Transfer(_square)
POWER = Transfer(_power, _root)
FLOOR = _rounding(float_spans.floor)
CEILING = _rounding(float_spans.ceil)
NEAREST = _rounding(float_spans.nearest)
TRUNCATED = _rounding(float_spans.truncated)
MAXIMUM = _extreme(larger, float_spans.maximum)
MINIMUM = _extreme(smaller, float_spans.minimum)
CLAMPED = Transfer(spans.clamped, _clamped)
CAPPED = Transfer(
    lambda dims, input, max: spans.clamped(dims, input, None, max),
    lambda dtype, dims, input, max: _clamped(dtype, dims, input, None, max),
)
RELU = Transfer(
    lambda dims, input, inplace=False: spans.clamped(dims, input, 0),
    lambda dtype, dims, input, inplace=False: _clamped(dtype, dims, input, 0),
)
INVERTED = Transfer(_inverted)
SELECTED = Transfer(formulas.selected)
