"""Linear layers and the products of vectors and matrices."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from sizesolver.algebra.expr import Dim
from sizesolver.algebra.logic import eq
from sizesolver.ir.context import NoRule, holds, require
from sizesolver.ir.ops import Growth, Role
from sizesolver.ir.tensor import UNKNOWN_LAYOUT, layout, new_tensor, shape
from sizesolver.rules import releases, spans
from sizesolver.rules.api import require_channels, require_same, rules_with
from sizesolver.rules.broadcasting import broadcast, require_stretches
from sizesolver.rules.layouts import loose, settled
from sizesolver.rules.links import MIX, broadcasts, follows, passes, recording
from sizesolver.rules.operands import (
    contiguous_if_all_are,
    float_dtype,
    require_features,
    require_rank,
    shared_dtype,
)
from sizesolver.rules.strides import is_packed

rule = rules_with(keeps_axes=True)


def _require_inner(left: Sequence[Dim], rows: Dim) -> None:
    reason = "multiplies {} columns with {} rows"
    require_channels(eq(left[-1], rows), reason, left[-1], rows, axis=len(left) - 1)


@rule("F.linear", role=Role.FEATURES, growth=Growth.PRODUCT, rows=0)
def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    dims, weights = shape(input), shape(weight)
    require_rank(weights, 1, 2)
    require_features(dims, weights[-1])
    output = dims[:-1] + weights[:-1]
    if bias is not None and (len(weights) == 1 or shape(bias) != weights[:1]):
        if len(weights) == 1 or len(shape(bias)) > 1:
            raise NoRule  # what such a bias may be depends on the kernel that torch picks
        require_stretches(shape(bias), output)
    result = new_tensor(output, shared_dtype(input, weight, bias))
    return follows(result, input, {-1: MIX}) if len(weights) == 2 else result


@rule("bilinear")
def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    left, right, weights = shape(input1), shape(input2), shape(weight)
    require_rank(weights, 3, 3)
    require_features(left, weights[1])
    require_features(right, weights[2])
    require_same(left[:-1], right[:-1], "the inputs")
    if bias is not None:
        require_same(shape(bias), weights[:1], "the bias and the output features")
    result = new_tensor((*left[:-1], weights[0]), shared_dtype(input1, input2, weight, bias))
    return follows(result, input1, {-1: MIX}, exact=False)


@rule("matmul", "Tensor.__matmul__", growth=Growth.PRODUCT, rows=0, sign=ast.MatMult)
@rule("torch.linalg.matmul", growth=Growth.PRODUCT, rows=0)
def matmul(input: Tensor, other: Tensor) -> Tensor:
    left, right = shape(input), shape(other)
    require_rank(left, 1)
    require_rank(right, 1)
    _require_inner(left, right[-2:][0])
    batch = left[:-2] if left[:-2] == right[:-2] else broadcast(left[:-2], right[:-2])
    columns = right[-1:] if len(right) > 1 else ()
    dims = (*batch, *left[-2:-1], *columns)
    # A matrix times a batch may be computed transposed, and then made contiguous.
    memory = loose(None, dims) if len(left) == 2 < len(right) else None
    result, rows = new_tensor(dims, shared_dtype(input, other), memory), len(batch)
    if recording() and min(len(left), len(right)) >= 2:
        for operand, last in ((input, (rows, None)), (other, (None, rows + 1))):
            to = [*range(len(dims) - len(shape(operand)), rows), *last]
            follows(result, operand, to=to, stretches=True)
    return result


@rule("Tensor.__rmatmul__")
def reflected_matmul(input: Tensor, other: Tensor) -> Tensor:
    return matmul(other, input)


def _product_of_ranks(left: Tensor, left_rank: int, right: Tensor, right_rank: int) -> Tensor:
    require_rank(shape(left), left_rank, left_rank)
    require_rank(shape(right), right_rank, right_rank)
    require_same(shape(left)[:-2], shape(right)[:-2], "the batches")
    return matmul(left, right)


@rule("mm", growth=Growth.PRODUCT, rows=0)
def mm(input: Tensor, mat2: Tensor) -> Tensor:
    return _product_of_ranks(input, 2, mat2, 2)


@rule("bmm", growth=Growth.PRODUCT)
def bmm(input: Tensor, mat2: Tensor) -> Tensor:
    return _product_of_ranks(input, 3, mat2, 3)


@rule("mv")
def mv(input: Tensor, vec: Tensor) -> Tensor:
    return _product_of_ranks(input, 2, vec, 1)


@rule("dot")
def dot(input: Tensor, tensor: Tensor) -> Tensor:
    return _product_of_ranks(input, 1, tensor, 1)


@rule("vdot")
def vdot(input: Tensor, other: Tensor) -> Tensor:
    return dot(input, other)


@rule("outer", "ger")
def outer(input: Tensor, vec2: Tensor) -> Tensor:
    require_rank(shape(input), 1, 1)
    require_rank(shape(vec2), 1, 1)
    return new_tensor(shape(input) + shape(vec2), torch.promote_types(input.dtype, vec2.dtype))


@rule("torch.linalg.multi_dot")
def multi_dot(tensors: Sequence[Tensor]) -> Tensor:
    require(len(tensors) >= 2, "needs at least two tensors, got {}", len(tensors))
    for place, tensor in enumerate(tensors):
        require_rank(shape(tensor), 1 if place in (0, len(tensors) - 1) else 2, 2)
    return reduce(matmul, tensors)


@rule("torch._grouped_mm", keeps_axes=False)
def grouped_mm(
    input: Tensor,
    mat2: Tensor,
    offs: Tensor | None = None,
    bias: None = None,
    out_dtype: None = None,
) -> Tensor:
    """Runs of rows, each times a matrix of its own. Offsets out of range raise nothing."""
    left, right, dtype = shape(input), shape(mat2), float_dtype(input, mat2)
    if not releases.has_grouped_mm():
        raise NoRule
    if bias is not None or out_dtype or dtype.itemsize > 4 or len(right) != 3:
        raise NoRule
    if len(left) != (3 if offs is None else 2):
        raise NoRule
    if not all(isinstance(n, int) and n and n * dtype.itemsize % 16 == 0 for n in right[1:]):
        raise NoRule  # the kernel wants strides of whole 16 bytes
    if not (_lies_in(input, range(len(left))) and _lies_in(mat2, (0, 1, 2), (0, 2, 1))):
        raise NoRule
    if offs is None:
        return bmm(input, mat2)
    require(offs.dtype is torch.int32, "the offsets must be int32")
    require_same(shape(offs), right[:1], "the offsets and the matrices")
    _require_inner(left, right[1])
    return new_tensor((left[0], right[2]), dtype)


def _lies_in(tensor: Tensor, *orders: Sequence[int]) -> bool:
    """Whether it is known to be packed in one of these orders."""
    return all(
        layout(each) is not UNKNOWN_LAYOUT and any(holds(is_packed(each, o)) for o in orders)
        for each in settled(tensor)
    )


def _added(input: Tensor, result: Tensor) -> Tensor:
    require_stretches(shape(input), shape(result))
    shared_dtype(input, result)
    return broadcasts(result, input)


@rule("addmm", rows=1)
def addmm(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    return _added(input, mm(mat1, mat2))


@rule("addmv")
def addmv(input: Tensor, mat: Tensor, vec: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    return _added(input, mv(mat, vec))


@rule("addr")
def addr(input: Tensor, vec1: Tensor, vec2: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    if not input.dtype is vec1.dtype is vec2.dtype is float_dtype(input):
        raise NoRule
    total = _added(input, outer(vec1, vec2))
    total.memory = contiguous_if_all_are(input, vec1, vec2)  # type: ignore[attr-defined]
    return total


@rule("baddbmm")
def baddbmm(
    input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Any = 1, alpha: Any = 1
) -> Tensor:
    return _added(input, bmm(batch1, batch2))


@rule("addbmm")
def addbmm(
    input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Any = 1, alpha: Any = 1
) -> Tensor:
    products = bmm(batch1, batch2)
    return _added(input, new_tensor(shape(products)[1:], products.dtype))


def _in_place(added: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def add_in_place(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        total = added(input, *args, **kwargs)
        require_same(shape(input), shape(total), "the sum and the product")
        return passes(spans.overwrite(input, None), *getattr(total, "passages", ()))

    return add_in_place


for _added_product in (addmm, addmv, baddbmm):
    rule(_added_product.__name__ + "_")(_in_place(_added_product))
