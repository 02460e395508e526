"""Ops that sum up, pick from or run along axes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from sizesolver.rules import spans
from sizesolver.rules.api import (
    RULES,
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
from sizesolver.rules.arguments import as_dim, as_dims, distinct_axes, is_empty, with_size
from sizesolver.rules.broadcasting import broadcast, require_stretches
from sizesolver.rules.dtypes import result_dtype
from sizesolver.rules.strides import preserved_layout


def _axes(input: Tensor, dim: Any) -> Sequence[int]:
    """The axes to reduce; none named means all."""
    rank = len(shape(input))
    named = [] if dim is None else distinct_axes(dim, rank)
    return named if named and rank else range(rank)


def _reduced(input: Tensor, axes: Sequence[int], keepdim: bool) -> list[Dim]:
    dims = shape(input)
    kept = [None if a in axes else a for a in range(len(dims)) if keepdim or a not in axes]
    annotate(axes=tuple(kept))
    return [1 if axis is None else dims[axis] for axis in kept]


def _require_elements(input: Tensor, axes: Sequence[int]) -> None:
    for axis in axes:
        require(shape(input)[axis] >= 1, "there is nothing to pick from an empty axis", axis=axis)


def _count(input: Tensor, axes: Sequence[int]) -> Dim:
    return product(shape(input)[axis] for axis in axes)


@rule("sum", "nansum")
def total(input: Tensor, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    axes, dtype = _axes(input, dim), result_dtype(torch.sum, input, dtype=dtype)
    values = spans.values_of(input) if dtype in (torch.int64, torch.int32) else None
    if values is not None:
        count = _count(input, axes)
        values = spans.some_of(Values(count * values.low, count * values.high))
    return new_tensor(_reduced(input, axes, keepdim), dtype, None, values)


def _accumulating(op: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def apply(
        input: Tensor, dim: Any = None, keepdim: bool = False, *, dtype: Any = None
    ) -> Tensor:
        dims = _reduced(input, _axes(input, dim), keepdim)
        return new_tensor(dims, result_dtype(op, input, dtype=dtype))

    return apply


rule("mean")(_accumulating(torch.mean))
rule("nanmean")(_accumulating(torch.nanmean))
rule("prod")(_accumulating(torch.prod))


@rule("logsumexp", "torch.special.logsumexp")
def logsumexp(input: Tensor, dim: Any, keepdim: bool = False) -> Tensor:
    if dim in ((), []):
        raise NoRule
    dims = _reduced(input, _axes(input, dim), keepdim)
    return new_tensor(dims, result_dtype(torch.logsumexp, input, 0))


@rule("count_nonzero")
def count_nonzero(input: Tensor, dim: Any = None) -> Tensor:
    return new_tensor(_reduced(input, _axes(input, dim), False), torch.int64)


def _quantifier(neutral: int) -> Callable[..., Tensor]:
    def apply(input: Tensor, dim: Any = None, keepdim: bool = False) -> Tensor:
        axes = () if dim in ((), []) else _axes(input, dim)
        dtype = torch.uint8 if input.dtype is torch.uint8 else torch.bool
        values = spans.as_dtype(span(input), dtype)
        if values is not None and not (
            values.low == values.high
            and (values.low == neutral or holds(negate(is_empty(shape(input)))))
        ):
            values = None
        return new_tensor(_reduced(input, axes, keepdim), dtype, None, spans.shuffled(values))

    return apply


rule("all")(_quantifier(1))
rule("any")(_quantifier(0))


@rule("var", "std")
def spread(
    input: Tensor,
    dim: Any = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: Any = None,
) -> Tensor:
    axes = _axes(input, None if isinstance(dim, bool) else dim)  # var(x, True) sets `unbiased`
    return new_tensor(_reduced(input, axes, keepdim), result_dtype(torch.var, input, correction=0))


@rule("var_mean", "std_mean")
def spread_and_mean(input: Tensor, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
    first = spread(input, *args, **kwargs)
    return first, new_tensor(shape(first), input.dtype)


def _picked(input: Tensor, dim: Any, keepdim: bool, end: str | None = None) -> Tensor:
    """One element from each row; `end` says if it is the lowest or the highest."""
    axes = _axes(input, dim)
    _require_elements(input, axes)
    if input.dtype.is_complex:
        raise NoRule
    values = span(input) if input.dtype in spans.TRACKED else None
    whole = all(size == 1 or axis in axes for axis, size in enumerate(shape(input)))
    if values is not None and values.attained and whole and end is not None:
        values = spans.values_of(getattr(values, end))
    return new_tensor(_reduced(input, axes, keepdim), input.dtype, None, spans.some_of(values))


def _positions(dims: Sequence[Dim], count: Dim) -> Tensor:
    return new_tensor(dims, torch.int64, None, spans.some_of(Values(0, count - 1)))


def _with_positions(name: str, input: Tensor, dim: Dim, keepdim: bool, end: str | None) -> Any:
    picked = _picked(input, as_dim(dim), keepdim, end)
    positions = _positions(shape(picked), _count(input, _axes(input, dim)))
    return getattr(torch.return_types, name)((picked, positions))


def _extreme(name: str, end: str, elementwise: Callable[..., Tensor]) -> Callable[..., Any]:
    def apply(input: Tensor, dim: Any = None, keepdim: bool = False, other: Any = None) -> Any:
        if isinstance(dim, Tensor) or other is not None:
            return RULES[elementwise](input, dim if other is None else other)
        if dim is None:
            return _picked(input, None, False, end)
        return _with_positions(name, input, dim, keepdim, end)

    return apply


rule("max")(_extreme("max", "high", torch.maximum))
rule("min")(_extreme("min", "low", torch.minimum))


@rule("amax")
def amax(input: Tensor, dim: Any = None, keepdim: bool = False) -> Tensor:
    return _picked(input, dim, keepdim, "high")


@rule("amin")
def amin(input: Tensor, dim: Any = None, keepdim: bool = False) -> Tensor:
    return _picked(input, dim, keepdim, "low")


@rule("aminmax")
def aminmax(input: Tensor, *, dim: Any = None, keepdim: bool = False) -> Any:
    return torch.return_types.aminmax((amin(input, dim, keepdim), amax(input, dim, keepdim)))


@rule("argmax", "argmin")
def argmax(input: Tensor, dim: Any = None, keepdim: bool = False) -> Tensor:
    result_dtype(torch.argmax, input)
    return _positions(shape(_picked(input, dim, keepdim)), _count(input, _axes(input, dim)))


def _middle(name: str) -> Callable[..., Any]:
    def apply(input: Tensor, dim: Any = None, keepdim: bool = False) -> Any:
        dtype = result_dtype(torch.median, input)
        if dim is None:
            return new_tensor((), dtype)
        return _with_positions(name, input, dim, keepdim, None)

    return apply


rule("median")(_middle("median"))
rule("nanmedian")(_middle("nanmedian"))


@rule("mode")
def mode(input: Tensor, dim: Dim = -1, keepdim: bool = False) -> Any:
    return _with_positions("mode", input, dim, keepdim, None)


@rule("kthvalue")
def kthvalue(input: Tensor, k: Dim, dim: Dim = -1, keepdim: bool = False) -> Any:
    result_dtype(torch.kthvalue, input, 1)
    _require_enough(input, k, 1, dim)
    return _with_positions("kthvalue", input, dim, keepdim, None)


def _require_enough(input: Tensor, k: Dim, least: int, dim: Dim) -> int:
    dims = shape(input) or (1,)
    axis = axis_index(dim, len(dims))
    require(k >= least, "k must be {} or more, got {}", least, k)
    require(k <= dims[axis], "k is {}, but the axis has only {}", k, dims[axis], axis=axis)
    return axis


@rule("topk")
def topk(input: Tensor, k: Any, dim: Dim = -1, largest: bool = True, sorted: bool = True) -> Any:
    dims, k = shape(input), as_dim(k)
    axis = _require_enough(input, k, 0, dim)
    dtype = result_dtype(torch.topk, input, 1)
    kept = with_size(dims, axis, k) if dims else ()
    picked = new_tensor(kept, dtype, None, spans.some_of(span(input)))
    return torch.return_types.topk((picked, _positions(kept, dims[axis] if dims else 1)))


@rule("sort")
def sort(input: Tensor, dim: Dim = -1, descending: bool = False, *, stable: Any = None) -> Any:
    dims, memory = shape(input), preserved_layout(input)
    size = (dims or (1,))[axis_index(dim, len(dims))]
    ordered = new_tensor(dims, result_dtype(torch.sort, input), memory, spans.shuffled(span(input)))
    return torch.return_types.sort(
        (ordered, new_tensor(dims, torch.int64, memory, Values(0, size - 1)))
    )


@rule("argsort")
def argsort(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    return sort(input, *args, **kwargs)[1]


@rule("msort")
def msort(input: Tensor) -> Tensor:
    return sort(input, 0)[0]


@rule("quantile", "nanquantile")
def quantile(
    input: Tensor, q: Any, dim: Any = None, keepdim: bool = False, *, interpolation: str = "linear"
) -> Tensor:
    levels = shape(q) if isinstance(q, Tensor) else ()
    require(len(levels) <= 1, "q must be a number or a vector, got rank {}", len(levels))
    dtype = result_dtype(torch.quantile, input, q, interpolation=interpolation)
    axes = _axes(input, dim)
    require(negate(is_empty(shape(input))), "an empty tensor has no quantiles")
    count = _count(input, axes)
    require(
        count <= 2**24, "quantile takes at most {} elements, got {}", 2**24, count, certain=False
    )
    dims = (*levels, *_reduced(input, axes, keepdim))
    return new_tensor(dims, dtype, UNKNOWN_LAYOUT if levels else None)


@rule("torch.linalg.vector_norm")
def vector_norm(
    x: Tensor, ord: Any = 2, dim: Any = None, keepdim: bool = False, *, dtype: Any = None
) -> Tensor:
    axes = _axes(x, dim)
    dtype = result_dtype(torch.linalg.vector_norm, x, dtype=dtype)
    if ord < 0 or ord == math.inf:
        _require_elements(x, axes)
    return new_tensor(_reduced(x, axes, keepdim), dtype)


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
    return new_tensor(dims, dtype, None, values)


@rule("cumprod")
def cumprod(input: Tensor, dim: Dim, *, dtype: Any = None) -> Tensor:
    axis_index(dim, len(shape(input)))
    return new_tensor(shape(input), result_dtype(torch.cumprod, input, 0, dtype=dtype))


@rule("cumsum_", "cumprod_")
def accumulate_in_place(input: Tensor, dim: Dim) -> Tensor:
    axis_index(dim, len(shape(input)))
    return spans.overwrite(input, None)


@rule("logcumsumexp")
def logcumsumexp(input: Tensor, dim: Dim) -> Tensor:
    axis_index(dim, len(shape(input)))
    return new_tensor(shape(input), result_dtype(torch.logcumsumexp, input, 0))


def _running_extreme(name: str) -> Callable[..., Any]:
    def apply(input: Tensor, dim: Dim) -> Any:
        dims = shape(input)
        size = (dims or (1,))[axis_index(dim, len(dims))]
        dtype = result_dtype(torch.cummax, input, 0)
        picked = new_tensor(dims, dtype, None, spans.some_of(span(input)))
        return getattr(torch.return_types, name)((picked, _positions(dims, size)))

    return apply


rule("cummax")(_running_extreme("cummax"))
rule("cummin")(_running_extreme("cummin"))


@rule("dist")
def dist(input: Tensor, other: Tensor, p: Any = 2) -> Tensor:
    dims = broadcast(shape(input), shape(other))
    return vector_norm(new_tensor(dims, result_dtype(torch.sub, input, other)), p)


@rule("Tensor.sum_to_size")
def sum_to_size(input: Tensor, *size: Any) -> Tensor:
    dims = as_dims(*size)
    require_stretches(dims, shape(input))
    memory = None if layout(input) is None else UNKNOWN_LAYOUT
    return new_tensor(dims, result_dtype(torch.sum, input), memory)


@rule("histc")
def histc(input: Tensor, bins: Dim = 100, min: Any = 0, max: Any = 0) -> Tensor:
    require(bins >= 1, "there must be at least one bin, got {}", bins)
    return new_tensor((bins,), result_dtype(torch.histc, input, 1, min, max))


@rule("multinomial")
def multinomial(
    input: Tensor, num_samples: Dim, replacement: bool = False, *, generator: Any = None
) -> Tensor:
    dims = shape(input)
    require(len(dims) in (1, 2), "the probabilities need rank 1 or 2, got {}", len(dims))
    if not input.dtype.is_floating_point or not holds(negate(is_empty(dims))):
        raise NoRule
    require(num_samples >= 1, "at least one sample must be drawn, got {}", num_samples)
    if not replacement:
        _require_enough(input, num_samples, 1, -1)
    return _positions((*dims[:-1], num_samples), dims[-1])
