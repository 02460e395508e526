"""Elementwise ops: the operands broadcast, and torch itself is asked for the dtype."""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from sizesolver.algebra.expr import Dim
from sizesolver.algebra.logic import any_of, ne
from sizesolver.algebra.ratio import Ratio
from sizesolver.ir.context import NoRule, current, holds, larger, require, smaller
from sizesolver.ir.ops import Growth, Role
from sizesolver.ir.tensor import UNKNOWN_LAYOUT, Span, layout, new_tensor, shape
from sizesolver.rules import cells, float_spans, formulas, releases, spans, transfers
from sizesolver.rules.api import axis_index, functions_named, require_axes, require_same, rules_with
from sizesolver.rules.arguments import is_empty
from sizesolver.rules.broadcasting import broadcast, require_stretches
from sizesolver.rules.counting import positions_in
from sizesolver.rules.dtypes import is_integral, require_storable, result_dtype
from sizesolver.rules.formulas import Transfer, on_floats
from sizesolver.rules.links import BLEND, draws, follows
from sizesolver.rules.strides import pointwise_layout, pointwise_result, preserved_layout

rule = rules_with(growth=Growth.COMPUTED, elementwise=True)

_WITHOUT_BOUNDS = """
    acos acosh addcdiv addcmul angle arccos arccosh arcsin arcsinh arctan arctan2 arctanh asin asinh
    atan atan2 atanh bitwise_xor celu complex conj_physical copysign cos cosh deg2rad digamma elu
    erf erfc erfinv exp2 expm1 float_power fmax fmin frac gcd gelu hardshrink hardsigmoid hardswish
    hardtanh heaviside hypot i0 igamma igammac isclose isneginf isposinf isreal lcm leaky_relu
    lgamma logaddexp logaddexp2 logical_not logical_xor logit mish nan_to_num nextafter polar
    polygamma rad2deg relu6 rsqrt selu sgn sigmoid sign signbit silu sin sinc sinh softplus
    softshrink softsign tan tanh tanhshrink threshold xlogy __rpow__ __xor__ __rxor__ __rlshift__
    __rrshift__
"""
_SPECIAL = """
    airy_ai bessel_j0 bessel_j1 bessel_y0 bessel_y1 chebyshev_polynomial_t chebyshev_polynomial_u
    chebyshev_polynomial_v chebyshev_polynomial_w digamma entr erf erfc erfcx erfinv exp2 expit
    expm1 gammainc gammaincc gammaln hermite_polynomial_h hermite_polynomial_he i0 i0e i1 i1e
    laguerre_polynomial_l legendre_polynomial_p log1p log_ndtr logit modified_bessel_i0
    modified_bessel_i1 modified_bessel_k0 modified_bessel_k1 ndtr ndtri polygamma psi
    round scaled_modified_bessel_k0 scaled_modified_bessel_k1 sinc spherical_bessel_j0 xlog1py xlogy
    zeta
"""

_POWERS = {torch.pow, Tensor.__rpow__}  # of a plain number, they have a kernel of their own
_SWAPPING = {torch.rsub, Tensor.__rsub__, Tensor.__rpow__, Tensor.__rmod__, Tensor.__rfloordiv__}


_CLOSE = (torch.isclose, Tensor.isclose)


def require_writable(tensor: Tensor) -> None:
    """Require that no two elements share their memory, as they do after `expand`."""
    memory, aliases = layout(tensor), getattr(tensor, "aliases", None) or ()
    if memory is UNKNOWN_LAYOUT and any(alias.expanded for alias in aliases):
        raise current().untraceable("a write in place may go to an expanded tensor")
    if memory is not None and memory.strides is not None:
        dims = shape(tensor)
        for axis, stride in enumerate(memory.strides):
            reason = "an axis expanded to {} cannot be written in place"
            apart = any_of(ne(stride, 0), dims[axis] <= 1, is_empty(dims))
            require(apart, reason, dims[axis], axis=axis)


def _require_divisor(dims: Sequence[Dim], dividend: Any, divisor: Any) -> None:
    for operand in (dividend, divisor):
        if isinstance(operand, float | Ratio) or (
            isinstance(operand, Tensor) and not is_integral(operand.dtype)
        ):
            return
    values = spans.values_of(divisor)
    parts: Any = cells.elements(values, shape(divisor)) if isinstance(divisor, Tensor) else None
    if values is not None and values.attained:
        for end in dict.fromkeys(end for part in parts or [values] for end in part[:2]):
            require(any_of(ne(end, 0), is_empty(dims)), "integers cannot be divided by 0")
    if not parts and not getattr(divisor, "from_data", True):
        has_one_sign = values is not None and any_of(values.low > 0, values.high < 0)
        if not holds(any_of(has_one_sign, is_empty(dims))):
            raise NoRule("a divisor that is computed from sizes may be 0")


