"""Joining tensors along an axis, and cutting one into pieces."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

from torch import Tensor

from sizesolver.algebra.expr import Dim, product
from sizesolver.algebra.logic import any_of, divides, eq
from sizesolver.ir.context import NoRule, branch, current, holds, larger, pin, require, smaller
from sizesolver.ir.moves import Slide, Window
from sizesolver.ir.ops import Growth, Role
from sizesolver.ir.tensor import ShapeTensor, Values, layout, new_tensor, shape, span
from sizesolver.rules import cells, spans
from sizesolver.rules.api import axis_index, require_axes, require_same, rules_with
from sizesolver.rules.arguments import as_dim, as_dims, new_sizes, with_size
from sizesolver.rules.axes import at_least_rank, existing_axis, window, with_new_axis
from sizesolver.rules.counting import as_one_count
from sizesolver.rules.dtypes import common_dtype
from sizesolver.rules.formats import shared_format
from sizesolver.rules.indexing import slice_range
from sizesolver.rules.layouts import laid_out
from sizesolver.rules.links import KEEP, PICK, SHUFFLE, follows, recording, without
from sizesolver.rules.reshape import regrouped

join_rule = rules_with(growth=Growth.NEVER, role=Role.JOIN)
split_rule = rules_with(growth=Growth.NEVER, role=Role.SPLIT, copies=True)

_FEW_PIECES = 4


def _joined_values(tensors: Sequence[Tensor], axis: int, dims: Sequence[Dim]) -> Values | None:
    dtype, parts = common_dtype(tensors), []
    for tensor in tensors:
        if len(shape(tensor)) == len(dims) and 0 not in shape(tensor):
            values = spans.as_dtype(cells.contents(tensor), dtype)
            if values is None:
                return None
            parts.append(cells.stand_in(with_size(dims, axis, shape(tensor)[axis]), dtype, values))
    return cells.joined(parts, axis, dims) if parts else None


@join_rule("torch.cat", "torch.concat", "torch.concatenate")
def cat(tensors: Sequence[Tensor], dim: Dim = 0) -> Tensor:
    require(len(tensors) >= 1, "there is nothing to join")
    shapes = [shape(tensor) for tensor in tensors]
    rank = max(map(len, shapes))
    require_axes(all(shapes), "tensors of rank 0 cannot be joined")
    if rank > 1:  # an empty vector is skipped, whatever the rank of the others
        shapes = [dims for dims in shapes if len(dims) > 1 or not branch(eq(dims[0], 0))]
    elif dim not in (0, -1):
        raise NoRule
    axis = axis_index(dim, rank)
    dims = list(shapes[0])
    for other in shapes[1:]:
        reason = "tensors of rank {} and {} cannot be joined"
        require_axes(len(other) == len(dims), reason, len(dims), len(other))
        for place, size in enumerate(other):
            if place == axis:
                dims[place] += size
            elif size != dims[place]:
                reason = f"the tensors must agree on axis {place}, but have {{}} and {{}}"
                require(eq(dims[place], size), reason, dims[place], size, axis=place)
                if isinstance(size, int):
                    dims[place] = size
    dims[axis] = as_one_count(dims[axis])
    result = _joined(dims, tensors)
    result.known = _joined_values(tensors, axis, dims)
    parts = [part for part in tensors if len(shape(part)) == rank] if recording() else []
    alone = sum(getattr(part, "from_data", False) for part in parts) == 1
    start: Dim = 0
    for part in parts:
        shift = Slide(Window(1, before=start), shape(part)[axis], dims[axis])
        moves = dict.fromkeys(range(rank), KEEP) | {axis: shift if alone else SHUFFLE}
        follows(result, part, moves, uneven=[axis])
        start += shape(part)[axis]
    return result


def _joined(dims: Sequence[Dim], tensors: Sequence[Tensor]) -> ShapeTensor:
    result = new_tensor(dims, common_dtype(tensors))
    if len(dims) in (4, 5) and all(map(layout, tensors)):
        laid_out(result, shared_format, *tensors)
    return result


@join_rule("torch.stack")
def stack(tensors: Sequence[Tensor], dim: Dim = 0) -> Tensor:
    require(len(tensors) >= 1, "there is nothing to stack")
    dims = shape(tensors[0])
    axis = axis_index(dim, len(dims) + 1)
    for tensor in tensors[1:]:
        require_same(dims, shape(tensor), "the tensors to stack")
    if axis == len(dims):
        parts = [window(tensor, with_new_axis(axis, axis)) for tensor in tensors]
        result = _joined((*dims, len(tensors)), parts)
    else:
        whole = _joined(with_size(dims, axis, len(tensors) * dims[axis]), tensors)
        result = regrouped(whole, (*dims[:axis], len(tensors), *dims[axis:]))
    if all(map(cells.contents, tensors)):
        layers = [window(tensor, with_new_axis(len(dims), axis)) for tensor in tensors]
        result.known = _joined_values(layers, axis, result.dims)
    to = [place + (place >= axis) for place in range(len(dims))]
    for tensor in tensors if recording() else ():
        follows(result, tensor, dict.fromkeys(range(len(dims)), KEEP), to=to, uneven=[axis])
    return result


@join_rule("torch.hstack")
def hstack(tensors: Sequence[Tensor]) -> Tensor:
    parts = [at_least_rank(tensor, 1) for tensor in tensors]
    return cat(parts, 1 if parts and len(shape(parts[0])) > 1 else 0)


@join_rule("torch.vstack", "torch.row_stack")
def vstack(tensors: Sequence[Tensor]) -> Tensor:
    return cat([at_least_rank(tensor, 2) for tensor in tensors], 0)


@join_rule("torch.dstack")
def dstack(tensors: Sequence[Tensor]) -> Tensor:
    return cat([at_least_rank(tensor, 3) for tensor in tensors], 2)


@join_rule("torch.column_stack")
def column_stack(tensors: Sequence[Tensor]) -> Tensor:
    return cat(
        [t if len(shape(t)) > 1 else regrouped(t, (product(shape(t)), 1)) for t in tensors], 1
    )


def _pieces(input: Tensor, axis: int, lengths: Sequence[Dim]) -> tuple[Tensor, ...]:
    axes = range(len(shape(input)))
    pieces = []
    start: Dim = 0
    for length in lengths:
        pieces.append(window(input, axes, {axis: (start, length, 1)}))
        start += length
    return follows(tuple(pieces), input, {axis: PICK}) if pieces else ()


def _even_pieces(input: Tensor, axis: int, length: Dim, count: int) -> tuple[Tensor, ...]:
    last = shape(input)[axis] - (count - 1) * length
    if last != length and holds(eq(last, length)):
        last = length
    return _pieces(input, axis, [*[length] * (count - 1), last])


@split_rule("split_with_sizes", "unsafe_split_with_sizes")
def split_with_sizes(input: Tensor, split_sizes: Any, dim: Dim = 0) -> tuple[Tensor, ...]:
    dims, lengths = shape(input), new_sizes(split_sizes)
    axis, total = existing_axis(dim, len(dims)), sum(lengths)
    reason = "the pieces add up to {}, but the axis has size {}"
    require(eq(total, dims[axis]), reason, total, dims[axis], axis=axis)
    return _pieces(input, axis, lengths)


def _each_split(
    input: Tensor, length: Any = None, dim: Any = 0, **named: Any
) -> tuple[Dim, Callable[[Dim], Tensor]] | None:
    dims, length = shape(input), next(iter(named.values()), length)
    if type(length) is not int or length < 1 or dim not in range(-len(dims), len(dims)):
        return None
    size, shown = dims[dim], current().shown

    def piece(n: Dim) -> Tensor:
        return input.narrow(dim, shown(n * length), shown(smaller(length, size - n * length)))

    return ((size + length - 1) // length, piece) if holds(size >= 1) else None


@split_rule("split", "unsafe_split", pieces=_each_split)
def split(
    input: Tensor, split_size: Any = None, dim: Dim = 0, split_size_or_sections: Any = None
) -> tuple[Tensor, ...]:
    length = split_size_or_sections if split_size is None else split_size
    if isinstance(length, tuple | list):
        return split_with_sizes(input, length, dim)
    axis = existing_axis(dim, len(shape(input)))
    size, (length,) = shape(input)[axis], new_sizes(length)
    reason = "pieces of size 0 cannot add up to {}"
    require(any_of(length >= 1, eq(size, 0)), reason, size, axis=axis)
    if not isinstance(length, int) or length == 0:
        # Comparing with each count keeps a quotient of two sizes out of the conditions.
        for count in range(1, _FEW_PIECES + 1):
            if branch(size <= count * length):
                return _even_pieces(input, axis, length, count)
    count = current().pieces(larger((size + length - 1) // length, 1))
    return _even_pieces(input, axis, length, count)


@split_rule("chunk", "unsafe_chunk")
def chunk(input: Tensor, chunks: Any, dim: Dim = 0) -> tuple[Tensor, ...]:
    axis, count = existing_axis(dim, len(shape(input))), pin(as_dim(chunks))
    require(count >= 1, "there must be at least one chunk, got {}", count)
    size = shape(input)[axis]
    if holds(divides(count, size)):
        return _pieces(input, axis, [size // count] * count)
    length = (size + count - 1) // count
    while count > 1 and not branch(any_of((count - 1) * length < size, eq(size, 0))):
        count -= 1
    return _even_pieces(input, axis, length, count)


@split_rule("tensor_split")
def tensor_split(
    input: Tensor, indices_or_sections: Any = None, dim: Dim = 0, **named: Any
) -> tuple[Tensor, ...]:
    (cuts,) = named.values() if indices_or_sections is None else [indices_or_sections]
    dims = shape(input)
    axis = existing_axis(dim, len(dims))
    size = dims[axis]
    if isinstance(cuts, Tensor):
        if isinstance(cuts, ShapeTensor) or cuts.ndim > 1 or span(cuts) is None:
            raise NoRule
        cuts = cuts.tolist()
    if isinstance(cuts, tuple | list):
        ranges = [slice_range(size, *ends) for ends in pairwise([0, *as_dims(cuts), None])]
        pieces = tuple(window(input, range(len(dims)), {axis: found}) for found in ranges)
        return follows(pieces, input, {axis: PICK})
    count = pin(cuts)
    require(count >= 1, "there must be at least one piece, got {}", count)
    return _pieces(input, axis, [(size + count - 1 - piece) // count for piece in range(count)])


def _split_evenly(input: Tensor, cuts: Any, axis: int, rank: int) -> tuple[Tensor, ...]:
    dims = shape(input)
    require_axes(len(dims) >= rank, "the tensor needs rank {} or more, got {}", rank, len(dims))
    if not isinstance(cuts, tuple | list):
        require(cuts >= 1, "there must be at least one piece, got {}", cuts)
        reason = "size {} does not split into {} equal pieces"
        require(divides(cuts, dims[axis]), reason, dims[axis], cuts, axis=axis)
    return tensor_split(input, cuts, axis)


@split_rule("hsplit")
def hsplit(input: Tensor, sections: Any) -> tuple[Tensor, ...]:
    return _split_evenly(input, sections, 1 if len(shape(input)) > 1 else 0, 1)


@split_rule("vsplit")
def vsplit(input: Tensor, sections: Any) -> tuple[Tensor, ...]:
    return _split_evenly(input, sections, 0, 2)


@split_rule("dsplit")
def dsplit(input: Tensor, sections: Any) -> tuple[Tensor, ...]:
    return _split_evenly(input, sections, 2, 3)


def _each_unbound(input: Tensor, dim: Any = 0) -> tuple[Dim, Callable[[Dim], Tensor]] | None:
    dims = shape(input)
    if dim not in range(-len(dims), len(dims)):
        return None
    return dims[dim], lambda n: input.select(dim, current().shown(n))


@split_rule("unbind", pieces=_each_unbound)
def unbind(input: Tensor, dim: Dim = 0) -> tuple[Tensor, ...]:
    dims = shape(input)
    axis = existing_axis(dim, len(dims))
    kept = [other for other in range(len(dims)) if other != axis]
    count = current().pieces(dims[axis])
    pieces = tuple(window(input, kept, {axis: (index, 1, 1)}) for index in range(count))
    return pieces and follows(pieces, input, {axis: PICK}, to=without(len(dims), [axis]))
