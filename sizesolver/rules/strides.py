"""Memory layouts, which decide whether a later `view` works.

Where torch picks a layout by comparing strides, the pick here is the one for sizes above 1.
Whether `reshape` copies can depend on sizes too. That is settled late, by branching, and only if
a `view` turns out to depend on it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations

import torch
from torch import Tensor

from sizesolver.algebra.expr import cancel, factorise
from sizesolver.rules.api import (
    UNKNOWN_LAYOUT,
    Dim,
    Layout,
    ShapeTensor,
    Truth,
    Values,
    all_of,
    any_of,
    branch,
    eq,
    holds,
    layout,
    ne,
    negate,
    new_tensor,
    shape,
)

_STAND_IN = 1 << 20  # for a size that is not a number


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


def _example(tensor: Tensor) -> tuple[list[int], list[int]]:
    """Plain sizes and strides that compare among themselves as the tensor's own do."""
    dims, memory = shape(tensor), layout(tensor)
    order, strides = memory or (range(len(dims)), None)
    sizes = [size if isinstance(size, int) else _STAND_IN for size in dims]
    numbers = [stride for stride in strides or () if isinstance(stride, int)]
    if numbers and len(numbers) == len(dims) and _STAND_IN not in sizes:
        return sizes, numbers
    if strides and len(set(strides)) < len(strides):
        order = tuple(_untied(order, dims, strides))
    numbers = [0] * len(dims)
    step = 1
    inner: int | None = None
    for axis in reversed(order):
        if strides and strides[axis] == 0:
            continue
        if strides and strides[axis] != (1 if inner is None else strides[inner] * dims[inner]):
            step *= 2  # a gap
        numbers[axis], inner = step, axis
        step *= max(sizes[axis], 1)
    return sizes, numbers


def _untied(order: Sequence[int], dims: Sequence[Dim], strides: Sequence[Dim]) -> list[int]:
    """Torch leaves two axes of one stride and one size, as `unfold` can make, as they come."""
    order = list(order)
    for place in range(1, len(order)):
        outer, inner = order[place - 1 : place + 1]
        if (
            outer > inner
            and strides[outer] == strides[inner]
            and holds(eq(dims[outer], dims[inner]))
        ):
            order[place - 1 : place + 1] = inner, outer
    return order


def _packed(sizes: Sequence[int], strides: Sequence[int], order: Sequence[int]) -> bool:
    step = 1
    for axis in reversed(order):
        if sizes[axis] != 1 and strides[axis] != step:
            return False
        step *= sizes[axis]
    return True


def is_channels_last(tensor: Tensor) -> bool:
    """Whether torch's `suggest_memory_format` gives channels-last."""
    memory = layout(tensor)
    if memory is None or len(memory.order) not in (4, 5):
        return False
    sizes, strides = _example(tensor)
    if strides[1] == 0 or 0 in sizes:
        return False
    least = 0
    for axis in reversed(channels_last(len(sizes)).order):
        if strides[axis] < least or (axis == 0 and least == strides[1]):
            return False
        least = strides[axis] * sizes[axis]
    return True


def memory_format_layout(tensor: Tensor) -> Layout | None:
    """The layout of the output of an op that follows its input's memory format."""
    memory = layout(tensor)
    if memory is None:
        return None
    rank = len(shape(tensor))
    if memory is UNKNOWN_LAYOUT:
        return memory if rank in (4, 5) else None
    return channels_last(rank) if is_channels_last(tensor) else None


def pointwise_layout(dims: Sequence[Dim], *tensors: Tensor) -> Layout | None:
    """The layout of an elementwise result: the earlier an operand, the more its strides count."""
    for tensor in tensors:
        if layout(tensor) is not None:
            break
    else:
        return None
    rank = len(dims)
    if rank < 2:
        return None
    if any(layout(tensor) is UNKNOWN_LAYOUT for tensor in tensors):
        return UNKNOWN_LAYOUT
    sizes = [size if isinstance(size, int) else _STAND_IN for size in dims]
    examples = [_example(tensor) for tensor in tensors]
    if all(own == sizes for own, _ in examples):
        if all(_packed(sizes, strides, range(rank)) for _, strides in examples):
            return None
        last = channels_last(rank)
        if rank == 4 and all(_packed(sizes, strides, last.order) for _, strides in examples):
            return last
    operands = []
    for own, strides in examples:
        added = rank - len(own)
        stretched = [size == 1 != sizes[axis] for axis, size in enumerate(own, added)]
        operands.append(
            [0] * added + [0 if s else n for s, n in zip(stretched, strides, strict=True)]
        )
    return dense(_iteration_order(sizes, operands))


