"""Triangles, diagonals and differences between neighbours."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from sizesolver.algebra.expr import Dim, product
from sizesolver.algebra.logic import eq
from sizesolver.ir.context import NoRule, branch, larger, require, smaller
from sizesolver.ir.moves import Slide, Window
from sizesolver.ir.ops import Growth
from sizesolver.ir.tensor import Layout, Span, Values, layout, new_tensor, shape, share_memory, span
from sizesolver.rules import spans
from sizesolver.rules.api import require_axes, require_same, rules_with
from sizesolver.rules.arguments import as_dim, distinct_axes, new_sizes, with_size
from sizesolver.rules.axes import existing_axis, window
from sizesolver.rules.broadcasting import with_rank
from sizesolver.rules.casts import clone
from sizesolver.rules.dtypes import common_dtype, result_dtype
from sizesolver.rules.joining import cat
from sizesolver.rules.layouts import as_view
from sizesolver.rules.links import PICK, follows
from sizesolver.rules.operands import require_rank
from sizesolver.rules.strides import order_and_strides, pointwise_result, strided

rule = rules_with(growth=Growth.GIVEN)


def _among_zeros(input: Tensor) -> Values | None:
    return spans.union([span(input), Span(0, 0)])


@rule("tril", "triu")
def triangle(input: Tensor, diagonal: Dim = 0) -> Tensor:
    require_rank(shape(input), 2)
    result = new_tensor(shape(input), input.dtype, None, _among_zeros(input))
    return follows(result, input, exact=False)


@rule("tril_", "triu_")
def triangle_(input: Tensor, diagonal: Dim = 0) -> Tensor:
    require_rank(shape(input), 2)
    return follows(spans.overwrite_some(input, 0), input, exact=False)


@rule("torch.tril_indices")
def tril_indices(row: Any, col: Any, offset: Any = 0, **options: Any) -> Tensor:
    (rows, columns), offset = new_sizes(row, col), as_dim(offset)
    dtype = options.get("dtype") or torch.int64
    if dtype not in (torch.int64, torch.int32):
        raise NoRule

    def unbounded(shift: Dim) -> Dim:
        """The elements on and below diagonal `shift`, if the rows never ended."""
        last, first = larger(rows + shift, 0), larger(shift, 0)
        return (last * (last + 1) - first * (first + 1)) // 2

    count = unbounded(offset) - unbounded(offset - columns)
    return new_tensor((2, count), dtype, None, Span(0, larger(rows, columns) - 1, attained=False))


@rule("torch.triu_indices")
def triu_indices(row: Any, col: Any, offset: Any = 0, **options: Any) -> Tensor:
    return tril_indices(col, row, -as_dim(offset), **options)


@rule("fill_diagonal_")
def fill_diagonal_(input: Tensor, fill_value: float | Dim, wrap: bool = False) -> Tensor:
    require_rank(shape(input), 2)
    dims = shape(input)
    if len(dims) > 2:
        require_same(dims[1:], dims[:-1], "all axes")
    return spans.overwrite_some(input, fill_value)


@rule("diagonal", copies=True)
def diagonal(input: Tensor, offset: Dim = 0, dim1: Dim = 0, dim2: Dim = 1) -> Tensor:
    old = shape(input)
    rows, columns = distinct_axes((dim1, dim2), len(old))
    kept = [axis for axis in range(len(old)) if axis not in (rows, columns)]
    length = smaller(old[rows] + smaller(offset, 0), old[columns] - larger(offset, 0))
    dims = [*(old[axis] for axis in kept), larger(length, 0)]

    def laid_out(input: Tensor) -> Layout | None:
        order, strides = order_and_strides(input)
        places = [kept.index(axis) if axis in kept else len(kept) for axis in order]
        steps = [*(strides[axis] for axis in kept), strides[rows] + strides[columns]]
        return strided(dims, list(dict.fromkeys(places)), steps)

    view = new_tensor(dims, input.dtype, None, spans.some_of(span(input)))
    return share_memory(as_view(view, input, laid_out), input)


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
    require_rank(shape(input), 1, 2)
    if len(shape(input)) == 1:
        return diag_embed(input, diagonal)
    return new_tensor(shape(last_diagonal(input, offset=diagonal)), input.dtype)


@rule("trace", growth=Growth.ANY)
def trace(input: Tensor) -> Tensor:
    require_axes(len(shape(input)) == 2, "trace needs a matrix, got rank {}", len(shape(input)))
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
    axis = existing_axis(dim, rank := len(shape(input)))
    require(n >= 0, "the order cannot be negative, got {}", n)
    parts = [part for part in (prepend, input, append) if part is not None]
    for part in parts:
        require_rank(shape(part), rank, rank)
    whole = cat(parts, axis) if len(parts) > 1 else input
    if branch(eq(n, 0)):
        return clone(input)
    dims = with_size(shape(whole), axis, larger(shape(whole)[axis] - n, 0))
    part = window(whole, range(len(dims)), {axis: (0, dims[axis], 1)}) if layout(whole) else whole
    result = pointwise_result(dims, whole.dtype, None, part, part)
    size = shape(input)[axis]
    move = Slide(Window(1 + size - dims[axis]), size, dims[axis]) if whole is input else PICK
    for operand in parts:
        follows(result, operand, {axis: move}, exact=False)
    return result


@rule("torch.block_diag")
def block_diag(*tensors: Tensor) -> Tensor:
    if not tensors:
        raise NoRule
    for tensor in tensors:
        require_rank(shape(tensor), 0, 2)
    sides = zip(*[with_rank(shape(tensor), 2) for tensor in tensors], strict=True)
    return new_tensor([sum(side) for side in sides], common_dtype(tensors))
