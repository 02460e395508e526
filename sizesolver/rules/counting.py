"""Ops whose result has as many elements as the data decides. A size has to work for every count."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from sizesolver.algebra.bounds import INF, bounds
from sizesolver.algebra.expr import Arbitrary, Dim, Reach, is_arbitrary, product, summands
from sizesolver.algebra.logic import eq
from sizesolver.ir.context import NoRule, current, holds, larger, require, smaller
from sizesolver.ir.ops import Growth
from sizesolver.ir.tensor import Layout, ShapeTensor, Span, new_tensor, origin, shape, span
from sizesolver.rules import cells, spans
from sizesolver.rules.api import axis_index, require_axes, rule
from sizesolver.rules.arguments import with_size
from sizesolver.rules.broadcasting import broadcast
from sizesolver.rules.dtypes import result_dtype

_FEW_TERMS = 8


def selected_by(mask: Tensor) -> Dim:
    """How many elements are not 0. Until the mask is written to, that is the same count."""
    total, values = product(shape(mask)), span(mask)
    if values is not None and holds(values.low >= 1):
        return total
    if values is not None and values.low == values.high == 0:
        return 0
    if not isinstance(mask, ShapeTensor):
        if current().is_stale(mask):
            raise NoRule
        return int(mask.count_nonzero())
    if mask.selected is None:
        reach = Reach.HIGHEST if may_be_full(mask) else reach_in(mask)
        mask.selected = current().count(0, total, reach)
    return mask.selected


def may_be_full(mask: Tensor) -> bool:
    """Whether inputs of all zeros or all ones leave no element at 0, or one threshold is passed."""
    source = origin(mask)
    filled = [source.at_ones, source.at_zeros if source.supposed < 2 else None]
    return any(each is not None and holds(each.low >= 1) for each in filled)


def reach_in(tensor: Tensor) -> Reach:
    """Of a number that follows from its elements."""
    return Reach.UNKNOWN if getattr(tensor, "from_data", True) else Reach.ONE


def as_one_count(total: Dim) -> Dim:
    """A sum of many counts, such as one for each class, without the terms that would slow Z3."""
    if not is_arbitrary(total) or len(summands(total)[1]) <= _FEW_TERMS:
        return total
    low, high = bounds(total, current().region.hull)
    return Arbitrary(frozenset([total]), max(low, 0), None if high == INF else high, Reach.UNKNOWN)


def _positions(count: Dim, size: Dim) -> ShapeTensor:
    return new_tensor((count,), torch.int64, None, Span(0, size - 1, attained=False))


def positions_in(mask: Tensor) -> tuple[Tensor, ...]:
    """For each axis, where along it the mask's chosen elements lie."""
    return tuple(_positions(selected_by(mask), size) for size in shape(mask) or (1,))


@rule("nonzero", "argwhere", counts=True)
def nonzero(input: Tensor, *, as_tuple: bool = False) -> Any:
    if as_tuple:
        return positions_in(input)
    dims = shape(input)
    columns = [Span(0, size - 1, attained=False) for size in dims]
    values = cells.assembled([(), (1,) * len(dims)], columns)
    memory = Layout((1, 0)) if len(dims) > 1 else None  # the kernel fills it column by column
    return new_tensor((selected_by(input), len(dims)), torch.int64, memory, values)


@rule("masked_select", picks_from=0, growth=Growth.GIVEN, counts=True)
def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    require(mask.dtype is torch.bool, "the mask must hold bools")
    dims = broadcast(shape(input), shape(mask))
    stretched = dims[: len(dims) - len(shape(mask))]
    if dims[len(stretched) :] == shape(mask):
        count = selected_by(mask) * product(stretched)
    else:
        count = current().count(0, product(dims), reach_in(mask))
    return new_tensor((count,), input.dtype, None, spans.some_of(span(input)))


def _distinct(input: Tensor, return_inverse: bool, return_counts: bool, dim: Dim | None) -> Any:
    dims, dtype = shape(input), result_dtype(torch.sort, input)
    if dim is not None and not holds(product(dims) >= 1):
        raise NoRule
    axis = None if dim is None else axis_index(dim, len(dims))
    total = product(dims) if axis is None else dims[axis]
    count = current().count(smaller(total, 1), total, reach_in(input))
    kept = (count,) if axis is None else with_size(dims, axis, count)
    memory = Layout((axis, *(a for a in range(len(dims)) if a != axis))) if axis else None
    results = [new_tensor(kept, dtype, memory, spans.shuffled(span(input)))]
    if return_inverse:
        inverse = dims if axis is None else (total,)
        results.append(new_tensor(inverse, torch.int64, None, Span(0, count - 1)))
    if return_counts:
        results.append(new_tensor((count,), torch.int64, None, Span(1, total, attained=False)))
    return tuple(results) if results[1:] else results[0]


@rule("unique", counts=True)
def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: Dim | None = None,
) -> Any:
    return _distinct(input, return_inverse, return_counts, dim)


@rule("unique_consecutive", counts=True)
def unique_consecutive(
    input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: Dim | None = None
) -> Any:
    return _distinct(input, return_inverse, return_counts, dim)


def _highest_count(counts: Tensor) -> Dim | None:
    """A bound on elements that must not be negative. Mere data is taken not to be."""
    values = span(counts)
    if values is not None and holds(values.low >= 0):
        return values.high
    if not isinstance(counts, ShapeTensor) or origin(counts).grows or not counts.from_data:
        raise NoRule("its values may be negative")
    return None


def total_of(counts: Tensor, length: Dim) -> Dim:
    """The sum of a vector of `length` counts."""
    values, high = span(counts), _highest_count(counts)
    low = 0 if values is None or high is None else values.low * length
    return current().count(low, None if high is None else high * length, reach_in(counts))


@rule("bincount", counts=True)
def bincount(input: Tensor, weights: Tensor | None = None, minlength: Dim = 0) -> Tensor:
    dims = shape(input)
    if input.dtype not in (torch.int64, torch.int32) or weights is not None or len(dims) != 1:
        raise NoRule
    require(minlength >= 0, "the least length cannot be negative, got {}", minlength)
    high = _highest_count(input)
    longest = None if high is None else larger(minlength, high + 1)
    length = current().count(minlength, longest, reach_in(input))
    return new_tensor((length,), torch.int64, None, Span(0, dims[0], attained=False))


@rule("torchvision::nms")
def nms(dets: Tensor, scores: Tensor, iou_threshold: Any) -> Tensor:
    boxes, ranks = shape(dets), (len(shape(dets)), len(shape(scores)))
    if not dets.is_floating_point() or dets.dtype != scores.dtype:
        raise NoRule
    require_axes(ranks == (2, 1), "boxes and scores need ranks 2 and 1, got {} and {}", *ranks)
    require(eq(boxes[1], 4), "a box is four coordinates, got {}", boxes[1], axis=1)
    reason = "there are {} boxes and {} scores"
    require(eq(boxes[0], shape(scores)[0]), reason, boxes[0], shape(scores)[0], axis=0)
    return _positions(current().count(smaller(boxes[0], 1), boxes[0]), boxes[0])
