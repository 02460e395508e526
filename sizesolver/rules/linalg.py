"""Inverses, decompositions and solvers. Whether a matrix is singular is not a matter of size."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from sizesolver.algebra.expr import Dim
from sizesolver.algebra.logic import all_of, eq
from sizesolver.ir.context import NoRule, branch, current, require, smaller
from sizesolver.ir.tensor import UNKNOWN_LAYOUT, new_tensor, shape
from sizesolver.rules.api import axis_index, rule
from sizesolver.rules.broadcasting import broadcast
from sizesolver.rules.layouts import is_plain
from sizesolver.rules.operands import require_rank, shared_dtype
from sizesolver.rules.strides import following_strides

_LAPACK_DTYPES = (torch.float32, torch.float64, torch.complex64, torch.complex128)
_RETURN_TYPES: Any = torch.return_types  # its type stub leaves out those of torch.linalg


def _matrices(tensor: Tensor) -> tuple[tuple[Dim, ...], Dim, Dim]:
    """The batch, rows and columns of a stack of matrices."""
    dims = shape(tensor)
    require_rank(dims, 2)
    if tensor.dtype not in _LAPACK_DTYPES:
        raise NoRule
    return dims[:-2], dims[-2], dims[-1]


def _square(tensor: Tensor) -> tuple[tuple[Dim, ...], Dim]:
    batch, rows, columns = _matrices(tensor)
    require(eq(rows, columns), "needs square matrices, got {} by {}", rows, columns)
    return batch, rows


def _result(dims: Sequence[Dim], like: Tensor) -> Tensor:
    return new_tensor(dims, like.dtype, UNKNOWN_LAYOUT)  # LAPACK writes column by column


def _spectrum(dims: Sequence[Dim], like: Tensor) -> Tensor:
    return new_tensor(dims, like.dtype.to_real())


@rule("torch.linalg.inv", "inverse")
def inverse(input: Tensor) -> Tensor:
    _square(input)
    return _result(shape(input), input)


@rule("torch.linalg.cholesky")
def cholesky(input: Tensor, *, upper: bool = False) -> Tensor:
    return inverse(input)


@rule("torch.linalg.matrix_power", "matrix_power")
def matrix_power(input: Tensor, n: Dim) -> Tensor:
    return inverse(input)


@rule("torch.linalg.matrix_exp", "matrix_exp")
def matrix_exp(input: Tensor) -> Tensor:
    if len(shape(input)) > 3 and not is_plain(input):
        raise current().untraceable("matrix_exp merges its batch axes with a view")
    return inverse(input)


@rule("torch.linalg.det", "det", "logdet")
def det(input: Tensor) -> Tensor:
    return new_tensor(_square(input)[0], input.dtype)


@rule("torch.linalg.slogdet")
def slogdet(input: Tensor) -> Any:
    sign = det(input)
    return _RETURN_TYPES.linalg_slogdet((sign, _spectrum(shape(sign), input)))


@rule("torch.linalg.eigvalsh")
def eigvalsh(input: Tensor, UPLO: str = "L") -> Tensor:
    batch, size = _square(input)
    return _spectrum((*batch, size), input)


@rule("torch.linalg.eigh")
def eigh(input: Tensor, UPLO: str = "L") -> Any:
    return _RETURN_TYPES.linalg_eigh((eigvalsh(input), _result(shape(input), input)))


@rule("torch.linalg.svdvals")
def svdvals(input: Tensor) -> Tensor:
    batch, rows, columns = _matrices(input)
    return _spectrum((*batch, smaller(rows, columns)), input)


@rule("torch.linalg.svd")
def svd(input: Tensor, full_matrices: bool = True) -> Any:
    batch, rows, columns = _matrices(input)
    rank = smaller(rows, columns)
    left = _result((*batch, rows, rows if full_matrices else rank), input)
    right = _result((*batch, columns if full_matrices else rank, columns), input)
    return _RETURN_TYPES.linalg_svd((left, svdvals(input), right))


@rule("torch.svd", "Tensor.svd")
def torch_svd(input: Tensor, some: bool = True, compute_uv: bool = True) -> Any:
    left, values, right = svd(input, full_matrices=not (some and compute_uv))
    *batch, rows, columns = shape(right)
    return _RETURN_TYPES.svd((left, values, _result((*batch, columns, rows), input)))


@rule("torch.linalg.qr")
def qr(input: Tensor, mode: str = "reduced") -> Any:
    batch, rows, columns = _matrices(input)
    if mode not in ("reduced", "complete", "r"):
        raise NoRule
    inner = rows if mode == "complete" else smaller(rows, columns)
    basis = _result((0,) if mode == "r" else (*batch, rows, inner), input)
    return _RETURN_TYPES.linalg_qr((basis, _result((*batch, inner, columns), input)))


@rule("torch.linalg.pinv", "pinverse")
def pinv(input: Tensor, rcond: Any = None, hermitian: bool = False, **tolerances: Any) -> Tensor:
    if any(isinstance(tolerance, Tensor) for tolerance in (rcond, *tolerances.values())):
        raise NoRule
    if hermitian:
        return inverse(input)
    batch, rows, columns = _matrices(input)
    return _result((*batch, columns, rows), input)


@rule("torch.linalg.solve")
def solve(A: Tensor, B: Tensor, *, left: bool = True) -> Tensor:
    batch, size = _square(A)
    sides = shape(B)
    require_rank(sides, 1)
    one_each = len(sides) == len(batch) + 1 and all_of(*map(eq, sides, (*batch, size)))
    if len(sides) > 1 and not branch(one_each):
        return solve_triangular(A, B, upper=True, left=left)
    if not left:
        raise NoRule
    require(eq(sides[-1], size), "has {} equations, but {} right-hand values", size, sides[-1])
    shared_dtype(A, B)
    return _result((*batch, size), A)


@rule("torch.linalg.solve_triangular")
def solve_triangular(
    input: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    batch, size = _square(input)
    others, rows, columns = _matrices(B)
    given = rows if left else columns
    require(eq(given, size), "has {} equations, but {} right-hand values", size, given)
    if input.dtype is not B.dtype:
        raise NoRule
    return _result((*broadcast(batch, others), rows, columns), input)


@rule("torch.linalg.cross")
def cross(input: Tensor, other: Tensor, *, dim: Dim = -1) -> Tensor:
    left, right = shape(input), shape(other)
    require_rank(left, 1)
    require_rank(right, len(left), len(left))
    axis = axis_index(dim, len(left))
    for size in (left[axis], right[axis]):
        require(eq(size, 3), "a cross product needs 3 coordinates, got {}", size, axis=axis)
    result = new_tensor(broadcast(left, right), shared_dtype(input, other))
    return following_strides(result, input, other)


@rule("cross")
def torch_cross(input: Tensor, other: Tensor, dim: Dim | None = None) -> Tensor:
    if dim is None:  # the first axis of size 3
        dim = next((axis for axis, size in enumerate(shape(input)) if branch(eq(size, 3))), -1)
    return cross(input, other, dim=dim)
