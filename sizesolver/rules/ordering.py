"""Ops that pick elements by their order: extremes, medians, sorting and sampling."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from sizesolver.algebra.expr import Dim
from sizesolver.algebra.logic import negate
from sizesolver.ir.context import NoRule, holds, pin, require
from sizesolver.ir.ops import Growth
from sizesolver.ir.tensor import UNKNOWN_LAYOUT, Span, new_tensor, shape, span
from sizesolver.rules import cells, releases, spans
from sizesolver.rules.api import axis_index, require_axes, rules_with
from sizesolver.rules.arguments import as_dim, is_empty, with_size
from sizesolver.rules.dtypes import result_dtype
from sizesolver.rules.links import CAUSAL, PICK, broadcasts, follows
from sizesolver.rules.pointwise import maximum, minimum
from sizesolver.rules.reductions import (
    extremes,
    reduced,
    reduced_axes,
    reduced_count,
    require_elements,
)
from sizesolver.rules.strides import preserved_layout

rule = rules_with(growth=Growth.NEVER)

_MOST_CATEGORIES = 2**24  # float32 counts no further


def _picked(input: Tensor, dim: Any, keepdim: bool, end: str | None = None) -> Tensor:
    """One element from each row; `end` says if it is the lowest or the highest."""
    axes = reduced_axes(input, dim)
    require_elements(input, axes)
    if input.dtype.is_complex:
        raise NoRule
    values = cells.known(input)
    values = extremes(input, axes, end) if values and end else spans.some_of(values)
    return reduced(input, axes, keepdim, input.dtype, values)


def positions_among(dims: Sequence[Dim], count: Dim) -> Tensor:
    return new_tensor(dims, torch.int64, None, spans.some_of(Span(0, count - 1)))


def _with_positions(name: str, input: Tensor, dim: Dim, keepdim: bool, end: str | None) -> Any:
    picked = _picked(input, as_dim(dim), keepdim, end)
    return getattr(torch.return_types, name)((picked, _positions(input, dim, keepdim)))


def _positions(input: Tensor, dim: Any, keepdim: bool) -> Tensor:
    axes = reduced_axes(input, dim)
    values = spans.some_of(Span(0, reduced_count(input, axes) - 1))
    return reduced(input, axes, keepdim, torch.int64, values)


def _extreme(name: str, end: str, elementwise: Callable[..., Tensor]) -> Callable[..., Any]:
    def apply(input: Tensor, dim: Any = None, keepdim: bool = False, other: Any = None) -> Any:
        if isinstance(dim, Tensor) or other is not None:
            operands = input, dim if other is None else other
            return broadcasts(elementwise(*operands), *operands)
        if dim is None:
            return _picked(input, None, False, end)
        return _with_positions(name, input, dim, keepdim, end)

    return apply


rule("max")(_extreme("max", "high", maximum))
rule("min")(_extreme("min", "low", minimum))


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
    _picked(input, dim, keepdim)
    return _positions(input, dim, keepdim)


def _middle(name: str) -> Callable[..., Any]:
    def apply(input: Tensor, dim: Any = None, keepdim: bool = False) -> Any:
        dtype = result_dtype(torch.median, input)
        if dim is None:
            return reduced(input, reduced_axes(input, None), False, dtype)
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
    follows(picked, input, {axis: PICK}, exact=False)
    return torch.return_types.topk((picked, positions_among(kept, dims[axis] if dims else 1)))


@rule("sort")
def sort(input: Tensor, dim: Dim = -1, descending: bool = False, *, stable: Any = None) -> Any:
    dims, memory = shape(input), preserved_layout(input)
    axis = axis_index(dim, len(dims))
    ordered = new_tensor(dims, result_dtype(torch.sort, input), memory, spans.shuffled(span(input)))
    positions = new_tensor(
        dims, torch.int64, memory, spans.Permutation(0, (dims or (1,))[axis] - 1)
    )
    for made in (ordered, positions):
        follows(made, input, {axis: PICK}, exact=False)
    return torch.return_types.sort((ordered, positions))


@rule("argsort")
def argsort(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    return sort(input, *args, **kwargs)[1]


@rule("msort")
def msort(input: Tensor) -> Tensor:
    return sort(input, 0)[0]


@rule("quantile", "nanquantile", keeps_axes=True)
def quantile(
    input: Tensor, q: Any, dim: Any = None, keepdim: bool = False, *, interpolation: str = "linear"
) -> Tensor:
    levels = shape(q) if isinstance(q, Tensor) else ()
    require_axes(len(levels) <= 1, "q must be a number or a vector, got rank {}", len(levels))
    dtype = result_dtype(torch.quantile, input, q, interpolation=interpolation)
    axes = reduced_axes(input, dim)
    require(negate(is_empty(shape(input))), "an empty tensor has no quantiles")
    count = reduced_count(input, axes)
    require(
        count <= 2**24, "quantile takes at most {} elements, got {}", 2**24, count, certain=False
    )
    each = reduced(input, axes, keepdim, dtype)
    return new_tensor((*levels, *shape(each)), dtype, UNKNOWN_LAYOUT) if levels else each


def _running_extreme(name: str) -> Callable[..., Any]:
    def apply(input: Tensor, dim: Dim) -> Any:
        dims = shape(input)
        size = (dims or (1,))[axis_index(dim, len(dims))]
        dtype = result_dtype(torch.cummax, input, 0)
        picked = new_tensor(dims, dtype, None, spans.some_of(span(input)))
        follows(picked, input, {pin(dim): CAUSAL}, exact=False)
        return getattr(torch.return_types, name)((picked, positions_among(dims, size)))

    return apply


rule("cummax")(_running_extreme("cummax"))
rule("cummin")(_running_extreme("cummin"))


@rule("multinomial")
def multinomial(
    input: Tensor, num_samples: Dim, replacement: bool = False, *, generator: Any = None
) -> Tensor:
    dims = shape(input)
    require_axes(len(dims) in (1, 2), "the probabilities need rank 1 or 2, got {}", len(dims))
    if not input.dtype.is_floating_point or not holds(negate(is_empty(dims))):
        raise NoRule
    require(num_samples >= 1, "at least one sample must be drawn, got {}", num_samples)
    reason = "multinomial takes at most {} categories, got {}"
    is_few = dims[-1] <= _MOST_CATEGORIES
    if not releases.multinomial_is_unlimited():
        require(is_few, reason, _MOST_CATEGORIES, dims[-1], axis=len(dims) - 1)
    if not replacement:
        _require_enough(input, num_samples, 1, -1)
    return positions_among((*dims[:-1], num_samples), dims[-1])
