"""Strides, and the layouts that torch gives to copies and elementwise results."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import combinations

import torch
from torch import Tensor

from sizesolver.algebra.expr import Dim, cancel, factorise
from sizesolver.algebra.logic import Truth, all_of, any_of, eq, ne, negate
from sizesolver.ir.context import holds
from sizesolver.ir.tensor import (
    UNKNOWN_LAYOUT,
    Layout,
    ShapeTensor,
    Values,
    layout,
    new_tensor,
    shape,
)
from sizesolver.rules.arguments import is_empty
from sizesolver.rules.layouts import (
    Decide,
    Layouts,
    Loose,
    is_plain,
    is_unsettled,
    laid_out,
    layout_now,
    loose,
    settle_later,
)


def channels_last(rank: int) -> Layout:
    return Layout((0, *range(2, rank), 1))


def dense(order: Sequence[int]) -> Layout | None:
    """The layout without gaps that has its axes in `order`, outermost first."""
    order = tuple(order)
    return None if order == tuple(range(len(order))) else Layout(order)


def dense_strides(dims: Sequence[Dim], order: Sequence[int]) -> tuple[Dim, ...]:
    strides: list[Dim] = [1] * len(dims)
    step: Dim = 1
    for axis in reversed(order):
        strides[axis] = step
        if dims[axis] != 0:
            step *= dims[axis]
    return tuple(strides)


def strided(dims: Sequence[Dim], order: Sequence[int], strides: Sequence[Dim]) -> Layout | None:
    """The simplest layout with these strides."""
    strides = tuple(strides)
    return dense(order) if strides == dense_strides(dims, order) else Layout(tuple(order), strides)


def order_and_strides(tensor: Tensor) -> tuple[tuple[int, ...], tuple[Dim, ...]]:
    """Both parts of a layout that is known, spelt out."""
    dims, memory = shape(tensor), layout(tensor)
    order, strides = memory or (tuple(range(len(dims))), None)
    return order, dense_strides(dims, order) if strides is None else strides


def is_no_less(left: Dim, right: Dim) -> Truth:
    """`left >= right` for strides of a tensor that is not empty, without their common factors."""
    if left == right or right == 0:
        return True
    if left == 0:
        return eq(right, 0)
    top, bottom = cancel(left, right)
    return any_of(top >= bottom, *[eq(factor, 0) for factor in factorise(right)[1]])


def equal_products(left: Dim, right: Dim) -> Truth:
    """Whether two products are equal, stated without their common factors."""
    if left == right:
        return True
    if left == 0 or right == 0:
        return eq(left, right)
    others = factorise(right)[1]
    vanishing = [eq(f, 0) for f in factorise(left)[1] if f in others and not holds(ne(f, 0))]
    return any_of(eq(*cancel(left, right)), *vanishing)


def continues(tensor: Tensor, outer: int, inner: int) -> Truth:
    """Whether one step along `outer` spans the whole of `inner`, both being longer than 1."""
    dims = shape(tensor)
    order, strides = layout(tensor) or (tuple(range(len(dims))), None)
    if strides is not None:
        return equal_products(strides[outer], dims[inner] * strides[inner])
    first, last = order.index(outer), order.index(inner)
    return first < last and all_of(*[eq(dims[axis], 1) for axis in order[first + 1 : last]])


def continues_after(tensor: Tensor, outer: int, following: Sequence[int]) -> Truth:
    """Whether `outer` is of size 1, or `continues` with the first of `following` that is not."""
    dims = shape(tensor)
    rest: Truth = True
    for inner in reversed(following):
        if dims[inner] != 1:
            joined, skipped = continues(tensor, outer, inner), eq(dims[inner], 1)
            if joined is True:
                rest = any_of(negate(skipped), rest)
            else:
                rest = any_of(all_of(skipped, rest), all_of(negate(skipped), joined))
    return any_of(eq(dims[outer], 1), rest)


def is_packed(tensor: Tensor, order: Sequence[int]) -> Truth:
    """Whether a tensor that is not empty has no gaps, and its axes in `order`."""
    memory, dims = layout(tensor), shape(tensor)
    own, strides = memory or (tuple(range(len(dims))), None)
    if strides is not None:
        wanted = dense_strides(dims, order)
        return all_of(*[any_of(eq(dims[a], 1), equal_products(strides[a], wanted[a])) for a in own])
    swapped = [(a, b) for a, b in combinations(order, 2) if own.index(a) > own.index(b)]
    return all_of(*[any_of(eq(dims[a], 1), eq(dims[b], 1)) for a, b in swapped])


def is_contiguous(tensor: Tensor) -> Truth:
    """As torch says it, of a tensor whose layout is known."""
    dims = shape(tensor)
    return any_of(is_packed(tensor, range(len(dims))), is_empty(dims))


def is_vague(decide: Decide, tensor: Tensor) -> bool:
    """Whether some of the tensor's strides are not known."""
    memory = layout(tensor)
    if type(memory) is Loose:
        return decide(any_of(*[eq(size, 1) for size in shape(tensor)]))
    return memory is UNKNOWN_LAYOUT