def _divides(dims: Sequence[Dim], input: Any, other: Any, rounding_mode: Any = "floor") -> None:
    if rounding_mode is not None:
        _require_divisor(dims, input, other)


def _elementwise(
    op: Any, transfer: Transfer, check: Callable[..., None] | None = None, *, in_place: bool = False
) -> Callable[..., Any]:
    """`check` takes the result's sizes and the op's arguments."""
    transfer = transfers.with_constants(op, transfer)

    def apply(*args: Any, **kwargs: Any) -> Any:
        if op in (Tensor.__eq__, Tensor.__ne__) and isinstance(args[-1], str | None):
            return op is Tensor.__ne__  # torch declines, so Python compares identities
        tensors = [value for value in (*args, *kwargs.values()) if isinstance(value, Tensor)]
        dtype = result_dtype(op, *args, **kwargs)
        if op.__name__.startswith(("clamp", "clip", "where")):  # these store their numbers
            is_checked = op.__name__.startswith("where") or not releases.clamp_takes_any_bound()
            require_storable(dtype, *args, *kwargs.values(), is_checked=is_checked)
        writes = in_place or kwargs.get("inplace")
        dims = shape(tensors[0])
        if writes:
            require_writable(tensors[0])
            for tensor in tensors[1:]:
                require_stretches(shape(tensor), dims)
        elif len(tensors) > 1:
            dims = broadcast(*map(shape, tensors))
        if op in _CLOSE and dims != shape(tensors[0]) and not releases.isclose_stretches_first():
            raise NoRule
        if check is not None:
            check(dims, *args, **kwargs)
        values = formulas.computed(transfer, dims, dtype, *args, **kwargs)
        if writes:
            return formulas.holding(tensors[0], values)
        of_a_number = op in _POWERS and (op is Tensor.__rpow__ or tensors[0] is not args[0])
        if of_a_number and len(tensors) == 1:
            result = new_tensor(dims, dtype)
        else:
            result = pointwise_result(dims, dtype, None, *tensors[:: -1 if op in _SWAPPING else 1])
        return result if values is None else formulas.holding(result, values)

    return apply


def _register(
    names: str, transfer: Transfer = transfers.UNKNOWN, check: Any = None, **traits: Any
) -> None:
    """Give each named op its rule, and its in-place form too."""
    for name in names.split():
        in_place = f"__i{name[2:]}" if name.startswith("__") else f"{name}_"
        for op in functions_named(name):
            rule(op, **traits)(_elementwise(op, transfer, check))
        for op in functions_named(in_place):
            rule(op, **traits)(_elementwise(op, transfer, check, in_place=True))


_arithmetic = partial(_register, role=Role.ARITHMETIC)
_threshold = partial(_register, growth=Growth.THRESHOLD)


def _divides_rounding(dims: Sequence[Dim], *args: Any, **kwargs: Any) -> None:
    _divides(dims, *args, **{"rounding_mode": None, **kwargs})


