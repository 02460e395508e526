"""`view`, `reshape` and their relatives: the same elements under other sizes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from sizesolver.algebra.expr import Dim, cancel, product
from sizesolver.algebra.logic import Truth, all_of, any_of, divides, eq, ne
from sizesolver.algebra.proportions import cancel_proportional
from sizesolver.ir.context import NoRule, branch, current, holds, require
from sizesolver.ir.moves import Passage, Regroup, Whole
from sizesolver.ir.ops import Growth, Role
from sizesolver.ir.tensor import (
    UNKNOWN_LAYOUT,
    Layout,
    ShapeTensor,
    Values,
    layout,
    new_tensor,
    shape,
    share_memory,
)
from sizesolver.rules import cells
from sizesolver.rules.api import axis_index, rules_with
from sizesolver.rules.arguments import as_dims, is_empty
from sizesolver.rules.layouts import (
    Decide,
    Layouts,
    agreed,
    as_view,
    if_decidable,
    is_plain,
    loose,
    settle_later,
)
from sizesolver.rules.links import passes
from sizesolver.rules.strides import (
    continues,
    continues_after,
    dense,
    equal_products,
    is_contiguous,
    order_and_strides,
    strided,
)

rule = rules_with(growth=Growth.NEVER)


def _resolve(count: Dim, target: Sequence[Dim]) -> tuple[tuple[Dim, ...], int | None]:
    """The sizes that hold `count` elements, and which of them was left to be inferred."""
    dims, inferred = list(target), None
    for axis, size in enumerate(target):
        if not holds(size >= 0):
            require(size >= -1, "a size cannot be negative, got {}", size)
            if branch(eq(size, -1)):
                require(inferred is None, "only one size can be left as -1")
                dims[axis], inferred = 1, axis
    known = product(dims)
    if inferred is None:
        reason = "the new shape holds {} elements, but the input has {}"
        require(equal_products(count, known), reason, known, count)
        return tuple(dims), None
    for size in dims:
        require(size >= 1, "-1 cannot be inferred beside a size of {}", size)
    top, bottom = cancel_proportional(count, known, holds)
    require(divides(bottom, top), "{} elements do not split into rows of {}", count, known)
    dims[inferred] = top // bottom
    return tuple(dims), inferred


def _cuts(old: Sequence[Dim], at: int, new: Sequence[Dim], inferred: int | None) -> list[Truth]:
    """For each place in `new`, whether it parts the elements as place `at` in `old` does."""
    before, after = product(old[:at]), product(old[at:])
    # The side without the inferred size has the simpler formula.
    return [
        eq(*cancel(before, product(new[:place])))
        if inferred is None or place <= inferred
        else eq(*cancel(after, product(new[place:])))
        for place in range(len(new) + 1)
    ]


def _matching_cut(
    old: Sequence[Dim], at: int, new: Sequence[Dim], inferred: int | None, decide: Decide
) -> int | None:
    """The first place in `new` that matches, or None."""
    cuts = _cuts(old, at, new, inferred)
    if True in cuts:
        place = cuts.index(True)
    else:
        simple_first = sorted(range(len(cuts)), key=lambda at: if_decidable(cuts[at]) != cuts[at])
        place = next((place for place in simple_first if decide(cuts[place])), -1)
    while place > 0 and new[place - 1] == 1:
        place -= 1
    return None if place < 0 else place


def _view_layout(
    input: Tensor, dims: Sequence[Dim], inferred: int | None, decide: Decide
) -> Layout | bool | None:
    """The layout of the view, or False if there is not one for all sizes.

    Runs of axes without a break in memory are regrouped freely; no new axis may cross a break.
    """
    old = shape(input)
    order, strides = order_and_strides(input)
    long = [axis for axis, size in enumerate(old) if not decide(eq(size, 1))]
    if not long or 0 in old:
        return None
    plain = tuple(size if axis in long else 1 for axis, size in enumerate(old))
    ends: list[tuple[int, int]] = []  # per run: its innermost axis, and its end in the new sizes
    for outer, inner in pairwise(long):
        if not decide(continues(input, outer, inner)):
            place = _matching_cut(old, outer + 1, dims, inferred, decide)
            if place is None and plain != old:
                place = _matching_cut(plain, outer + 1, dims, inferred, decide)
            if place is None or (ends and place < ends[-1][1]):
                return False
            ends.append((outer, place))
    ends.append((long[-1], len(dims)))
    new_strides: list[Dim] = [1] * len(dims)
    runs, start = {}, 0
    for axis, end in ends:
        step = strides[axis]
        for place in reversed(range(start, end)):
            new_strides[place] = step
            step *= dims[place]
        runs[axis], start = range(start, end), end
    new_order = [place for axis in order for place in runs.get(axis, ())]
    memory = layout(input)
    if memory is not None and memory.strides is None:
        return dense(new_order)
    return strided(dims, new_order, new_strides)


def _ways_to_view(input: Tensor, dims: Sequence[Dim], inferred: int | None) -> list[Truth]:
    """For each axis but the last, the condition on which a view gets past its end.

    For an unknown layout, that is the condition that will do for any layout.
    """
    old, ways = shape(input), []
    for axis in range(len(old) - 1):
        if layout(input) is UNKNOWN_LAYOUT:
            joined = any_of(eq(old[axis], 1), all_of(*[eq(size, 1) for size in old[axis + 1 :]]))
        else:
            joined = continues_after(input, axis, range(axis + 1, len(old)))
        if joined is not True:  # the cuts at the ends are covered by size 1
            joined = any_of(joined, *_cuts(old, axis + 1, dims, inferred)[1:-1], is_empty(old))
        ways.append(joined)
    return ways


def _require_viewable(input: Tensor, dims: Sequence[Dim], inferred: int | None) -> None:
    def works(known: Tensor) -> Truth | None:
        ways = _ways_to_view(known, dims, inferred)
        if all(holds(if_decidable(way)) for way in ways):
            return True
        if layout(known) is UNKNOWN_LAYOUT:
            return None
        return _layout_at_all_sizes(known, dims, inferred) is not UNKNOWN_LAYOUT or all_of(*ways)

    if works(input) is True:
        return
    known, condition = agreed(input, works, "whether a view works")
    if condition is not True:
        reason = (
            "view cannot merge an axis of size {} with the next: they are apart in memory "
            "(reshape would copy)"
        )
        for axis, way in enumerate(_ways_to_view(known, dims, inferred)):
            require(way, reason, shape(input)[axis], axis=axis)


def _layout_at_all_sizes(input: Tensor, dims: Sequence[Dim], inferred: int | None) -> Layout | None:
    """The layout of the view, if there is one that does not depend on the sizes."""
    if layout(input) is UNKNOWN_LAYOUT:
        return UNKNOWN_LAYOUT
    if is_plain(input):
        return _repacked(input, dims)
    found = _view_layout(input, dims, inferred, lambda condition: holds(if_decidable(condition)))
    return UNKNOWN_LAYOUT if isinstance(found, bool) else loose(found, dims)


def _repacked(input: Tensor, dims: Sequence[Dim]) -> Layout | None:
    """A view of a contiguous tensor. Only last axes of size 1 hand down an odd stride."""
    ends = [ne(size, 1) for size in (*shape(input)[-1:], *dims[-1:])]
    return None if layout(input) is None or holds(any_of(*ends)) else loose(None, dims)


def _reshaped(dims: Sequence[Dim], inferred: int | None, decide: Decide, input: Tensor) -> Layouts:
    """The layout that `reshape` gives, which copies only at the sizes where it has to."""
    memory, old = layout(input), shape(input)
    if memory is None or memory is UNKNOWN_LAYOUT:
        return [memory]
    if decide(is_contiguous(input)):
        return [_repacked(input, dims)]
    ways = all_of(*_ways_to_view(input, dims, inferred))
    if not decide(if_decidable(ways, True)):
        return [None]
    shown = [1 if decide(eq(size, 1)) else size for size in dims]
    found = _view_layout(input, shown, inferred, decide)
    if isinstance(found, bool):
        return [None]
    return [loose(found, dims) if shown[-1] == 1 and decide(eq(old[-1], 1)) else found]


def _values(input: Tensor, dims: Sequence[Dim]) -> Values | None:
    return cells.regrouped(cells.known(input), shape(input), dims)


def regrouped(
    input: Tensor, dims: Sequence[Dim], inferred: int | None = None, *, may_copy: bool = True
) -> ShapeTensor:
    """`input` under sizes that are known to hold as many elements."""
    result = share_memory(new_tensor(dims, input.dtype, None, _values(input, dims)), input)
    result.elements_of = input
    if layout(input) is not None:
        result.memory = _layout_at_all_sizes(input, dims, inferred)
        if result.memory is UNKNOWN_LAYOUT and not may_copy:
            _require_viewable(input, dims, inferred)
        if result.memory is not None:
            settle_later(result, partial(_reshaped, dims, inferred), input)
    return result


def _stated(result: Tensor, input: Tensor) -> Tensor:
    before, after = shape(input), shape(result)
    link = Whole.SAME if before == after else Regroup(before, after)
    return passes(result, Passage(input, (link,)))


def _reshape(input: Tensor, target: tuple[Dim, ...], *, may_copy: bool) -> Tensor:
    current().reshaping(input, target)
    dims, inferred = _resolve(product(shape(input)), target)
    return _stated(regrouped(input, dims, inferred, may_copy=may_copy), input)


@rule("Tensor.view", role=Role.RESHAPE, may_alias=True)
def view(input: Tensor, *sizes: Any, size: Any = None, dtype: Any = None) -> Tensor:
    if sizes and isinstance(sizes[0], torch.dtype):
        dtype = sizes[0]
    if dtype is None:
        return _reshape(input, as_dims(*sizes or [size]), may_copy=False)
    if dtype.itemsize != input.dtype.itemsize:
        raise NoRule
    result = share_memory(as_view(new_tensor(shape(input), dtype), input, layout), input)
    result.reinterprets = True
    return result


@rule("reshape", role=Role.RESHAPE)
def reshape(input: Tensor, *sizes: Any, shape: Any = None) -> Tensor:
    return _reshape(input, as_dims(*sizes or [shape]), may_copy=True)


@rule("view_as", reads=slice(1))
def view_as(input: Tensor, other: Tensor) -> Tensor:
    return _reshape(input, shape(other), may_copy=False)


@rule("reshape_as", reads=slice(1))
def reshape_as(input: Tensor, other: Tensor) -> Tensor:
    return _reshape(input, shape(other), may_copy=True)


@rule("flatten", role=Role.FLATTEN)
def flatten(input: Tensor, start_dim: Dim = 0, end_dim: Dim = -1) -> Tensor:
    old = shape(input)
    first, last = axis_index(start_dim, len(old)), axis_index(end_dim, len(old))
    require(first <= last, "the first axis to flatten, {}, comes after the last, {}", first, last)
    dims = (*old[:first], product(old[first : last + 1]), *old[last + 1 :])
    current().reshaping(input, dims)
    return _stated(input if old and first == last else regrouped(input, dims), input)


@rule("ravel")
def ravel(input: Tensor) -> Tensor:
    dims = (product(shape(input)),)
    current().reshaping(input, dims)
    result = new_tensor(dims, input.dtype, None, _values(input, dims))
    return _stated(share_memory(result, input), input)


@rule("unflatten")
def unflatten(input: Tensor, dim: Dim, sizes: Any) -> Tensor:
    old, parts = shape(input), as_dims(sizes)
    require(bool(old and parts), "unflatten needs an axis and at least one size")
    axis = axis_index(dim, len(old))
    parts, inferred = _resolve(old[axis], parts)
    dims = (*old[:axis], *parts, *old[axis + 1 :])
    return _stated(regrouped(input, dims, None if inferred is None else axis + inferred), input)