def contiguous_copy(decide: Decide, input: Tensor, wanted: Layout | None = None) -> Layouts:
    """What `contiguous` gives: the input itself, if that is packed in the wanted order."""
    dims, memory = shape(input), layout(input)
    if memory is UNKNOWN_LAYOUT:
        return [loose(wanted, dims)]
    packed = is_contiguous(input) if wanted is None else is_packed(input, wanted.order)
    return [memory if decide(packed) else wanted]


def following_strides(result: ShapeTensor, *inputs: Tensor) -> ShapeTensor:
    """`result`, contiguous where all of `inputs` turn out to be, and unknown elsewhere."""
    plain = loose(None, result.dims)

    def derive(decide: Decide, *inputs: Tensor) -> Layouts:
        if not any(map(layout, inputs)):
            return [None]
        return [plain if _all_contiguous(decide, inputs) else UNKNOWN_LAYOUT]

    return laid_out(result, derive, *inputs)


def _all_contiguous(decide: Decide, tensors: Sequence[Tensor]) -> bool:
    known = all(layout(tensor) is not UNKNOWN_LAYOUT for tensor in tensors)
    return known and decide(all_of(*map(is_contiguous, tensors)))


def _iteration_order(decide: Decide, dims: Sequence[Dim], tensors: Sequence[Tensor]) -> list[int]:
    """Torch's insertion sort of axes by stride, in which a stride of 0 has no say."""

    def stride(tensor: Tensor, axis: int) -> Dim | None:
        own, place = shape(tensor), axis - len(dims)
        if -place > len(own):
            return None
        step = order_and_strides(tensor)[1][place]
        stretched = own[place] != dims[axis] and all_of(eq(own[place], 1), ne(dims[axis], 1))
        return None if decide(any_of(stretched, eq(step, 0))) else step

    def lies_outside(one: int, other: int) -> bool | None:
        for tensor in tensors:
            first, second = stride(tensor, one), stride(tensor, other)
            if first is not None and second is not None:
                if not decide(is_no_less(first, second)):
                    return False
                if not decide(is_no_less(second, first)) or decide(dims[one] > dims[other]):
                    return True
        return None

    inner_first = list(reversed(range(len(dims))))
    for start in range(1, len(dims)):
        moving = start
        for place in reversed(range(start)):
            swap = lies_outside(inner_first[place], inner_first[moving])
            if swap:
                inner_first[place], inner_first[moving] = inner_first[moving], inner_first[place]
                moving = place
            elif swap is False:
                break
    return inner_first[::-1]


