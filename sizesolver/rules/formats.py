"""Channels-last, which kernels for images keep where they find it in their input's strides."""

from __future__ import annotations

from itertools import combinations, pairwise

from torch import Tensor

from sizesolver.algebra.logic import Truth, all_of, any_of, eq, ne, negate
from sizesolver.ir.tensor import UNKNOWN_LAYOUT, Layout, ShapeTensor, layout, shape
from sizesolver.rules.arguments import is_empty
from sizesolver.rules.axes import window
from sizesolver.rules.layouts import Decide, Layouts, Loose, if_decidable, laid_out, layout_now
from sizesolver.rules.strides import (
    channels_last,
    dense,
    equal_products,
    is_no_less,
    is_vague,
    order_and_strides,
)


def suggested(decide: Decide, tensor: Tensor) -> Layouts:
    """What torch's `suggest_memory_format` may give."""
    dims, memory = shape(tensor), layout(tensor)
    if memory is None or len(dims) not in (4, 5):
        return [None]
    last = channels_last(len(dims))
    if memory is UNKNOWN_LAYOUT:
        return [None, last]
    if decide(is_empty(dims)):
        return [None]
    strides = order_and_strides(tensor)[1]

    def encloses(outer: int, inner: int) -> Truth:
        return is_no_less(strides[outer], strides[inner] * dims[inner])

    if type(memory) is Loose:
        pairs = combinations(last.order, 2)
        in_order = [any_of(eq(dims[a], 1), eq(dims[b], 1), encloses(a, b)) for a, b in pairs]
        if not decide(if_decidable(all_of(*in_order), True)):
            return [None]
        if is_vague(decide, tensor):
            return [None, last]
    row = last.order[1]
    one_value = equal_products(strides[row] * dims[row], strides[1])
    nested = all_of(*[encloses(*pair) for pair in pairwise(last.order)])
    return [last if decide(all_of(nested, ne(strides[1], 0), negate(one_value))) else None]


def may_be_channels_last(tensor: Tensor) -> bool:
    return layout(tensor) is not None and layout_now(suggested, tensor) is not None


def shared_format(decide: Decide, *tensors: Tensor) -> Layouts:
    """Channels-last where all of `tensors` are."""
    formats = [suggested(decide, tensor) for tensor in tensors]
    found: list[Layout | None] = [None] if any(None in each for each in formats) else []
    return found + [last for last in formats[0] if last and all(last in each for each in formats)]


def image_format(spatial: int, decide: Decide, tensor: Tensor) -> Layouts:
    """The format of a kernel for batches of images or volumes, to which torch adds what lacks."""
    axes: list[int | None] = [*range(len(shape(tensor)))]
    if len(axes) == spatial + 1:
        axes.insert(0, None)
    if spatial == 1:
        axes.insert(2, None)
    return [
        memory and dense([axis for place in memory.order if (axis := axes[place]) is not None])
        for memory in suggested(decide, window(tensor, axes))
    ]


def keeping_format(result: ShapeTensor, input: Tensor) -> ShapeTensor:
    """`result`, which is channels-last where `input` is."""
    return laid_out(result, suggested, input) if len(result.dims) in (4, 5) else result