_register(_WITHOUT_BOUNDS)
_register(" ".join(f"torch.special.{name}" for name in _SPECIAL.split()))
_register("isfinite isinf isnan", growth=Growth.CHECK)
_arithmetic("lerp")
_arithmetic("add __add__ __radd__", transfers.SUM, on_numbers=operator.add, sign=ast.Add)
_arithmetic("sub subtract __sub__", transfers.DIFFERENCE, on_numbers=operator.sub, sign=ast.Sub)
_arithmetic("rsub __rsub__", transfers.reflected(transfers.DIFFERENCE))
_arithmetic(
    "mul multiply __mul__ __rmul__", transfers.PRODUCT, on_numbers=operator.mul, sign=ast.Mult
)
_arithmetic("div divide", transfers.QUOTIENT, _divides_rounding, sign=ast.Div)
_register("true_divide __truediv__", transfers.QUOTIENT)
_register("__rtruediv__ __rdiv__", transfers.TIMES_RECIPROCAL)
_register("reciprocal", transfers.RECIPROCAL)
_register("floor_divide __floordiv__", transfers.FLOORED, _divides, on_numbers=operator.floordiv)
_register("__rfloordiv__", transfers.reflected(transfers.FLOORED), transfers.swapped(_divides))
_register("remainder __mod__", transfers.REMAINDER, _divides, on_numbers=operator.mod)
_register("__rmod__", transfers.reflected(transfers.REMAINDER), transfers.swapped(_divides))
_register("fmod", transfers.SIGNED_REMAINDER, _divides)
_register("neg negative", transfers.NEGATION)
_register("abs absolute", transfers.ABSOLUTE)
_register("square", transfers.SQUARE)
_register("pow __pow__", transfers.POWER)
_register("sqrt", Transfer(None, on_floats(float_spans.root)))
_register("exp", transfers.rising(math.exp, -math.inf))
_register("log", transfers.rising(math.log, 0))
_register("log2", transfers.rising(math.log2, 0))
_register("log10", transfers.rising(math.log10, 0))
_register("log1p", transfers.rising(math.log1p, -1))
_register("floor", transfers.FLOOR)
_register("ceil", transfers.CEILING)
_register("round", transfers.NEAREST)
_register("trunc fix", transfers.TRUNCATED)
_register("relu", transfers.RELU)
_register("clamp clip clamp_min", transfers.CLAMPED)
_register("clamp_max", transfers.CAPPED)
_arithmetic("maximum", transfers.MAXIMUM)
_arithmetic("minimum", transfers.MINIMUM)
_register("bitwise_and __and__ __rand__ logical_and", transfers.logical(smaller))
_register("bitwise_or __or__ __ror__ logical_or", transfers.logical(larger))
_register("bitwise_not __invert__", transfers.INVERTED)
_register("bitwise_left_shift __lshift__", transfers.shift(transfers.PRODUCT))
_register("bitwise_right_shift __rshift__", transfers.shift(transfers.FLOORED))
_threshold("eq __eq__", transfers.comparison(0), on_numbers=operator.eq)
_register("ne not_equal __ne__", transfers.comparison(-1, 1), on_numbers=operator.ne)
_threshold("lt less __lt__", transfers.comparison(-1), on_numbers=operator.lt)
_threshold("le less_equal __le__", transfers.comparison(-1, 0), on_numbers=operator.le)
_threshold("gt greater __gt__", transfers.comparison(1), on_numbers=operator.gt)
_threshold("ge greater_equal __ge__", transfers.comparison(0, 1), on_numbers=operator.ge)

maximum = _elementwise(torch.maximum, transfers.MAXIMUM)
minimum = _elementwise(torch.minimum, transfers.MINIMUM)
_select = _elementwise(torch.where, transfers.SELECTED)


@rule("torch.where", role=Role.ARITHMETIC, counts=True)
def where(condition: Tensor, input: Any = None, other: Any = None) -> Any:
    if input is None:
        return positions_in(condition)
    return _select(condition, input, other)


@rule("Tensor.where", role=Role.ARITHMETIC)
def where_method(input: Tensor, condition: Tensor, other: Any) -> Tensor:
    return where(condition, input, other)


@rule("masked_fill")
def masked_fill(input: Tensor, mask: Tensor, value: Any) -> Tensor:
    dtype = result_dtype(torch.masked_fill, input, mask, value)
    require_storable(dtype, value)
    dims = broadcast(shape(input), shape(mask))
    values = formulas.computed(transfers.SELECTED, dims, dtype, mask, value, input)
    return formulas.holding(new_tensor(dims, dtype), values)


@rule("masked_fill_")
def masked_fill_(input: Tensor, mask: Tensor, value: Any) -> Tensor:
    require_storable(result_dtype(torch.masked_fill, input, mask, value), value)
    require_stretches(shape(mask), shape(input))
    values = formulas.computed(transfers.SELECTED, shape(input), input.dtype, mask, value, input)
    return formulas.holding(input, values)


@rule("logsigmoid")
def logsigmoid(input: Tensor) -> Tensor:
    return new_tensor(shape(input), result_dtype(torch.nn.functional.logsigmoid, input))


@rule("softmax", "log_softmax", "F.softmin", "torch.special.softmax", "torch.special.log_softmax")
def softmax(input: Tensor, dim: Dim | None = None, *rest: Any, **options: Any) -> Tensor:
    rank = len(shape(input))
    axis = int(rank not in (0, 1, 3)) if dim is None else axis_index(dim, rank)
    dtype = rest[-1] if rest and isinstance(rest[-1], torch.dtype) else options.get("dtype")
    result = new_tensor(shape(input), result_dtype(torch.softmax, input, 0, dtype=dtype))
    return follows(result, input, {axis: BLEND})