def _never_repeats(decide: Decide, tensor: Tensor) -> bool:
    """Whether each longer axis has a known stride of its own, so that these sort one way only."""
    dims, memory = shape(tensor), layout(tensor)
    if memory is None or memory.strides is None:
        return memory is not UNKNOWN_LAYOUT
    long = [step for size, step in zip(dims, memory.strides, strict=True) if decide(ne(size, 1))]
    return not any(decide(equal_products(*pair)) for pair in combinations([0, *long], 2))


def preserved(decide: Decide, input: Tensor) -> Layouts:
    """The layout of a copy made with `torch.preserve_format`."""
    dims, memory = shape(input), layout(input)
    if memory is None or memory.strides is None or decide(is_empty(dims)):
        return [memory]
    order = _iteration_order(decide, dims, [input])
    if is_vague(decide, input):
        return [loose(dense(order), dims) if _never_repeats(decide, input) else UNKNOWN_LAYOUT]
    return [memory if decide(is_packed(input, order)) else dense(order)]


def preserved_layout(tensor: Tensor) -> Layout | None:
    return layout_now(preserved, tensor) if layout(tensor) else None


def preserving_copy(input: Tensor, dtype: torch.dtype, values: Values | None) -> ShapeTensor:
    """A copy made with `torch.preserve_format`."""
    memory = layout(input)
    result = new_tensor(shape(input), dtype, memory, values)
    if memory is not None and memory.strides is not None:
        return laid_out(result, preserved, input)
    return settle_later(result, preserved, input) if is_unsettled(input) else result


def elementwise(dims: Sequence[Dim], decide: Decide, *tensors: Tensor) -> Layouts:
    """The layout of an elementwise result: the earlier an operand, the more its strides count."""
    voters = [tensor for tensor in tensors if len(shape(tensor)) > 1]
    if not any(map(layout, voters)) or decide(is_empty(dims)):
        return [None]
    first, memory = voters[0], layout(voters[0])

    def is_whole(tensor: Tensor) -> bool:
        return len(shape(tensor)) == len(dims) and decide(all_of(*map(eq, shape(tensor), dims)))

    if any(is_vague(decide, tensor) for tensor in voters):
        if is_whole(first) and _never_repeats(decide, first):
            return [loose(each, dims) for each in preserved(decide, first)]
        plain = _all_contiguous(decide, voters) and any(map(is_whole, voters))
        return [loose(None, dims) if plain else UNKNOWN_LAYOUT]
    alike = all(shape(tensor) == dims and layout(tensor) == memory for tensor in voters)
    if alike and memory is not None and memory.strides is None:
        by_stride = dense(memory.order)
    else:
        by_stride = dense(_iteration_order(decide, dims, voters))
    if not all(map(is_whole, tensors)):
        return [by_stride]
    # Operands of one shape take a short cut, unless the op also has a number for an operand.
    usual = [range(len(dims)), *[channels_last(4).order] * (len(dims) == 4)]
    for order in usual:
        if decide(all_of(*[is_packed(tensor, order) for tensor in tensors])):
            return [dense(order), by_stride]
    if memory is not None and any(decide(eq(size, 1)) for size in dims):
        return [by_stride, *preserved(decide, first)]
    return [by_stride]


def pointwise_layout(dims: Sequence[Dim], *tensors: Tensor) -> Layout | None:
    if not any(map(layout, tensors)):
        return None
    return layout_now(partial(elementwise, tuple(dims)), *tensors)


def pointwise_result(
    dims: Sequence[Dim], dtype: torch.dtype, values: Values | None, *tensors: Tensor
) -> ShapeTensor:
    result = new_tensor(dims, dtype, None, values)
    if len(dims) > 1 and any(map(layout, tensors)):
        laid_out(result, partial(elementwise, result.dims), *tensors)
        whole = [tensor for tensor in tensors if shape(tensor) == result.dims]
        if whole and all(map(is_plain, whole[:1] if whole[0] is tensors[0] else tensors)):
            result.memory = loose(None, dims)
    return result
