"""Broadcasting: two sizes agree when they are equal or one of them is 1."""

from __future__ import annotations

from collections.abc import Sequence

from sizesolver.algebra.expr import Dim
from sizesolver.algebra.logic import any_of, eq
from sizesolver.ir.context import choose, holds, require
from sizesolver.ir.ops import Concern
from sizesolver.rules.api import require_axes


def broadcast(*shapes: Sequence[Dim]) -> tuple[Dim, ...]:
    """The common shape, after requiring that there is one."""
    result = tuple(shapes[0]) if shapes else ()
    for dims in shapes[1:]:
        if not dims or dims == result:
            continue
        rank = max(len(result), len(dims))
        pairs = zip(with_rank(result, rank), with_rank(dims, rank), strict=True)
        result = tuple([_common_size(one, other, axis) for axis, (one, other) in enumerate(pairs)])
    return result


def with_rank(dims: Sequence[Dim], rank: int) -> tuple[Dim, ...]:
    """`dims` with as many leading axes of size 1 as it takes to reach `rank`."""
    return (1,) * (rank - len(dims)) + tuple(dims)


def _common_size(one: Dim, other: Dim, axis: int) -> Dim:
    if other in (one, 1):
        return one
    if one == 1:
        return other
    same, one_stretches, other_stretches = eq(one, other), eq(one, 1), eq(other, 1)
    reason = "sizes {} and {} do not broadcast: they must be equal, or one of them 1"
    agree = any_of(same, one_stretches, other_stretches)
    require(agree, reason, one, other, axis=axis, concern=Concern.BROADCAST)
    if isinstance(other, int):
        return other
    if isinstance(one, int) or holds(any_of(same, other_stretches)):
        return one
    if holds(any_of(same, one_stretches)):
        return other
    return choose(one_stretches, other, one)


def require_stretches(dims: Sequence[Dim], target: Sequence[Dim]) -> None:
    """Require `dims` to broadcast to `target` without enlarging it."""
    if dims == target:
        return
    added = len(target) - len(dims)
    reason = "a tensor of rank {} does not fit into rank {}"
    require_axes(added >= 0, reason, len(dims), len(target))
    for axis, size in enumerate(dims, added):
        if size not in (1, target[axis]):
            reason = "size {} does not stretch to {}: it must be equal, or 1"
            fits = any_of(eq(size, target[axis]), eq(size, 1))
            require(fits, reason, size, target[axis], axis=axis)
