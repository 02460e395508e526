"""`view`, `reshape` and their relatives: the same elements under other sizes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from sizesolver.algebra.expr import cancel
from sizesolver.algebra.logic import All, AnyOf, Compare
from sizesolver.algebra.proportions import cancel_proportional
from sizesolver.rules import spans
from sizesolver.rules.api import (
    UNKNOWN_LAYOUT,
    Dim,
    Layout,
    NoRule,
    Truth,
    Values,
    all_of,
    any_of,
    assume,
    axis_index,
    branch,
    divides,
    eq,
    holds,
    layout,
    negate,
    new_tensor,
    product,
    require,
    rule,
    shape,
    span,
)
from sizesolver.rules.arguments import as_dims, is_empty
from sizesolver.rules.strides import (
    continues,
    continues_after,
    dense,
    equal_products,
    is_packed,
    is_unsettled,
    order_and_strides,
    settle_later,
    settled,
    strided,
)
from sizesolver.trace.context import current

Decide = Callable[[Truth], bool]


def _if_decidable(condition: Truth, otherwise: bool = False) -> Truth:
    """`condition`, with `otherwise` for each part that the solver might not decide."""
    if isinstance(condition, bool) or condition.linear:
        return condition
    if isinstance(condition, Compare) and int in (type(condition.left), type(condition.right)):
        return condition  # a product against a number comes down to that number's divisors
    if isinstance(condition, All | AnyOf):
        join = all_of if isinstance(condition, All) else any_of
        return join(*[_if_decidable(member, otherwise) for member in condition.members])
    return otherwise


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
        if product(old) == product(new):  # then a cut that is not spelt alike is hardly one
            cuts = [*map(_if_decidable, cuts)]
        place = next((place for place, cut in enumerate(cuts) if decide(cut)), -1)
    while place > 0 and new[place - 1] == 1:
        place -= 1
    return None if place < 0 else place


def _view_layout(
    input: Tensor, dims: Sequence[Dim], inferred: int | None, decide: Decide = holds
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


def _ways_to_view(input: Tensor, dims: Sequence[Dim], inferred: int | None) -> list[list[Truth]]:
    """For each axis but the last, the conditions of which a view needs one."""
    old = shape(input)
    return [
        [
            continues_after(input, axis, range(axis + 1, len(old))),
            *_cuts(old, axis + 1, dims, inferred)[1:-1],  # the ends are covered by size 1
        ]
        for axis in range(len(old) - 1)
    ]


def _require_viewable(input: Tensor, dims: Sequence[Dim], inferred: int | None) -> None:
    old = shape(input)
    empty = is_empty(old)
    for axis, ways in enumerate(_ways_to_view(input, dims, inferred)):
        require(
            any_of(empty, *ways),
            "view cannot merge an axis of size {} with the next: they are apart in memory "
            "(reshape would copy)",
            old[axis],
            axis=axis,
            certain=not current().layouts_vary,
        )


def _exact_layout(input: Tensor, dims: Sequence[Dim], inferred: int | None) -> Layout | None:
    """The layout that `reshape` gives, branching on the sizes at which it need not copy."""
    memory, old = layout(input), shape(input)
    if memory is None or memory is UNKNOWN_LAYOUT:
        return memory
    found = _view_layout(input, dims, inferred)
    if found is False:
        needs = [
            _if_decidable(any_of(*ways), True) for ways in _ways_to_view(input, dims, inferred)
        ]
        packed = any_of(_if_decidable(is_packed(input, range(len(old)))), is_empty(old))
        if branch(all_of(*needs, negate(packed))):
            found = _view_layout(
                input, dims, inferred, lambda c: holds(c) or branch(_if_decidable(c))
            )
    return None if isinstance(found, bool) else found


def _merges_axes(old: Sequence[Dim], new: Sequence[Dim], inferred: int | None) -> bool:
    return any(True not in _cuts(old, at, new, inferred) for at in range(1, len(old)))


def _values(input: Tensor, dims: Sequence[Dim]) -> Values | None:
    values = span(input) if input.dtype in spans.TRACKED else None
    if values is not None and values.steps is not None:
        long = [pair for pair in zip(shape(input), values.steps, strict=True) if pair[0] != 1]
        if [size for size, _ in long] == [size for size in dims if size != 1]:
            steps = iter(step for _, step in long)
            return values._replace(steps=tuple(0 if size == 1 else next(steps) for size in dims))
    return spans.shuffled(values)


def regrouped(
    input: Tensor, dims: Sequence[Dim], inferred: int | None = None, *, may_copy: bool = True
) -> Tensor:
    """`input` under sizes that are known to hold as many elements."""
    old, values = shape(input), _values(input, dims)
    result = spans.share_memory(new_tensor(dims, input.dtype, None, values), input)
    if is_unsettled(input) and not may_copy and _merges_axes(old, dims, inferred):
        input = settled(input)
    memory, unsettled = layout(input), is_unsettled(input)
    unsure = not may_copy and (memory is UNKNOWN_LAYOUT or current().layouts_vary)
    if unsure and _merges_axes(old, dims, inferred):
        assume("the axes that a view merges are adjacent in memory")
    if memory is UNKNOWN_LAYOUT:
        result.memory = memory
    elif memory is not None:
        found = _view_layout(input, dims, inferred)
        if not isinstance(found, bool):
            result.memory = found
        elif may_copy:
            unsettled = True
        else:
            _require_viewable(input, dims, inferred)
            result.memory = _exact_layout(input, dims, inferred)
    if unsettled:
        settle_later(result, input, lambda exact: _exact_layout(exact, dims, inferred))
    return result


def _reshape(input: Tensor, target: tuple[Dim, ...], *, may_copy: bool) -> Tensor:
    current().reshaping(input, target)
    dims, inferred = _resolve(product(shape(input)), target)
    return regrouped(input, dims, inferred, may_copy=may_copy)


@rule("Tensor.view")
def view(input: Tensor, *sizes: Any, size: Any = None, dtype: Any = None) -> Tensor:
    if sizes and isinstance(sizes[0], torch.dtype):
        dtype = sizes[0]
    if dtype is None:
        return _reshape(input, as_dims(*sizes or [size]), may_copy=False)
    if dtype.itemsize != input.dtype.itemsize:
        raise NoRule
    return new_tensor(shape(input), dtype, layout(input))


@rule("reshape")
def reshape(input: Tensor, *sizes: Any, shape: Any = None) -> Tensor:
    return _reshape(input, as_dims(*sizes or [shape]), may_copy=True)


@rule("view_as")
def view_as(input: Tensor, other: Tensor) -> Tensor:
    return _reshape(input, shape(other), may_copy=False)


@rule("reshape_as")
def reshape_as(input: Tensor, other: Tensor) -> Tensor:
    return _reshape(input, shape(other), may_copy=True)


@rule("flatten")
def flatten(input: Tensor, start_dim: Dim = 0, end_dim: Dim = -1) -> Tensor:
    old = shape(input)
    first, last = axis_index(start_dim, len(old)), axis_index(end_dim, len(old))
    require(first <= last, "the first axis to flatten, {}, comes after the last, {}", first, last)
    dims = (*old[:first], product(old[first : last + 1]), *old[last + 1 :])
    current().reshaping(input, dims)
    return input if old and first == last else regrouped(input, dims)


@rule("ravel")
def ravel(input: Tensor) -> Tensor:
    dims = (product(shape(input)),)
    current().reshaping(input, dims)
    return spans.share_memory(new_tensor(dims, input.dtype, None, _values(input, dims)), input)


@rule("unflatten")
def unflatten(input: Tensor, dim: Dim, sizes: Any) -> Tensor:
    old, parts = shape(input), as_dims(sizes)
    require(bool(old and parts), "unflatten needs an axis and at least one size")
    axis = axis_index(dim, len(old))
    parts, inferred = _resolve(old[axis], parts)
    dims = (*old[:axis], *parts, *old[axis + 1 :])
    return regrouped(input, dims, None if inferred is None else axis + inferred, may_copy=False)
