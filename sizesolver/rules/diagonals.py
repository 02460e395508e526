"""Triangles, diagonals and differences between neighbours."""

from __future__ import annotations

import torch
from torch import Tensor

from sizesolver.rules import spans
from sizesolver.rules.api import (
    UNKNOWN_LAYOUT,
    Dim,
    NoRule,
    Values,
    branch,
    eq,
    larger,
    layout,
    new_tensor,
    product,
    require,
    require_same,
    rule,
    shape,
    smaller,
    span,
)
from sizesolver.rules.arguments import distinct_axes, with_size
from sizesolver.rules.axes import existing_axis
from sizesolver.rules.broadcasting import with_rank
from sizesolver.rules.casts import clone
from sizesolver.rules.dtypes import common_dtype, result_dtype
from sizesolver.rules.joining import cat
from sizesolver.rules.strides import order_and_strides, pointwise_layout, strided


def _require_matrices(input: Tensor) -> None:
    rank = len(shape(input))
    require(rank >= 2, "the tensor needs rank 2 or more, got {}", rank)


def _among_zeros(input: Tensor) -> Values | None:
    return spans.union([span(input), Values(0, 0)])


@rule("tril", "triu")
def triangle(input: Tensor, diagonal: Dim = 0) -> Tensor:
    _require_matrices(input)
    return new_tensor(shape(input), input.dtype, None, _among_zeros(input))


@rule("tril_", "triu_")
def triangle_(input: Tensor, diagonal: Dim = 0) -> Tensor:
    _require_matrices(input)
    return spans.overwrite_some(input, 0)


@rule("fill_diagonal_")
def fill_diagonal_(input: Tensor, fill_value: float | Dim, wrap: bool = False) -> Tensor:
    _require_matrices(input)
    dims = shape(input)
    if len(dims) > 2:
        require_same(dims[1:], dims[:-1], "all axes")
    return spans.overwrite_some(input, fill_value)


@rule("diagonal")
def diagonal(input: Tensor, offset: Dim = 0, dim1: Dim = 0, dim2: Dim = 1) -> Tensor:
    old, memory = shape(input), layout(input)
    rows, columns = distinct_axes((dim1, dim2), len(old))
    kept = [axis for axis in range(len(old)) if axis not in (rows, columns)]
    length = smaller(old[rows] + smaller(offset, 0), old[columns] - larger(offset, 0))
    dims = [*(old[axis] for axis in kept), larger(length, 0)]
    if memory is not UNKNOWN_LAYOUT:
        order, strides = order_and_strides(input)
        places = [kept.index(axis) if axis in kept else len(kept) for axis in order]
        steps = [*(strides[axis] for axis in kept), strides[rows] + strides[columns]]
        memory = strided(dims, list(dict.fromkeys(places)), steps)
    view = new_tensor(dims, input.dtype, memory, spans.some_of(span(input)))
    return spans.share_memory(view, input)


@rule("torch.linalg.diagonal")
def last_diagonal(input: Tensor, *, offset: Dim = 0, dim1: Dim = -2, dim2: Dim = -1) -> Tensor:
    return diagonal(input, offset, dim1, dim2)


@rule("diag_embed")
def diag_embed(input: Tensor, offset: Dim = 0, dim1: Dim = -2, dim2: Dim = -1) -> Tensor:
    old = shape(input)
    plane = distinct_axes((dim1, dim2), len(old) + 1)
    side, others = old[-1] + larger(offset, -offset), iter(old)
    dims = [side if axis in plane else next(others) for axis in range(len(old) + 1)]
    return new_tensor(dims, input.dtype, None, _among_zeros(input))


@rule("diagflat")
def diagflat(input: Tensor, offset: Dim = 0) -> Tensor:
    return diag_embed(new_tensor([product(shape(input))], input.dtype), offset)


@rule("diag")
def diag(input: Tensor, diagonal: Dim = 0) -> Tensor:
    rank = len(shape(input))
    require(rank in (1, 2), "diag needs a vector or a matrix, got rank {}", rank)
    if rank == 1:
        return diag_embed(input, diagonal)
    return new_tensor(shape(last_diagonal(input, offset=diagonal)), input.dtype)


@rule("trace")
def trace(input: Tensor) -> Tensor:
    require(len(shape(input)) == 2, "trace needs a matrix, got rank {}", len(shape(input)))
    return new_tensor((), result_dtype(torch.sum, input))


@rule("diff")
def diff(
    input: Tensor,
    n: Dim = 1,
    dim: Dim = -1,
    prepend: Tensor | None = None,
    append: Tensor | None = None,
) -> Tensor:
    if n == 0 and prepend is None and append is None and shape(input):
        return clone(input)
    axis = existing_axis(dim, len(shape(input)))
    require(n >= 0, "the order cannot be negative, got {}", n)
    parts = [part for part in (prepend, input, append) if part is not None]
    for part in parts:
        require(len(shape(part)) == len(shape(input)), "what is added must have the input's rank")
    whole = cat(parts, axis) if len(parts) > 1 else input
    if branch(eq(n, 0)):
        return clone(input)
    dims = with_size(shape(whole), axis, larger(shape(whole)[axis] - n, 0))
    return new_tensor(dims, whole.dtype, pointwise_layout(dims, whole))


@rule("torch.block_diag")
def block_diag(*tensors: Tensor) -> Tensor:
    if not tensors:
        raise NoRule
    for tensor in tensors:
        require(len(shape(tensor)) <= 2, "a block needs rank 2 or less, got {}", len(shape(tensor)))
    sides = zip(*[with_rank(shape(tensor), 2) for tensor in tensors], strict=True)
    return new_tensor([sum(side) for side in sides], common_dtype(tensors))