def preserved_layout(tensor: Tensor) -> Layout | None:
    """The layout of a copy made with `torch.preserve_format`."""
    memory = layout(tensor)
    if memory is None or memory.strides is None:
        return memory
    sizes, strides = _example(tensor)
    if _packed(sizes, strides, memory.order):
        return memory
    return dense(_iteration_order(sizes, [strides]))


def _iteration_order(sizes: Sequence[int], operands: Sequence[Sequence[int]]) -> list[int]:
    """Torch's insertion sort of axes by stride, in which a stride of 0 has no say."""

    def lies_outside(one: int, other: int) -> bool | None:
        for strides in operands:
            if strides[one] and strides[other]:
                if strides[one] != strides[other]:
                    return strides[one] > strides[other]
                if sizes[one] > sizes[other]:
                    return True
        return None

    inner_first = list(reversed(range(len(sizes))))
    for start in range(1, len(sizes)):
        moving = start
        for place in reversed(range(start)):
            swap = lies_outside(inner_first[place], inner_first[moving])
            if swap:
                inner_first[place], inner_first[moving] = inner_first[moving], inner_first[place]
                moving = place
            elif swap is False:
                break
    return inner_first[::-1]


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


def is_unsettled(tensor: Tensor) -> bool:
    """Whether the tensor's layout may be another one at some sizes."""
    return type(tensor) is ShapeTensor and tensor.exact_layout is not None


def settled(tensor: Tensor) -> Tensor:
    """A tensor of the same sizes whose layout is right at each size in play. This may branch."""
    if not isinstance(tensor, ShapeTensor) or tensor.exact_layout is None:
        return tensor
    return new_tensor(tensor.dims, tensor.dtype, tensor.exact_layout())


def _snapshot(tensor: Tensor) -> Tensor:
    """The sizes and the layout as they are now, since in-place ops may change them."""
    copy = new_tensor(shape(tensor), tensor.dtype, layout(tensor))
    copy.exact_layout = getattr(tensor, "exact_layout", None)
    return copy


def settle_later(
    result: ShapeTensor, input: Tensor, derive: Callable[[Tensor], Layout | None]
) -> None:
    """Note that the exact layout of `result` is `derive(settled(input))`."""
    before = _snapshot(input)
    result.exact_layout = lambda: derive(settled(before))


@dataclass(frozen=True, eq=False)
class _SharedFormat:
    """The exact layout all along a chain of image ops: channels-last where all of `images` are."""

    images: tuple[Tensor, ...]

    def __call__(self) -> Layout | None:
        return shared_format(settled(image) for image in self.images)


def shared_format(tensors: Iterable[Tensor]) -> Layout | None:
    """The layout of the output of an op that is channels-last only if all of its inputs are."""
    formats = list(map(memory_format_layout, tensors))
    if None in formats:
        return None
    return UNKNOWN_LAYOUT if UNKNOWN_LAYOUT in formats else formats[0]


def keeping_format(result: ShapeTensor, *inputs: Tensor) -> ShapeTensor:
    """`result`, made channels-last at the sizes where the images `inputs` turn out to be so."""
    if len(result.dims) == 4 and any(map(is_unsettled, inputs)):
        images: dict[int, Tensor] = {}
        for tensor in inputs:
            later = getattr(tensor, "exact_layout", None)
            sources = later.images if type(later) is _SharedFormat else [_snapshot(tensor)]
            images |= {id(image): image for image in sources}
        result.exact_layout = _SharedFormat(tuple(images.values()))
    return result


def pointwise_result(
    dims: Sequence[Dim], dtype: torch.dtype, values: Values | None, *tensors: Tensor
) -> Tensor:
    """An elementwise result. Sizes of 1 can pass the choice of layout on to a later operand."""
    result = new_tensor(dims, dtype, pointwise_layout(dims, *tensors), values)
    if shape(tensors[0]) == dims:
        if type(getattr(tensors[0], "exact_layout", None)) is _SharedFormat:
            keeping_format(result, tensors[0])
        elif is_unsettled(tensors[0]):
            settle_later(result, tensors[0], lambda exact: pointwise_layout(dims, exact))
    elif any(layout(tensor) for tensor in tensors):
        operands = [_snapshot(tensor) for tensor in tensors]
        result.exact_layout = lambda: pointwise_layout(
            _with_ones(dims), *map(_ones_shown, operands)
        )
    return result


def _with_ones(dims: Sequence[Dim]) -> list[Dim]:
    return [1 if branch(eq(size, 1)) else size for size in dims]


def _ones_shown(tensor: Tensor) -> Tensor:
    return new_tensor(_with_ones(shape(tensor)), tensor.dtype, layout(settled(tensor)))


def preserving_copy(input: Tensor, dtype: torch.dtype, values: Values | None) -> Tensor:
    """A copy made with `torch.preserve_format`."""
    result = new_tensor(shape(input), dtype, preserved_layout(input), values)
    if is_unsettled(input):
        settle_later(result, input, preserved_layout)
    return result
