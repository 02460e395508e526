"""Distances and similarities between vectors."""

from __future__ import annotations

import torch
from torch import Tensor

from sizesolver.algebra.expr import Dim
from sizesolver.algebra.logic import eq
from sizesolver.ir.context import NoRule, require
from sizesolver.ir.tensor import new_tensor, shape
from sizesolver.rules.api import axis_index, rules_with
from sizesolver.rules.broadcasting import broadcast
from sizesolver.rules.linear import dot
from sizesolver.rules.links import follows
from sizesolver.rules.operands import float_dtype, promoted_float, require_rank

rule = rules_with(keeps_axes=True)


def _reduced(
    one: Tensor, other: Tensor, dtype: torch.dtype, axis: Dim, keepdim: bool = False
) -> Tensor:
    dims = broadcast(shape(one), shape(other))
    index = axis_index(axis, len(dims))
    sizes = (*dims[:index], *([1] if keepdim and dims else []), *dims[index + 1 :])
    result = new_tensor(sizes, dtype)
    to = [None if a == index else a - (a > index and not keepdim) for a in range(len(dims))]
    for operand in (one, other):
        follows(result, operand, to=to[len(dims) - len(shape(operand)) :], stretches=True)
    return result


@rule("cosine_similarity")
def cosine_similarity(x1: Tensor, x2: Tensor, dim: Dim = 1, eps: float = 1e-8) -> Tensor:
    return _reduced(x1, x2, promoted_float(x1, x2), dim)


@rule("torch.linalg.vecdot")
def vecdot(x: Tensor, y: Tensor, *, dim: Dim = -1) -> Tensor:
    dtype = float_dtype(x, y)
    if len(shape(x)) == len(shape(y)) == 1:
        return dot(x, y)
    return _reduced(x, y, dtype, dim)


@rule("pairwise_distance")
def pairwise_distance(
    x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Tensor:
    dims = broadcast(shape(x1), shape(x2))
    if dims and not 0 <= p < torch.inf:
        require(dims[-1] >= 1, "this norm needs at least one value", axis=len(dims) - 1)
    return _reduced(x1, x2, promoted_float(x1, x2), -1, keepdim)


@rule("torch.cdist")
def cdist(x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: str = "") -> Tensor:
    left, right = shape(x1), shape(x2)
    require_rank(left, 2)
    require_rank(right, 2)
    require(p >= 0, "p must not be negative")
    if x1.dtype is not x2.dtype:
        raise NoRule
    reason = "the points need the same number of coordinates, got {} and {}"
    require(eq(left[-1], right[-1]), reason, left[-1], right[-1], axis=len(left) - 1)
    return new_tensor((*broadcast(left[:-2], right[:-2]), left[-2], right[-2]), float_dtype(x1))


@rule("pdist", keeps_axes=False)
def pdist(input: Tensor, p: float = 2.0) -> Tensor:
    require_rank(shape(input), 2, 2)
    require(p >= 0, "p must not be negative")
    points = shape(input)[0]
    return new_tensor([points * (points - 1) // 2], float_dtype(input))
