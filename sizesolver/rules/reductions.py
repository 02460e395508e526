"""Sums, moments and norms over axes, and running sums along one."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from sizesolver.rules import spans
from sizesolver.rules.api import (
    UNKNOWN_LAYOUT,
    Dim,
    NoRule,
    Values,
    annotate,
    axis_index,
    holds,
    layout,
    negate,
    new_tensor,
    product,
    require,
    rule,
    shape,
    span,
)
from sizesolver.rules.arguments import as_dims, distinct_axes, is_empty
from sizesolver.rules.broadcasting import broadcast, require_stretches
from sizesolver.rules.dtypes import result_dtype


def reduced_axes(input: Tensor, dim: Any) -> Sequence[int]:
    """The axes to reduce; none named means all."""
    rank = len(shape(input))
    named = [] if dim is None else distinct_axes(dim, rank)
    return named if named and rank else range(rank)


def reduced_sizes(input: Tensor, axes: Sequence[int], keepdim: bool) -> list[Dim]:
    dims = shape(input)
    kept = [None if a in axes else a for a in range(len(dims)) if keepdim or a not in axes]
    annotate(axes=tuple(kept))
    return [1 if axis is None else dims[axis] for axis in kept]


def require_elements(input: Tensor, axes: Sequence[int]) -> None:
    for axis in axes:
        require(shape(input)[axis] >= 1, "there is nothing to pick from an empty axis", axis=axis)


def reduced_count(input: Tensor, axes: Sequence[int]) -> Dim:
    return product(shape(input)[axis] for axis in axes)


@rule("sum", "nansum")
def total(input: Tensor, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    axes, dtype = reduced_axes(input, dim), result_dtype(torch.sum, input, dtype=dtype)
    values = spans.values_of(input) if dtype in spans.TRACKED - {torch.bool} else None
    if values is not None:
        count = reduced_count(input, axes)
        values = spans.some_of(Values(count * values.low, count * values.high))
    return new_tensor(reduced_sizes(input, axes, keepdim), dtype, None, values)


def _accumulating(op: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def apply(
        input: Tensor, dim: Any = None, keepdim: bool = False, *, dtype: Any = None
    ) -> Tensor:
        dims = reduced_sizes(input, reduced_axes(input, dim), keepdim)
        return new_tensor(dims, result_dtype(op, input, dtype=dtype))

    return apply


rule("mean")(_accumulating(torch.mean))
rule("nanmean")(_accumulating(torch.nanmean))
rule("prod")(_accumulating(torch.prod))


@rule("logsumexp", "torch.special.logsumexp")
def logsumexp(input: Tensor, dim: Any, keepdim: bool = False) -> Tensor:
    if dim in ((), []):
        raise NoRule
    dims = reduced_sizes(input, reduced_axes(input, dim), keepdim)
    return new_tensor(dims, result_dtype(torch.logsumexp, input, 0))


@rule("count_nonzero")
def count_nonzero(input: Tensor, dim: Any = None) -> Tensor:
    values = spans.compared(input, 0, -1, 1)
    return total(new_tensor(shape(input), torch.bool, None, values), dim)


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
        return new_tensor(reduced_sizes(input, axes, keepdim), dtype, None, spans.shuffled(values))

    return apply


rule("all", "_is_all_true")(_quantifier(1))
rule("any", "_is_any_true")(_quantifier(0))


@rule("var", "std")
def spread(
    input: Tensor,
    dim: Any = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: Any = None,
) -> Tensor:
    axes = reduced_axes(
        input, None if isinstance(dim, bool) else dim
    )  # var(x, True) sets `unbiased`
    return new_tensor(
        reduced_sizes(input, axes, keepdim), result_dtype(torch.var, input, correction=0)
    )


@rule("var_mean", "std_mean")
def spread_and_mean(input: Tensor, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
    first = spread(input, *args, **kwargs)
    return first, new_tensor(shape(first), input.dtype)


@rule("torch.linalg.vector_norm")
def vector_norm(
    x: Tensor, ord: Any = 2, dim: Any = None, keepdim: bool = False, *, dtype: Any = None
) -> Tensor:
    axes = reduced_axes(x, dim)
    dtype = result_dtype(torch.linalg.vector_norm, x, dtype=dtype)
    if ord < 0 or ord == math.inf:
        require_elements(x, axes)
    return new_tensor(reduced_sizes(x, axes, keepdim), dtype)


@rule("norm")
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
    require(len(distinct_axes(dim, len(shape(input)))) == 2, "a matrix norm needs two axes")
    if ord not in ("fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf) or (
        ord != "fro" and not holds(negate(is_empty(shape(input))))
    ):
        raise NoRule
    return vector_norm(input, 2, dim, keepdim, dtype=dtype)


@rule("torch.linalg.norm")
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
    values = spans.values_of(input) if dims and dtype in spans.TRACKED else None
    if values is not None and isinstance(values.low, int) and values.low == values.high:
        steps = [values.low if other == axis else 0 for other in range(len(dims))]
        values = spans.ramp(values.low, steps, dims)
    elif values is not None and holds(values.low >= 0):
        values = Values(values.low, values.high * dims[axis], attained=False)
    else:
        values = None
    return new_tensor(dims, dtype, None, spans.as_dtype(values, dtype))


@rule("cumprod")
def cumprod(input: Tensor, dim: Dim, *, dtype: Any = None) -> Tensor:
    axis_index(dim, len(shape(input)))
    return new_tensor(shape(input), result_dtype(torch.cumprod, input, 0, dtype=dtype))


@rule("cumsum_")
def cumsum_(input: Tensor, dim: Dim) -> Tensor:
    return spans.overwrite(input, span(cumsum(input, dim)))


@rule("cumprod_")
def cumprod_(input: Tensor, dim: Dim) -> Tensor:
    axis_index(dim, len(shape(input)))
    return spans.overwrite(input, None)


@rule("logcumsumexp")
def logcumsumexp(input: Tensor, dim: Dim) -> Tensor:
    axis_index(dim, len(shape(input)))
    return new_tensor(shape(input), result_dtype(torch.logcumsumexp, input, 0))


@rule("dist")
def dist(input: Tensor, other: Tensor, p: Any = 2) -> Tensor:
    dims = broadcast(shape(input), shape(other))
    return vector_norm(new_tensor(dims, result_dtype(torch.sub, input, other)), p)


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
