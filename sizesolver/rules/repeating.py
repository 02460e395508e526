"""Ops that show elements more than once, or in another order."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from sizesolver.algebra.expr import Dim, product
from sizesolver.algebra.logic import any_of, divides, eq
from sizesolver.ir.context import NoRule, choose, holds, pin, require
from sizesolver.ir.moves import Slide, TapList, Window
from sizesolver.ir.ops import Growth
from sizesolver.ir.tensor import (
    UNKNOWN_LAYOUT,
    Layout,
    ShapeTensor,
    layout,
    new_tensor,
    shape,
    share_memory,
    span,
)
from sizesolver.rules import cells, spans
from sizesolver.rules.api import axis_index, require_axes, rules_with
from sizesolver.rules.arguments import (
    as_dim,
    as_dims,
    distinct_axes,
    is_empty,
    new_sizes,
    with_size,
)
from sizesolver.rules.axes import window
from sizesolver.rules.broadcasting import broadcast, require_stretches, with_rank
from sizesolver.rules.counting import total_of
from sizesolver.rules.formats import suggested
from sizesolver.rules.layouts import (
    Decide,
    Layouts,
    Loose,
    as_view,
    laid_out,
    loose,
    settle_later,
    settled,
)
from sizesolver.rules.links import SHUFFLE, broadcasts, follows
from sizesolver.rules.operands import require_rank
from sizesolver.rules.strides import channels_last, order_and_strides, preserving_copy, strided

rule = rules_with(growth=Growth.NEVER, copies=True)


def stretched(input: Tensor, dims: Sequence[Dim]) -> Tensor:
    """A view of `input` under sizes that it is known to broadcast to."""
    rank = len(shape(input))
    view = window(input, [*[None] * (len(dims) - rank), *range(rank)])
    if view.dims == tuple(dims):
        return view

    def repeated(decide: Decide, known: Tensor) -> Layouts:
        memory = layout(known)
        if memory is UNKNOWN_LAYOUT:
            return [memory]
        order, strides = order_and_strides(known)
        steps = [
            step * decide(eq(size, 1)) if own == 1 else choose(eq(own, size), step, 0)
            for own, size, step in zip(shape(known), dims, strides, strict=True)
        ]
        found = strided(dims, order, steps)
        return [loose(found, dims) if type(memory) is Loose else found]

    result = new_tensor(dims, input.dtype, None, cells.stretched(view.known, view.dims, dims))
    result.expanded = True
    # Writes in place ask for the strides of 0, which need no branching.
    known, *others = settled(view, branching=False)
    result.memory = UNKNOWN_LAYOUT if others else loose(repeated(holds, known)[0], dims)
    return share_memory(settle_later(result, repeated, view), input)


@rule("expand", "broadcast_to")
def expand(input: Tensor, *sizes: Any, size: Any = None, implicit: bool = False) -> Tensor:
    old, dims = shape(input), list(as_dims(*sizes or [size]))
    added = len(dims) - len(old)
    for axis, own in enumerate(old if added >= 0 else (), added):
        if not holds(dims[axis] >= 0):
            dims[axis] = choose(eq(dims[axis], -1), own, dims[axis])
    require_stretches(old, new_sizes(dims))
    return broadcasts(stretched(input, dims), input)


@rule("expand_as", reads=slice(1))
def expand_as(input: Tensor, other: Tensor) -> Tensor:
    return expand(input, shape(other))


@rule("torch.broadcast_tensors", keeps_axes=True)
def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    dims = broadcast(*map(shape, tensors))
    return tuple(stretched(tensor, dims) for tensor in tensors)


@rule("torch.meshgrid")
def meshgrid(*given: Any, indexing: str | None = None) -> tuple[Tensor, ...]:
    tensors = given[0] if len(given) == 1 and not isinstance(given[0], Tensor) else given
    if indexing not in (None, "ij", "xy") or len({tensor.dtype for tensor in tensors}) != 1:
        raise NoRule
    places = list(range(len(tensors)))
    if indexing == "xy":
        places[:2] = places[:2][::-1]
    for tensor in tensors:
        require_rank(shape(tensor), 0, 1)
    dims = [product(shape(tensors[place])) for place in places]
    lines = [
        window(
            tensor, [0 if axis == place and shape(tensor) else None for axis in range(len(dims))]
        )
        for tensor, place in zip(tensors, places, strict=True)
    ]
    return tuple(stretched(line, dims) for line in lines)


@rule("repeat")
def repeat(input: Tensor, *counts: Any, repeats: Any = None) -> Tensor:
    old, times = shape(input), as_dims(*counts or [repeats])
    require_axes(len(times) >= len(old), "{} counts are too few for rank {}", len(times), len(old))
    dims = []
    for size, count in zip(with_rank(old, len(times)), times, strict=True):
        if not holds(count >= 0):
            require(any_of(count >= 0, eq(size, 0)), "a count cannot be negative, got {}", count)
        dims.append(size * count)
    result = new_tensor(dims, input.dtype, None, spans.shuffled(span(input)))
    added = len(dims) - len(old)
    moves = {axis: SHUFFLE for axis, size in enumerate(old) if size not in (1, dims[added + axis])}
    return follows(result, input, moves, to=range(added, len(dims)), stretches=True)


@rule("tile")
def tile(input: Tensor, *counts: Any, dims: Any = None) -> Tensor:
    return repeat(input, with_rank(as_dims(*counts or [dims]), len(shape(input))))


@rule("repeat_interleave")
def repeat_interleave(
    input: Tensor, repeats: Any, dim: Dim | None = None, *, output_size: Dim | None = None
) -> Tensor:
    dims = shape(input) if dim is not None else (product(shape(input)),)
    if not dims:
        raise NoRule
    axis = 0 if dim is None else axis_index(dim, len(dims))
    values = spans.shuffled(span(input))
    if isinstance(repeats, Tensor) and shape(repeats) not in ((), (1,)):
        total, values = _repeated_by(repeats, dims[axis], axis), spans.some_of(values)
    else:
        total = dims[axis] * new_sizes(as_dim(repeats))[0]
    if output_size is not None:
        require(eq(total, output_size), "the result has size {}, not {}", total, output_size)
    result = new_tensor(with_size(dims, axis, total), input.dtype, None, values)
    if dim is not None and isinstance(repeats, int) and repeats >= 1:
        spread = Window(repeats, repeats, transposed=True)
        follows(result, input, {axis: Slide(spread, dims[axis], total)})
    return result


def _repeated_by(counts: Tensor, size: Dim, axis: int) -> Dim:
    (length, *others), is_real = shape(counts), not isinstance(counts, ShapeTensor)
    if others or counts.dtype not in (torch.int64, torch.int32) or (is_real and not span(counts)):
        raise NoRule
    reason = "there are {} counts for an axis of size {}"
    require(any_of(eq(length, size), eq(length, 1)), reason, length, size, axis=axis)
    if not is_real:
        return total_of(counts, size)
    new_sizes(int(counts.min()))
    return int(counts.sum())


@rule("Tensor.unfold")
def unfold(input: Tensor, dimension: Dim, size: Dim, step: Dim) -> Tensor:
    old = shape(input)
    axis = axis_index(dimension, len(old))
    length = old[axis] if old else 1
    require(size >= 0, "the window cannot be negative, got {}", size)
    require(step >= 1, "the step must be 1 or more, got {}", step)
    reason = "the window spans {}, but the axis has only {}"
    require(size <= length, reason, size, length, axis=axis)
    if not old:
        return new_tensor((size,), input.dtype)
    dims = (*with_size(old, axis, (length - size) // step + 1), size)

    def sliding(known: Tensor) -> Layout | None:
        order, strides = order_and_strides(known)
        place = order.index(axis) + 1
        steps = (*with_size(strides, axis, strides[axis] * step), strides[axis])
        return strided(dims, (*order[:place], len(old), *order[place:]), steps)

    view = new_tensor(dims, input.dtype, None, spans.some_of(span(input)))
    view.expanded = not holds(step >= size)
    follows(
        view, input, {axis: Window(size, step)}, uneven=[len(old)], taps=[TapList(axis, len(old))]
    )
    return share_memory(as_view(view, input, sliding), input)


@rule("as_strided")
def as_strided(input: Tensor, size: Any, stride: Any, storage_offset: Any = None) -> Tensor:
    dims, strides = new_sizes(size), new_sizes(stride)
    require(len(dims) == len(strides), "each size needs one stride")
    reach = sum((n - 1) * step for n, step in zip(dims, strides, strict=True))
    for known in settled(input) if layout(input) is UNKNOWN_LAYOUT else [input]:
        if layout(known) is UNKNOWN_LAYOUT or storage_offset not in (None, 0):
            raise NoRule
        # The storage may be larger than the tensor, so a longer reach is not known to fail.
        if not holds(any_of(*[eq(n, 0) for n in dims], reach <= _extent(known))):
            raise NoRule
    order = _by_stride(strides)
    memory = UNKNOWN_LAYOUT if order is None else Layout(order, strides)
    if isinstance(input, ShapeTensor):
        spans.overwrite(input, None)  # the view may be written to
    return new_tensor(dims, input.dtype, memory)


def _extent(tensor: Tensor) -> Dim:
    """How far in memory the last element lies from the first."""
    dims, memory = shape(tensor), layout(tensor)
    if memory is None or memory.strides is None:
        return product(dims) - 1
    return sum((n - 1) * step for n, step in zip(dims, memory.strides, strict=True))


def _by_stride(strides: Sequence[Dim]) -> tuple[int, ...] | None:
    left, order = list(range(len(strides))), []
    while left:
        outermost = (a for a in left if all(holds(strides[a] >= strides[b]) for b in left))
        axis = next(outermost, None)
        if axis is None:
            return None
        left.remove(axis)
        order.append(axis)
    return tuple(order)


@rule("flip")
def flip(input: Tensor, *axes: Any, dims: Any = None) -> Tensor:
    sizes = shape(input)
    flipped = distinct_axes(as_dims(*axes or [dims]), len(sizes))
    values = cells.flipped(cells.known(input), flipped if sizes else ())
    copy = preserving_copy(input, input.dtype, values)
    return follows(copy, input, dict.fromkeys(flipped, SHUFFLE))


@rule("flipud")
def flipud(input: Tensor) -> Tensor:
    require_axes(len(shape(input)) >= 1, "flipud needs rank 1 or more")
    return flip(input, 0)


@rule("fliplr")
def fliplr(input: Tensor) -> Tensor:
    return flip(input, 1)


@rule("rot90")
def rot90(input: Tensor, k: int = 1, dims: Any = (0, 1)) -> Tensor:
    rank = len(shape(input))
    plane = distinct_axes(dims, rank)
    require_axes(len(plane) == 2, "a rotation needs two axes, got {}", len(plane))
    if k % 4 == 0:
        return new_tensor(shape(input), input.dtype, None, span(input))
    copy = preserving_copy(input, input.dtype, spans.shuffled(span(input)))
    swapped = dict(zip(plane, plane[::-1], strict=True)) if k % 2 else {}
    return window(copy, [swapped.get(axis, axis) for axis in range(rank)])


def _rolled(sizes: Sequence[Dim], shifts: Sequence[Dim], axes: Iterable[int]) -> dict[int, Slide]:
    totals: dict[int, Dim] = defaultdict(int)
    for shift, axis in zip(shifts, axes, strict=True):
        totals[axis % len(sizes)] += shift
    return {
        axis: Slide(Window(1, before=shift, after=-shift), sizes[axis], sizes[axis], "circular")
        for axis, shift in totals.items()
    }


@rule("roll")
def roll(input: Tensor, shifts: Any, dims: Any = ()) -> Tensor:
    sizes, count, axes = shape(input), len(as_dims(shifts)), as_dims(() if dims is None else dims)
    require_axes(count == max(len(axes), 1), "{} shifts are given for {} axes", count, len(axes))
    for axis in axes:
        if not sizes or not isinstance(axis, int) or not -len(sizes) <= axis < len(sizes):
            raise NoRule  # an empty tensor skips this check
    result = new_tensor(sizes, input.dtype, None, spans.shuffled(span(input)))
    if axes:
        follows(result, input, _rolled(sizes, as_dims(shifts), map(pin, axes)))
    if not axes or len(sizes) not in (4, 5):
        return result

    def derive(decide: Decide, input: Tensor) -> Layouts:
        """Torch joins two slices, and an empty one makes the result contiguous."""
        memory, formats = layout(input), suggested(decide, input)
        if memory is not None and memory.strides is not None:  # a slice may pass where it does not
            formats = [*formats, channels_last(len(sizes))]
        if not any(formats) or decide(is_empty(sizes)):
            return [None]
        moves = zip(as_dims(shifts), axes, strict=True)
        idle = [divides(sizes[axis_index(axis, len(sizes))], shift) for shift, axis in moves]
        return [None] if decide(any_of(*idle)) else formats

    return laid_out(result, derive, input)


@rule("torch.cartesian_prod", copies=False)
def cartesian_prod(*tensors: Tensor) -> Tensor:
    if len({tensor.dtype for tensor in tensors}) != 1:
        raise NoRule
    for tensor in tensors:
        require_axes(len(shape(tensor)) == 1, "the factors need rank 1, got {}", len(shape(tensor)))
    if len(tensors) == 1:
        return tensors[0]
    dims = (product(shape(tensor)[0] for tensor in tensors), len(tensors))
    values = spans.union([span(tensor) for tensor in tensors], attained=True)
    return new_tensor(dims, tensors[0].dtype, None, values)
