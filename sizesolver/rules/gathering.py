"""Reading and writing at the positions that an index tensor lists."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from sizesolver.algebra.expr import Dim, product
from sizesolver.algebra.logic import Truth, all_of, any_of, eq, negate
from sizesolver.ir.context import NeedsData, NoRule, branch, current, holds, pin, require
from sizesolver.ir.ops import Growth
from sizesolver.ir.tensor import ShapeTensor, layout, new_tensor, origin, shape, span, tensors_in
from sizesolver.rules import releases, spans
from sizesolver.rules.api import axis_index, require_axes, require_same, rules_with
from sizesolver.rules.arguments import as_dim, is_empty, with_size
from sizesolver.rules.axes import existing_axis, position
from sizesolver.rules.broadcasting import broadcast, require_stretches
from sizesolver.rules.casts import clone
from sizesolver.rules.counting import may_be_full, selected_by
from sizesolver.rules.diagonals import diagonal
from sizesolver.rules.indexing import require_index_dtype, slice_range
from sizesolver.rules.links import PICK, follows
from sizesolver.rules.operands import contiguous_if_all_are, require_rank
from sizesolver.rules.pointwise import require_writable

rule = rules_with(growth=Growth.GIVEN)


def _taken(input: Tensor, dims: tuple[Dim, ...]) -> Tensor:
    return new_tensor(dims, input.dtype, None, spans.some_of(span(input)))


def _gathered(input: Tensor, axis: Dim, index: Tensor, dims: tuple[Dim, ...]) -> Tensor:
    """The result lies where the index does."""
    result = _taken(input, dims)
    if len(shape(input)) == len(dims):
        follows(result, input, {pin(axis): PICK}, exact=False)
    return follows(result, index, exact=False)


def _require_within(index: Tensor, other: Tensor, apart_from: int | None, empty: Truth) -> None:
    """Require `index` to be no larger than `other`; a scalar counts as a vector."""
    own, limits = shape(index) or (1,), shape(other) or (1,)
    reason = "the index has rank {}, but the tensor has rank {}"
    require_axes(any_of(empty, len(own) == len(limits)), reason, len(own), len(limits))
    for axis, (size, limit) in enumerate(zip(own, limits, strict=False)):
        if axis != apart_from:
            reason = "the index has size {}, but the tensor has only {}"
            require(any_of(empty, size <= limit), reason, size, limit, axis=axis)


def _require_addresses(input: Tensor, dim: Dim, index: Tensor) -> None:
    dims = shape(input) or (1,)
    axis = axis_index(dim, len(dims))
    if 0 not in shape(index):
        require_index_dtype(index)
        if index.dtype is torch.int32:
            require(releases.gather_takes_int32(), "this torch takes only int64 for such an index")
    _require_within(index, input, axis, is_empty(shape(index)))
    spans.require_in_range(index, dims[axis], wraps=False, axis=axis)


@rule("gather", copies=True, picks_from=0)
def gather(input: Tensor, dim: Dim, index: Tensor, *, sparse_grad: bool = False) -> Tensor:
    _require_addresses(input, dim, index)
    return _gathered(input, dim, index, shape(index))


@rule("take_along_dim", copies=True, picks_from=0)
def take_along_dim(input: Tensor, indices: Tensor, dim: Dim | None = None) -> Tensor:
    own, wanted = shape(input), shape(indices)
    if dim is None or not own or indices.dtype != torch.int64:
        raise NoRule
    reason = "the index has rank {}, but the tensor has rank {}"
    require_axes(len(own) == len(wanted), reason, len(wanted), len(own))
    axis = axis_index(dim, len(own))
    dims = broadcast(with_size(own, axis, wanted[axis]), wanted)
    values = span(indices)
    if values is not None and not holds(all_of(values.low >= 0, values.high < own[axis])):
        raise NoRule  # whether an index wraps around differs between versions of torch
    spans.require_in_range(indices, own[axis], wraps=False, unread=is_empty(dims), axis=axis)
    return _gathered(input, axis, indices, dims)


@rule("take")
def take(input: Tensor, index: Tensor) -> Tensor:
    if index.dtype != torch.int64:
        raise NoRule
    spans.require_in_range(index, product(shape(input)), wraps=True)
    return _taken(input, shape(index))


def _require_same_dtype(input: Tensor, source: Tensor) -> None:
    require(input.dtype == source.dtype, "the source must have the dtype of the tensor written to")


@rule("scatter_")
@rule("scatter_add_", "scatter_reduce_", growth=Growth.ANY)
def scatter_(
    input: Tensor, dim: Dim, index: Tensor, src: Any = None, *reduce: Any, **options: Any
) -> Tensor:
    _require_addresses(input, dim, index)
    require_writable(input)
    if isinstance(src, Tensor):
        _require_same_dtype(input, src)
        _require_within(index, src, None, is_empty(shape(index)))
    return _scattered(spans.overwrite(input, None), dim, input, index, src)


def _scattered(result: Tensor, dim: Dim, *operands: Any) -> Tensor:
    for operand in tensors_in(operands):
        if len(shape(operand)) == len(shape(result)):
            follows(result, operand, {pin(dim): PICK}, exact=False)
    return result


def _selected(input: Tensor, dim: Dim, index: Tensor, *, wraps: bool = False) -> tuple[Dim, ...]:
    dims = shape(input)
    if not dims:
        raise NoRule
    axis = axis_index(dim, len(dims))
    require_index_dtype(index)
    require_rank(shape(index), 0, 1)
    spans.require_in_range(index, dims[axis], wraps=wraps, axis=axis)
    return with_size(dims, axis, product(shape(index)))


@rule("index_select", copies=True, picks_from=0, raises=IndexError)
def index_select(input: Tensor, dim: Dim, index: Tensor) -> Tensor:
    result, axis = _taken(input, _selected(input, dim, index)), axis_index(dim, len(shape(input)))
    follows(result, input, {axis: PICK})
    return follows(result, index, to=[axis] * len(shape(index)))


@rule("index_copy_")
@rule("index_add_", "index_reduce_", growth=Growth.ANY)
def index_add_(
    input: Tensor, dim: Dim, index: Tensor, source: Tensor, *reduce: Any, **options: Any
) -> Tensor:
    if not shape(source):
        raise NoRule
    require_same(shape(source), _selected(input, dim, index), "the source and its target")
    _require_same_dtype(input, source)
    require_writable(input)
    return spans.overwrite(input, None)


@rule("index_fill_")
def index_fill_(input: Tensor, dim: Dim, index: Tensor, value: Any) -> Tensor:
    if index.dtype != torch.int64 or (isinstance(value, Tensor) and shape(value)):
        raise NoRule
    _selected(input, dim, index, wraps=True)
    return spans.overwrite_some(input, value)


@rule("scatter")
@rule("scatter_add", "scatter_reduce", growth=Growth.ANY)
def scatter(input: Tensor, dim: Dim, *args: Any, **kwargs: Any) -> Tensor:
    copy = clone(input, memory_format=torch.contiguous_format)
    return _scattered(scatter_(copy, dim, *args, **kwargs), dim, input)


@rule("index_copy")
@rule("index_add", "index_reduce", growth=Growth.ANY)
def index_add(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    return index_add_(clone(input, memory_format=torch.contiguous_format), *args, **kwargs)


@rule("index_fill")
def index_fill(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    return index_fill_(clone(input), *args, **kwargs)


@rule("masked_scatter_")
def masked_scatter_(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    dims = shape(input)
    require(mask.dtype is torch.bool, "the mask must hold bools")
    _require_same_dtype(input, source)
    require_stretches(shape(mask), dims)
    require_writable(input)
    needed, available = product(dims), product(shape(source))
    certain = True
    if not holds(available >= needed):
        try:
            needed = needed // product(shape(mask)) * selected_by(mask) if 0 not in dims else 0
        except NeedsData:
            if may_be_full(mask):
                certain = False
            elif origin(mask).from_floats:  # a made-up mask would pick nothing
                raise current().untraceable("the data may pick more than the source has") from None
            else:
                raise
    reason = "the mask picks {} places, but the source has only {} elements"
    require(available >= needed, reason, needed, available, certain=certain)
    return spans.overwrite_some(input, source)


@rule("masked_scatter")
def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    copy = new_tensor(broadcast(shape(input), shape(mask)), input.dtype)
    return masked_scatter_(copy, mask, source)


@rule("select_scatter")
def select_scatter(input: Tensor, src: Tensor, dim: Dim, index: Dim) -> Tensor:
    dims = shape(input)
    axis = existing_axis(dim, len(dims))
    position(index, dims[axis], axis)
    require_same(shape(src), (*dims[:axis], *dims[axis + 1 :]), "the source and its target")
    return new_tensor(dims, input.dtype, layout(input))


@rule("slice_scatter")
def slice_scatter(
    input: Tensor, src: Tensor, dim: Dim = 0, start: Any = None, end: Any = None, step: Dim = 1
) -> Tensor:
    dims = shape(input)
    axis = existing_axis(dim, len(dims))
    length = slice_range(dims[axis], start, end, step)[1]
    require_same(shape(src), with_size(dims, axis, length), "the source and its target")
    return new_tensor(dims, input.dtype, layout(input))


@rule("diagonal_scatter")
def diagonal_scatter(input: Tensor, src: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    target = diagonal(new_tensor(shape(input), input.dtype), *args, **kwargs)
    require_same(shape(src), shape(target), "the source and its target")
    return new_tensor(shape(input), input.dtype, contiguous_if_all_are(input))


@rule("F.embedding", picks_from=1, raises=IndexError)
def embedding(
    input: Tensor, weight: Tensor, padding_idx: Dim | None = None, *args: Any, **options: Any
) -> Tensor:
    require_index_dtype(input)
    table = shape(weight)
    require_axes(len(table) == 2, "the table needs rank 2, got {}", len(table))
    if padding_idx is not None and padding_idx != 0:
        position(padding_idx, table[0], 0)
    reason = "position {} is past the end of a table of {} rows"
    spans.require_in_range(input, table[0], wraps=False, reason=reason)
    return follows(_taken(weight, (*shape(input), table[1])), input)


@rule("torch.embedding", picks_from=0, raises=IndexError)
def raw_embedding(weight: Tensor, indices: Tensor, *args: Any, **options: Any) -> Tensor:
    return embedding(indices, weight)


@rule("F.embedding_bag", growth=Growth.ANY)
def embedding_bag(
    input: Tensor, weight: Tensor, offsets: Tensor | None = None, **options: Any
) -> Tensor:
    dims, scales = shape(input), options.get("per_sample_weights")
    if not weight.dtype.is_floating_point or options.get("mode") not in ("sum", "mean", "max"):
        raise NoRule
    width = shape(embedding(input, weight, options.get("padding_idx")))[-1]
    if scales is not None:
        require(options["mode"] == "sum", "only a sum takes a weight for each index")
        require_same(shape(scales), dims, "the indices and their weights")
        _require_same_dtype(weight, scales)
    require(len(dims) == (2 if offsets is None else 1), "needs rows, or a vector and its offsets")
    if offsets is None:
        require(dims[1] >= 1, "a bag needs at least one index, got {}", dims[1], axis=1)
        return new_tensor((dims[0], width), weight.dtype)
    require_index_dtype(offsets)
    starts, values = shape(offsets), span(offsets)
    if len(starts) != 1 or not holds(starts[0] >= 1):
        raise NoRule
    if not getattr(offsets, "from_data", False) or origin(offsets).grows:
        if values is None or not values.attained or not _ascends(offsets):
            raise NoRule
        require(eq(values.low, 0), "the first bag must start at 0, not {}", values.low)
        require(values.high <= dims[0], "a bag starts at {}, past {} indices", values.high, dims[0])
    if options.get("include_last_offset"):
        if values is not None and not holds(eq(values.high, dims[0])):
            raise NoRule  # only some kernels insist that the last offset is the end
        return new_tensor((starts[0] - 1, width), weight.dtype)
    return new_tensor((starts[0], width), weight.dtype)


def _ascends(vector: Tensor) -> bool:
    if not isinstance(vector, ShapeTensor):
        return bool((vector.diff() >= 0).all())
    found = spans.ramp_of(vector)
    return found is not None and found[1][0] >= 0


@rule("F.one_hot")
def one_hot(input: Tensor, num_classes: Any = -1) -> Tensor:
    require_index_dtype(input)
    dims, classes, values = shape(input), as_dim(num_classes), span(input)
    if input.dtype != torch.int64:
        raise NoRule
    if branch(eq(classes, -1)):
        if values is None or not values.attained:
            raise NoRule
        require(negate(is_empty(dims)), "the classes of an empty tensor cannot be counted")
        classes = values.high + 1
    require(classes >= 1, "there must be at least one class, got {}", classes)
    spans.require_in_range(input, classes, wraps=False)
    result = new_tensor((*dims, classes), torch.int64, None, spans.ANY_BOOL)
    return follows(result, input)
