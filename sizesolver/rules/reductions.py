"""Sums, moments and norms over axes, and running sums along one."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from sizesolver.algebra.expr import Dim, product
from sizesolver.algebra.logic import negate
from sizesolver.ir.context import NoRule, holds, larger, pin, require, smaller
from sizesolver.ir.ops import Growth
from sizesolver.ir.tensor import (
    UNKNOWN_LAYOUT,
    ShapeTensor,
    Span,
    Values,
    layout,
    new_tensor,
    shape,
    span,
)
from sizesolver.rules import cells, spans
from sizesolver.rules.api import axis_index, require_axes, rule
from sizesolver.rules.arguments import as_dims, distinct_axes, is_empty
from sizesolver.rules.broadcasting import broadcast, require_stretches
from sizesolver.rules.dtypes import result_dtype
from sizesolver.rules.links import CAUSAL, follows, without


def reduced_axes(input: Tensor, dim: Any) -> Sequence[int]:
    """The axes to reduce; none named means all."""
    rank = len(shape(input))
    named = [] if dim is None else distinct_axes(dim, rank)
    return named if named and rank else range(rank)


def reduced(
    input: Tensor,
    axes: Sequence[int],
    keepdim: bool,
    dtype: torch.dtype,
    values: Values | None = None,
) -> Tensor:
    """`values` are those of the result with all of its axes kept."""
    dims = shape(input)
    sizes = [1 if a in axes else size for a, size in enumerate(dims) if keepdim or a not in axes]
    in_place = [None if axis in axes else axis for axis in range(len(dims))]
    to = in_place if keepdim else without(len(dims), axes)
    if values is not None and not keepdim:
        values = cells.arranged(values, [axis for axis in in_place if axis is not None])
    return follows(new_tensor(sizes, dtype, None, spans.as_dtype(values, dtype)), input, to=to)


def require_elements(input: Tensor, axes: Sequence[int]) -> None:
    for axis in axes:
        require(shape(input)[axis] >= 1, "there is nothing to pick from an empty axis", axis=axis)


def reduced_count(input: Tensor, axes: Sequence[int]) -> Dim:
    return product(shape(input)[axis] for axis in axes)


@rule("sum", "nansum", growth=Growth.SUM)
def total(input: Tensor, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    axes, dtype = reduced_axes(input, dim), result_dtype(torch.sum, input, dtype=dtype)

    def within(values: Values, dims: Sequence[Dim]) -> Span | None:
        if not isinstance(values, Span):
            return None
        count = product(dims[axis] for axis in axes)
        return spans.some_of(Span(count * values.low, count * values.high))

    is_followed = dtype is not torch.bool and spans.values_of(input)
    values = cells.reduced(input, axes, within, _added) if is_followed else None
    return reduced(input, axes, keepdim, dtype, values)


def _added(one: ShapeTensor, other: ShapeTensor) -> Span | None:
    return spans.plus(one.dims, one, other)


def _multiplied(one: ShapeTensor, other: ShapeTensor) -> Span | None:
    return spans.times(one.dims, one, other)


def extremes(input: Tensor, axes: Sequence[int], end: str) -> Values | None:
    """The values of the lowest or the highest element of each row, as `end` says."""

    def within(values: Values, dims: Sequence[Dim]) -> Values | None:
        if isinstance(values, Span) and values.steps is not None:
            steps = [step if axis in axes else 0 for axis, step in enumerate(values.steps)]
            first = values.low - spans.ramp(0, values.steps, dims).low
            first = getattr(spans.ramp(first, steps, dims), end)
            return spans.ramp(first, [*map(operator.sub, values.steps, steps)], dims)
        if values.attained and all(n == 1 or axis in axes for axis, n in enumerate(dims)):
            found = getattr(values, end)
            return spans.shuffled(values._replace(low=found, high=found))
        return spans.some_of(values)

    pick = larger if end == "high" else smaller
    found = cells.reduced(input, axes, within, partial(spans.extreme, pick))
    return found or spans.some_of(cells.known(input))


@rule("mean", growth=Growth.GIVEN)
def mean(input: Tensor, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    axes = reduced_axes(input, dim)
    return reduced(input, axes, keepdim, result_dtype(torch.mean, input, dtype=dtype))


@rule("nanmean", growth=Growth.GIVEN)
def nanmean(input: Tensor, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    axes = reduced_axes(input, dim)
    return reduced(input, axes, keepdim, result_dtype(torch.nanmean, input, dtype=dtype))


@rule("prod")
def prod(input: Tensor, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    axes, dtype = reduced_axes(input, dim), result_dtype(torch.prod, input, dtype=dtype)
    is_followed = dtype is not torch.bool and cells.elements(span(input), shape(input))
    values = cells.reduced(input, axes, lambda *_: None, _multiplied) if is_followed else None
    return reduced(input, axes, keepdim, dtype, values)


@rule("logsumexp", "torch.special.logsumexp")
def logsumexp(input: Tensor, dim: Any, keepdim: bool = False) -> Tensor:
    if dim in ((), []):
        raise NoRule
    axes = reduced_axes(input, dim)
    return reduced(input, axes, keepdim, result_dtype(torch.logsumexp, input, 0))


@rule("count_nonzero")
def count_nonzero(input: Tensor, dim: Any = None) -> Tensor:
    values = spans.compared(input, 0, -1, 1)
    counts = total(new_tensor(shape(input), torch.bool, None, values), dim, keepdim=True)
    return reduced(input, reduced_axes(input, dim), False, counts.dtype, span(counts))


def _quantifier(neutral: int) -> Callable[..., Tensor]:
    def apply(input: Tensor, dim: Any = None, keepdim: bool = False) -> Tensor:
        axes = () if dim in ((), []) else reduced_axes(input, dim)
        dtype = torch.uint8 if input.dtype is torch.uint8 else torch.bool
        values = spans.as_dtype(span(input), dtype)
        if values is not None and not (values.low == values.high == neutral):
            whole = all(size == 1 or axis in axes for axis, size in enumerate(shape(input)))
            known = values.low == values.high or (whole and values.attained)
            filled = known and holds(negate(is_empty(shape(input))))
            values = spans.values_of(values.low if neutral else values.high) if filled else None
        return reduced(input, axes, keepdim, dtype, spans.shuffled(values))

    return apply


rule("all", "_is_all_true", growth=Growth.GIVEN)(_quantifier(1))
rule("any", "_is_any_true", growth=Growth.GIVEN)(_quantifier(0))


@rule("var", "std", growth=Growth.GIVEN)
def spread(
    input: Tensor,
    dim: Any = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: Any = None,
) -> Tensor:
    dim = None if isinstance(dim, bool) else dim  # var(x, True) sets `unbiased`
    dtype = result_dtype(torch.var, input, correction=0)
    return reduced(input, reduced_axes(input, dim), keepdim, dtype)


@rule("var_mean", "std_mean", growth=Growth.GIVEN)
def spread_and_mean(input: Tensor, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
    first = spread(input, *args, **kwargs)
    return first, new_tensor(shape(first), input.dtype)


@rule("torch.linalg.vector_norm", growth=Growth.SUM)
def vector_norm(
    x: Tensor, ord: Any = 2, dim: Any = None, keepdim: bool = False, *, dtype: Any = None
) -> Tensor:
    axes = reduced_axes(x, dim)
    dtype = result_dtype(torch.linalg.vector_norm, x, dtype=dtype)
    if ord < 0 or ord == math.inf:
        require_elements(x, axes)
    return reduced(x, axes, keepdim, dtype)


@rule("norm", growth=Growth.SUM)
def norm(
    input: Tensor, p: Any = "fro", dim: Any = None, keepdim: bool = False, dtype: Any = None
) -> Tensor:
    if p == "nuc":
        raise NoRule
    return vector_norm(input, 2 if p in ("fro", None) else p, dim, keepdim, dtype=dtype)


@rule("torch.linalg.matrix_norm")
def matrix_norm(
    input: Tensor,
    ord: Any = "fro",
    dim: Any = (-2, -1),
    keepdim: bool = False,
    *,
    dtype: Any = None,
) -> Tensor:
    require_axes(len(distinct_axes(dim, len(shape(input)))) == 2, "a matrix norm needs two axes")
    if ord not in ("fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf) or (
        ord != "fro" and not holds(negate(is_empty(shape(input))))
    ):
        raise NoRule
    return vector_norm(input, 2, dim, keepdim, dtype=dtype)


@rule("torch.linalg.norm", growth=Growth.SUM)
def linalg_norm(
    input: Tensor, ord: Any = None, dim: Any = None, keepdim: bool = False, *, dtype: Any = None
) -> Tensor:
    count = len(shape(input) if dim is None else distinct_axes(dim, len(shape(input))))
    if dim is not None or ord is not None:
        require(count in (1, 2), "a norm runs over one axis or two, got {}", count)
    if ord is not None and (count == 2 or isinstance(ord, str)):
        return matrix_norm(input, ord, (0, 1) if dim is None else dim, keepdim, dtype=dtype)
    return vector_norm(input, 2 if ord is None else ord, dim, keepdim, dtype=dtype)


@rule("cumsum")
def cumsum(input: Tensor, dim: Dim, *, dtype: Any = None) -> Tensor:
    dims = shape(input)
    axis, dtype = axis_index(dim, len(dims)), result_dtype(torch.cumsum, input, 0, dtype=dtype)
    values = spans.values_of(input) if dims and dtype is not torch.bool else None
    sums = values and _running_sums(cells.contents(input), dims, axis)
    return _running(input, axis, dtype, spans.as_dtype(sums, dtype))


def _running_sums(values: Any, dims: Sequence[Dim], axis: int) -> Values | None:
    """Cell by cell, each starting from the total of those before it."""
    is_constant = values.low == values.high and isinstance(values.low, int)
    cuts = cells.cuts_of(values, len(dims))
    if not is_constant and cells.elements(values, dims):
        cuts = cells.single_steps(dims)
    totals: dict[Any, Span] = {}
    parts: list[Values | None] = []
    for cell in cells.each_cell(cuts):
        part: Any = cells.sliced(values, dims, cell)
        sizes, row = cells.sizes_in(dims, cell), tuple(cell[a] for a in cell if a != axis)
        before = totals.get(row, Span(0, 0))
        low, high = before.low + part.low * sizes[axis], before.high + part.high * sizes[axis]
        totals[row] = Span(low, high)
        if low == high and sizes[axis] == 1:
            parts.append(Span(low, high))
        elif low == high and isinstance(part.low, int):
            steps = [part.low if other == axis else 0 for other in range(len(dims))]
            parts.append(spans.ramp(before.low + part.low, steps, sizes))
        else:
            parts.append(Span(before.low + part.low, high, False) if holds(part.low >= 0) else None)
    return cells.assembled(cuts, parts)


def _running(input: Tensor, dim: Dim, dtype: torch.dtype, values: Values | None = None) -> Tensor:
    moves = {axis_index(dim, len(shape(input))): CAUSAL}
    return follows(new_tensor(shape(input), dtype, None, values), input, moves)


@rule("cumprod")
def cumprod(input: Tensor, dim: Dim, *, dtype: Any = None) -> Tensor:
    return _running(input, dim, result_dtype(torch.cumprod, input, 0, dtype=dtype))


@rule("cumsum_")
def cumsum_(input: Tensor, dim: Dim) -> Tensor:
    return follows(spans.overwrite(input, span(cumsum(input, dim))), input, {pin(dim): CAUSAL})


@rule("cumprod_")
def cumprod_(input: Tensor, dim: Dim) -> Tensor:
    moves = {axis_index(dim, len(shape(input))): CAUSAL}
    return follows(spans.overwrite(input, None), input, moves)


@rule("logcumsumexp")
def logcumsumexp(input: Tensor, dim: Dim) -> Tensor:
    return _running(input, dim, result_dtype(torch.logcumsumexp, input, 0))


@rule("dist")
def dist(input: Tensor, other: Tensor, p: Any = 2) -> Tensor:
    dims = broadcast(shape(input), shape(other))
    result = vector_norm(new_tensor(dims, result_dtype(torch.sub, input, other)), p)
    for operand in (input, other):
        follows(result, operand, to=[None] * len(shape(operand)))
    return result


@rule("Tensor.sum_to_size")
def sum_to_size(input: Tensor, *size: Any) -> Tensor:
    if not input.dtype.is_floating_point:
        raise NoRule
    dims = as_dims(*size)
    require_stretches(dims, shape(input))
    memory = None if layout(input) is None else UNKNOWN_LAYOUT
    return new_tensor(dims, input.dtype, memory)


@rule("histc")
def histc(input: Tensor, bins: Dim = 100, min: Any = 0, max: Any = 0) -> Tensor:
    require(bins >= 1, "there must be at least one bin, got {}", bins)
    return new_tensor((bins,), result_dtype(torch.histc, input, 1, min, max))
