"""Inverses, decompositions and solvers. Whether a matrix is singular is not a matter of size."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from sizesolver.algebra.expr import Dim
from sizesolver.algebra.logic import all_of, eq, negate
from sizesolver.ir.context import NoRule, branch, current, holds, require, smaller
from sizesolver.ir.tensor import UNKNOWN_LAYOUT, new_tensor, shape
from sizesolver.rules.api import axis_index, require_same, rule
from sizesolver.rules.arguments import is_empty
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


@rule("slogdet")
def torch_slogdet(input: Tensor) -> Any:
    return _RETURN_TYPES.slogdet(tuple(slogdet(input)))


def _codes(matrices: Tensor, *sizes: Dim) -> Tensor:
    """What LAPACK reports for each matrix."""
    return new_tensor((*shape(matrices)[:-2], *sizes), torch.int32)


@rule("torch.linalg.inv_ex")
def inv_ex(input: Tensor, *, check_errors: bool = False) -> Any:
    return _RETURN_TYPES.linalg_inv_ex((inverse(input), _codes(input)))


@rule("torch.linalg.cholesky_ex")
def cholesky_ex(input: Tensor, *, upper: bool = False, check_errors: bool = False) -> Any:
    return _RETURN_TYPES.linalg_cholesky_ex((inverse(input), _codes(input)))


@rule("cholesky_inverse")
def cholesky_inverse(input: Tensor, upper: bool = False) -> Tensor:
    return inverse(input)


@rule("torch.linalg.eigvals")
def eigvals(input: Tensor) -> Tensor:
    batch, size = _square(input)
    return new_tensor((*batch, size), input.dtype.to_complex())


@rule("torch.linalg.eig")
def eig(input: Tensor) -> Any:
    values = eigvals(input)
    return _RETURN_TYPES.linalg_eig((values, _result(shape(input), values)))


@rule("torch.linalg.cond")
def cond(input: Tensor, p: Any = None) -> Tensor:
    if p not in (None, 2, -2, 1, -1, "fro", "nuc", math.inf, -math.inf):
        raise NoRule
    if not holds(negate(is_empty(shape(input)))):
        raise NoRule
    return _spectrum((_matrices if p in (None, 2, -2) else _square)(input)[0], input)


@rule("torch.linalg.matrix_rank")
def matrix_rank(input: Tensor, *args: Any, **options: Any) -> Tensor:
    *batch, _, _ = shape(pinv(input, *args, **options))
    return new_tensor(batch, torch.int64, UNKNOWN_LAYOUT)


@rule("torch.linalg.lu_factor_ex")
def lu_factor_ex(input: Tensor, *, pivot: bool = True, check_errors: bool = False) -> Any:
    _, rows, columns = _matrices(input)
    if not pivot:
        raise NoRule
    factors, pivots = _result(shape(input), input), _codes(input, smaller(rows, columns))
    return _RETURN_TYPES.linalg_lu_factor_ex((factors, pivots, _codes(input)))


@rule("torch.linalg.lu_factor")
def lu_factor(input: Tensor, *, pivot: bool = True) -> Any:
    return _RETURN_TYPES.linalg_lu_factor(lu_factor_ex(input, pivot=pivot)[:2])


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


@rule("torch.linalg.solve_ex")
def solve_ex(A: Tensor, B: Tensor, *, left: bool = True, check_errors: bool = False) -> Any:
    return _RETURN_TYPES.linalg_solve_ex((solve(A, B, left=left), _codes(A)))


@rule("cholesky_solve")
def cholesky_solve(input: Tensor, input2: Tensor, upper: bool = False) -> Tensor:
    return solve_triangular(input2, input, upper=upper)


@rule("torch.linalg.lu_solve")
def lu_solve(
    LU: Tensor, pivots: Tensor, B: Tensor, *, left: bool = True, adjoint: bool = False
) -> Tensor:
    batch, size = _square(LU)
    require(pivots.dtype is torch.int32, "the pivots must be int32")
    require_same(shape(pivots), (*batch, size), "the pivots and the rows")
    return solve_triangular(LU, B, upper=True, left=left)


@rule("torch.linalg.lstsq")
def lstsq(input: Tensor, b: Tensor, rcond: Any = None, *, driver: str | None = None) -> Any:
    """With the other drivers, the data decides whether there are residuals."""
    batch, rows, columns = _matrices(input)
    sides = shape(b)
    if driver not in (None, "gelsy") or not holds(negate(is_empty((*shape(input), *sides)))):
        raise NoRule
    if len(sides) != len(batch) + 2 and (batch or len(sides) != 1):
        raise NoRule
    others, given, count = _matrices(b) if len(sides) > 1 else ((), sides[0], None)
    require(eq(given, rows), "has {} equations, but {} right-hand values", rows, given)
    dims = (columns,) if count is None else (*broadcast(batch, others), columns, count)
    dtype = shared_dtype(input, b)
    residuals, values = (new_tensor((0,), dtype.to_real()) for _ in range(2))
    ranks = new_tensor(batch, torch.int64)
    return _RETURN_TYPES.linalg_lstsq((_result(dims, input), residuals, ranks, values))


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
