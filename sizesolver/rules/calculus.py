"""Integrals, derivatives and covariances of sampled values."""

from typing import Any

from torch import Tensor

from sizesolver.algebra.expr import Dim
from sizesolver.algebra.logic import eq, ne, negate
from sizesolver.ir.context import NoRule, branch, holds, require
from sizesolver.ir.tensor import UNKNOWN_LAYOUT, new_tensor, shape, tensors_in
from sizesolver.rules.api import axis_index, rules_with
from sizesolver.rules.arguments import distinct_axes, is_empty, with_size
from sizesolver.rules.broadcasting import broadcast
from sizesolver.rules.operands import float_dtype, promoted_float, require_rank

rule = rules_with(keeps_axes=True)


def _intervals(y: Tensor, x: Tensor | None, dim: Dim) -> tuple[tuple[Dim, ...], int]:
    """The shape of the areas between neighbouring samples, and their axis."""
    dims = shape(y)
    if not dims or not holds(negate(is_empty(dims))):
        raise NoRule
    axis = axis_index(dim, len(dims))
    areas = with_size(dims, axis, dims[axis] - 1)
    if x is None:
        return areas, axis
    points = shape(x)
    if len(points) == 1:
        reason = "has {} samples, but {} points"
        require(eq(points[0], dims[axis]), reason, dims[axis], points[0], axis=axis)
        return areas, axis
    if len(points) != len(dims) or not holds(negate(is_empty(points))):
        raise NoRule
    return tuple(broadcast(areas, with_size(points, axis, points[axis] - 1))), axis


@rule("torch.trapezoid", "torch.trapz")
def trapezoid(y: Tensor, x: Tensor | None = None, *, dx: Any = None, dim: Dim = -1) -> Tensor:
    areas, axis = _intervals(y, x, dim)
    dtype = promoted_float(y, *tensors_in(x))
    return new_tensor(areas[:axis] + areas[axis + 1 :], dtype, UNKNOWN_LAYOUT)


@rule("torch.cumulative_trapezoid", keeps_axes=False)
def cumulative_trapezoid(
    y: Tensor, x: Tensor | None = None, *, dx: Any = None, dim: Dim = -1
) -> Tensor:
    return new_tensor(_intervals(y, x, dim)[0], promoted_float(y, *tensors_in(x)))


@rule("torch.gradient")
def gradient(
    input: Tensor, *, spacing: Any = None, dim: Any = None, edge_order: int = 1
) -> tuple[Tensor, ...]:
    dims, dtype = shape(input), float_dtype(input)
    if not dims or edge_order not in (1, 2) or tensors_in(spacing):
        raise NoRule
    axes = range(len(dims)) if dim is None else distinct_axes(dim, len(dims))
    if isinstance(spacing, tuple | list) and len(spacing) != len(axes):
        raise NoRule
    for axis in axes:
        reason = "needs a size of at least {}, got {}"
        require(dims[axis] > edge_order, reason, edge_order + 1, dims[axis], axis=axis)
    return tuple(new_tensor(dims, dtype, UNKNOWN_LAYOUT) for _ in axes)


@rule("cov", "corrcoef")
def covariance(
    input: Tensor, *, correction: Dim = 1, fweights: None = None, aweights: None = None
) -> Tensor:
    dims, dtype = shape(input), float_dtype(input)
    if fweights is not None or aweights is not None:
        raise NoRule  # their values are checked
    require_rank(dims, 0, 2)
    is_matrix = len(dims) == 2 and branch(ne(dims[0], 1))
    return new_tensor((dims[0], dims[0]) if is_matrix else (), dtype, UNKNOWN_LAYOUT)
