"""Checks on arguments that the layer rules share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

from sizesolver.algebra.expr import Dim
from sizesolver.algebra.logic import Truth, any_of, divides, eq
from sizesolver.ir.context import NoRule, require
from sizesolver.ir.tensor import UNKNOWN_LAYOUT, Layout, layout, shape
from sizesolver.rules.api import require_axes, require_channels
from sizesolver.rules.arguments import as_dims

PerAxis: TypeAlias = "Dim | Sequence[Dim]"


def per_axis(values: Any, count: int) -> tuple[Dim, ...]:
    """A parameter such as `stride`, given once or per axis, for each of `count` axes."""
    dims = as_dims(values)
    if len(dims) == 1:
        return dims * count
    require(len(dims) == count, "a parameter has {} entries for {} axes", len(dims), count)
    return dims


def require_rank(dims: Sequence[Dim], low: int, high: int | None = None) -> None:
    if len(dims) < low or (high is not None and len(dims) > high):
        wanted = f"at least {low}" if high is None else low if low == high else f"{low} to {high}"
        require_axes(False, f"needs a tensor with {wanted} axes, got {{}}", len(dims))


def require_filled(dims: Sequence[Dim], start: int, unless: Truth = False) -> None:
    """Require that no axis from `start` on is empty."""
    for axis in range(start, len(dims)):
        filled = dims[axis] >= 1
        if filled is not True:
            filled = filled if unless is False else any_of(unless, filled)
            require(filled, "needs a size of at least 1, got {}", dims[axis], axis=axis)


def require_count(dims: Sequence[Dim], axis: int, expected: Dim, what: str = "channels") -> None:
    reason = f"expects {{}} {what}, got {{}}"
    require_channels(eq(dims[axis], expected), reason, expected, dims[axis], axis=axis % len(dims))


def require_features(dims: Sequence[Dim], expected: Dim) -> None:
    require_rank(dims, 1)
    require_count(dims, -1, expected, "features")


def require_groups(channels: Dim, groups: Dim, axis: int | None = None) -> None:
    require(groups >= 1, "needs at least one group, got {}", groups)
    reason = "{} channels do not split into {} groups"
    require_channels(divides(groups, channels), reason, channels, groups, axis=axis)


def shared_dtype(first: Tensor, *others: Tensor | None) -> torch.dtype:
    """The dtype of operands that the op will not convert."""
    dtype = first.dtype
    for other in others:
        if other is not None and other.dtype is not dtype:
            if torch.is_autocast_enabled("cpu"):
                return torch.get_autocast_dtype("cpu")
            require(False, f"the operands need one dtype, got {dtype} and {other.dtype}")
    return dtype


def float_dtype(first: Tensor, *others: Tensor | None) -> torch.dtype:
    """As `shared_dtype`. Which other dtypes a kernel takes varies, so torch is left to say."""
    dtype = shared_dtype(first, *others)
    if not dtype.is_floating_point:
        raise NoRule
    return dtype


def contiguous_if_all_are(*tensors: Tensor) -> Layout | None:
    """The output layout of a kernel that follows its operands' strides in ways not modelled."""
    return None if all(layout(tensor) is None for tensor in tensors) else UNKNOWN_LAYOUT


def promoted_float(first: Tensor, *others: Tensor) -> torch.dtype:
    """The dtype of elementwise arithmetic on operands of which the first is floating-point."""
    dtype = float_dtype(first)
    for other in others:
        if other.dtype is not dtype:
            if other.dtype.is_complex or not (shape(first) and shape(other)):
                raise NoRule  # a tensor without axes has less say in the result
            dtype = torch.promote_types(dtype, other.dtype)
    return dtype