def _noisy(input: Tensor, inplace: bool) -> Tensor:
    if is_integral(input.dtype):
        raise NoRule
    if inplace:
        require_writable(input)
        return spans.overwrite(input, None)
    return pointwise_result(shape(input), input.dtype, None, input)


@rule("F.dropout", "F.alpha_dropout", "torch.dropout", "torch.alpha_dropout")
def dropout(
    input: Tensor, p: Any = 0.5, training: bool = True, inplace: bool = False, train: bool = True
) -> Tensor:
    require(0 <= p <= 1, "the dropout probability must be between 0 and 1")
    if not (training and train and p):
        return input
    draws()
    return _noisy(input, inplace)


@rule("torch.dropout_", "torch.alpha_dropout_")
def dropout_(input: Tensor, p: Any, train: bool) -> Tensor:
    return dropout(input, p, train, inplace=True)


@rule("torch.feature_dropout_", "torch.feature_alpha_dropout_")
def channel_dropout_(input: Tensor, p: Any, train: bool) -> Tensor:
    return channel_dropout(input, p, train, inplace=True)


@rule("F.dropout2d", "feature_dropout", "feature_alpha_dropout")
def channel_dropout(
    input: Tensor, p: Any = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    dims = shape(input)
    if training and 0 < p < 1 and len(dims) < 2:
        require_axes(is_empty(dims), "dropping channels needs rank 2 or more, got {}", len(dims))
    result = dropout(input, p, training, inplace)
    if result is input:
        return input
    noise = new_tensor((*dims[:2], *[1] * (len(dims) - 2)), input.dtype)
    return new_tensor(dims, input.dtype, pointwise_layout(dims, input, noise))


@rule("F.rrelu", "torch.rrelu")
def rrelu(
    input: Tensor,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = False,
    inplace: bool = False,
) -> Tensor:
    require(lower <= upper, "the lower slope must not exceed the upper one")
    if training:
        draws()
    result = _noisy(input, inplace)
    return result if inplace else new_tensor(shape(input), input.dtype)


@rule("bernoulli", "poisson")
def sample_each(input: Tensor, p: float | None = None, *, generator: Any = None) -> Tensor:
    if isinstance(p, Tensor) or (p is None and is_integral(input.dtype)):
        raise NoRule
    draws()
    return new_tensor(shape(input), input.dtype)


@rule("torch.bucketize", elementwise=False)
def bucketize(
    input: Tensor, boundaries: Tensor, *, out_int32: bool = False, right: bool = False
) -> Tensor:
    edges = shape(boundaries)
    require_axes(len(edges) == 1, "the boundaries need rank 1, got {}", len(edges))
    dtype = torch.int32 if out_int32 else torch.int64
    result = new_tensor(shape(input), dtype, None, Span(0, edges[0], attained=False))
    return follows(result, input, exact=False)


@rule("frexp")
def frexp(input: Tensor) -> Any:
    dims, memory = shape(input), preserved_layout(input)
    mantissa = new_tensor(dims, result_dtype(torch.frexp, input), memory)
    return torch.return_types.frexp((mantissa, new_tensor(dims, torch.int32, memory)))


@rule("ldexp")
def ldexp(input: Tensor, other: Tensor) -> Tensor:
    dims = broadcast(shape(input), shape(other))
    memory = None if layout(input) is layout(other) is None else UNKNOWN_LAYOUT
    return new_tensor(dims, result_dtype(torch.ldexp, input, other), memory)


@rule("torch.searchsorted", elementwise=False)
def searchsorted(
    sorted_sequence: Tensor,
    input: Any,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    rows, dims = shape(sorted_sequence), shape(input) if isinstance(input, Tensor) else ()
    require(len(rows) >= 1, "the sorted sequence needs an axis")
    if sorter is not None:
        require_same(shape(sorter), rows, "the sequence and its sorter")
    if len(rows) > 1:
        require(len(dims) >= 1, "a single value needs a single sorted sequence")
        require_same(rows[:-1], dims[:-1], "the leading axes")
    dtype = torch.int32 if out_int32 else torch.int64
    return new_tensor(dims, dtype, None, Span(0, rows[-1], attained=False))


@rule("torch.isin", elementwise=False)
def isin(elements: Any, test_elements: Any, **options: bool) -> Tensor:
    dtype = result_dtype(torch.isin, elements, test_elements)
    if not isinstance(elements, Tensor):
        return new_tensor((), dtype)
    return follows(new_tensor(shape(elements), dtype), elements, exact=False)
