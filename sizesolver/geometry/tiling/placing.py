"""Ops that put one tensor at a place within another: `cat`, and `target[index] = value`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from sizesolver.algebra.expr import Expr
from sizesolver.geometry.tiling.lanes import Border, Both, Lane, Mover, Unlike
from sizesolver.geometry.tiling.states import Alike, State, lane_of
from sizesolver.ir.moves import Slide, Window
from sizesolver.ir.records import Dims, Step
from sizesolver.ir.structures import mapped
from sizesolver.rules.indexing import parse_index


def joined(mover: Mover, step: Step, axis: int, given: Sequence[State]) -> Lane:
    """Along the followed axis: one part grows, and the others pad it."""
    rank = len(step.outputs[0])
    parts = [pair for pair in zip(given, step.inputs, strict=True) if len(pair[1]) == rank]
    grown = [index for index, (_, dims) in enumerate(parts) if mover.varying_axes(dims)]
    if len(grown) != 1:
        raise Unlike(f"sets several tensors side by side along {mover.name}")
    for index, (other, _) in enumerate(parts):
        mover.wraps |= isinstance(other, Border) and other.at_end != (index > grown[0])
    state, dims = parts[grown[0]]
    before = sum(sizes[axis] for _, sizes in parts[: grown[0]])
    shift = Slide(Window(1, before=before), dims[axis], step.outputs[0][axis])
    return mover.slid(lane_of(mover, state, dims), shift)


def assigned(mover: Mover, step: Step, given: Sequence[State]) -> Lane:
    """To a target that grows."""
    dims, (_, index, value) = step.inputs[0], step.args
    has_value = isinstance(value, torch.Tensor)
    source, source_dims = (given[-1], step.inputs[-1]) if has_value else (Alike.FIXED, ())
    lane = lane_of(mover, given[0], dims)
    if len(given) > 1 + has_value:
        is_mask = isinstance(index, torch.Tensor) and index.dtype is torch.bool
        if not is_mask or source is not Alike.FIXED or source_dims:
            raise Unlike("writes at places that a tensor picks")
        is_fixed = given[1] is Alike.FIXED
        return lane if is_fixed else lane.meeting(lane_of(mover, given[1], step.inputs[1]))
    size = mover.at(dims[lane.axis])
    axes, (start, count, pace) = _place(mover, dims, index, lane.axis)
    is_all = (start.tile, count, pace.tile) == (0, size, 1)
    lane = lane if is_all else mover.spanning(lane, size)
    if not count.varies:
        mover.wraps |= isinstance(source, Border) and source.at_end != start.varies
        end = start.tile + (count.tile - 1) * pace.tile + 1
        return lane.within(0, start.tile) if start.varies else lane.within(end, lane.high)
    if source is Alike.FIXED:
        if is_all:
            return lane
        written = mover.placed(lane.axis, count, lane.scale / pace.tile)
    else:
        written = lane_of(mover, source, source_dims)
        if axes[written.axis - len(source_dims)] != lane.axis:
            raise Unlike("combines each position with all others")
        written = replace(written, axis=lane.axis)
    spread = Slide(Window(1, pace.tile, before=-start.tile, transposed=True), count, size)  # type: ignore[arg-type]
    return lane.meeting(written if is_all else mover.slid(written, spread))


def _place(mover: Mover, dims: Dims, index: Any, axis: int) -> tuple[Sequence[Any], list[Both]]:
    """The axes that an index leaves, and the start, length and step that it takes of `axis`."""

    def number(value: Any, side: int) -> Any:
        if isinstance(value, slice):
            return slice(*(number(end, side) for end in (value.start, value.stop, value.step)))
        return mover.at(value)[side] if isinstance(value, Expr) else value

    tile, whole = (
        parse_index(*mapped(lambda value, _, side=side: number(value, side), (dims, index)))  # type: ignore[misc]
        for side in range(2)
    )
    if tile.tensors:
        raise Unlike("writes at places that a list picks")
    size = mover.at(dims[axis])
    ranges = tile.slices.pop(axis, (0, size.tile, 1)), whole.slices.pop(axis, (0, size.whole, 1))
    start, count, pace = found = list(map(Both, *ranges))
    is_anchored = start.growth == 0 or (start.growth == size.growth and not count.varies)
    if tile != whole or pace.varies or not is_anchored:
        raise Unlike(f"writes at a place that depends on {mover.name}")
    return tile.axes, found
