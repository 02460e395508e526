"""Reading the sizes and axes that torch accepts in several spellings."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from sizesolver.algebra.expr import Dim, Expr
from sizesolver.algebra.logic import Truth, any_of, eq, negate
from sizesolver.ir.context import NoRule, holds, require
from sizesolver.ir.tensor import only_value, shape
from sizesolver.rules.api import axis_index


def as_dim(value: Any) -> Dim:
    """An integer argument, which may come as a tensor of one known element."""
    if isinstance(value, int | Expr):
        return value
    if (
        isinstance(value, Tensor)
        and not value.dtype.is_floating_point
        and all(size == 1 for size in shape(value))
    ):
        number = only_value(value)
        if number is not None:
            return number
    raise NoRule


def as_dims(*values: Any) -> tuple[Dim, ...]:
    """Integers given one by one, or as one sequence."""
    if len(values) == 1 and isinstance(values[0], tuple | list):
        values = tuple(values[0])
    return tuple([value if type(value) is int else as_dim(value) for value in values])


def new_sizes(*values: Any) -> tuple[Dim, ...]:
    """The sizes of a tensor that is to be made."""
    dims = as_dims(*values)
    for axis, size in enumerate(dims):
        require(size >= 0, "a size cannot be negative, got {}", size, axis=axis)
    return dims


def distinct_axes(axes: Any, rank: int) -> list[int]:
    """One axis or several, as indices."""
    found = [axis_index(axis, rank) for axis in as_dims(axes)]
    require(len(set(found)) == len(found), "an axis is named twice")
    return found


def possibly(condition: Truth) -> Truth:
    """`condition`, or False if it never holds, so that a corner case does not couple the axes."""
    return condition if isinstance(condition, bool) or not holds(negate(condition)) else False


def is_empty(dims: Sequence[Dim]) -> Truth:
    """Whether a tensor with these sizes has no elements."""
    return any_of(*[possibly(eq(size, 0)) for size in dims])


def with_size(dims: Sequence[Dim], axis: int, size: Dim) -> tuple[Dim, ...]:
    return (*dims[:axis], size, *dims[axis + 1 :])
