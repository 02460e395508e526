"""`F.pad` in its four modes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from torch import Tensor

from sizesolver.algebra.expr import Dim
from sizesolver.algebra.logic import all_of, any_of
from sizesolver.ir.context import NoRule, holds, require, smaller
from sizesolver.ir.moves import Slide, Window
from sizesolver.ir.ops import Growth
from sizesolver.ir.tensor import UNKNOWN_LAYOUT, ShapeTensor, Values, layout, new_tensor, shape
from sizesolver.rules import cells, releases, spans
from sizesolver.rules.api import require_axes, rules_with
from sizesolver.rules.arguments import as_dims, with_size
from sizesolver.rules.axes import window
from sizesolver.rules.formats import keeping_format, suggested
from sizesolver.rules.layouts import Decide, Layouts, loose, settle_later
from sizesolver.rules.links import PICK, follows
from sizesolver.rules.operands import require_filled, require_rank
from sizesolver.rules.strides import preserved

rule = rules_with(growth=Growth.GIVEN)

Margins = dict[int, tuple[Dim, Dim]]

CROPPED = "cropping leaves a size of {} from {}"


@rule("F.pad")
def pad_tensor(
    input: Tensor, pad: Sequence[Dim], mode: str = "constant", value: Any = None
) -> Tensor:
    if mode not in _MODES or not isinstance(pad, Sequence):
        raise NoRule
    dims, amounts = shape(input), as_dims(pad)
    require(len(amounts) % 2 == 0, "padding comes in pairs, got {} numbers", len(amounts))
    count = len(amounts) // 2
    require_rank(dims, count)
    margins = {
        len(dims) - 1 - pair: (amounts[2 * pair], amounts[2 * pair + 1])
        for pair in reversed(range(count))
    }
    if mode != "constant":
        if value is not None and value != 0:
            raise NoRule
        require_axes(1 <= count <= 3, "this mode pads 1 to 3 axes, got {}", count)
        require_rank(dims, count + 1, count + 2)
    result = with_margins(input, margins, mode)
    padded = result.dims
    _MODES[mode](dims, margins, padded)
    if mode == "constant":
        result.known = padded_values(input, margins, 0 if value is None else value)
        if layout(input) or not holds(all_of(*[amount >= 0 for amount in amounts])):
            result.memory = UNKNOWN_LAYOUT if layout(input) else loose(None, padded)
            settle_later(result, partial(_constant_layout, margins, padded), input)
        return result
    # The kernel for volumes also takes one without a batch for a batch of images.
    keeps_format = mode != "circular" and (len(dims) == count + 2 or count == 3)
    return keeping_format(result, input) if keeps_format else result


def with_margins(input: Tensor, margins: Margins, mode: str) -> ShapeTensor:
    dims = shape(input)
    padded = [size + sum(margins.get(axis, ())) for axis, size in enumerate(dims)]
    moves = {
        axis: Slide(Window(1, before=before, after=after), dims[axis], padded[axis], mode)
        for axis, (before, after) in margins.items()
    }
    # Cropping comes before wrapping, so a circular pad that keeps the size is no roll.
    cropped = {axis: PICK for axis, move in moves.items() if move.rolls and move.window.before != 0}
    return follows(new_tensor(padded, input.dtype), input, {**moves, **cropped})


def padded_values(input: Tensor, margins: Margins, fill: Any) -> Values | None:
    if input.dtype.is_floating_point and getattr(input, "from_data", True):
        return None  # an activation
    dims, values = shape(input), cells.known(input)
    border = values and spans.as_dtype(spans.shuffled(cells.contents(fill)), input.dtype)
    if border is None or not holds(all_of(*[n >= 0 for pair in margins.values() for n in pair])):
        return spans.union([values, border])
    for axis, (before, after) in margins.items():
        parts = [
            cells.stand_in(with_size(dims, axis, size), input.dtype, part)
            for size, part in ((before, border), (dims[axis], values), (after, border))
            if size != 0
        ]
        dims = with_size(dims, axis, before + dims[axis] + after)
        values = cells.joined(parts, axis, dims) if parts else None
    return values


@rule("torch.constant_pad_nd")
def constant_pad_nd(input: Tensor, pad: Sequence[Dim], value: Any = 0) -> Tensor:
    return pad_tensor(input, pad, value=value)


def _constant(dims: Sequence[Dim], margins: Margins, padded: Sequence[Dim]) -> None:
    for axis, (before, after) in margins.items():
        kept = dims[axis] + smaller(before, 0) + smaller(after, 0)  # torch crops before it pads
        if kept != dims[axis]:
            require(kept >= 0, CROPPED, kept, dims[axis], axis=axis)
        if not releases.constant_leaves_empty():
            only_crops = all_of(*[amount <= 0 for pair in margins.values() for amount in pair])
            is_left = any_of(padded[axis] >= 1, only_crops)
            require(is_left, CROPPED, padded[axis], dims[axis], axis=axis)


def _constant_layout(
    margins: Margins, padded: Sequence[Dim], decide: Decide, input: Tensor
) -> Layouts:
    amounts = [amount for pair in margins.values() for amount in pair]
    if decide(any_of(*[amount > 0 for amount in amounts])):
        return suggested(decide, input)
    # With nothing to add, torch clones what cropping leaves, which keeps the order of its axes.
    if decide(any_of(*[amount < 0 for amount in amounts])):
        input = window(input, range(len(padded)), {a: (0, padded[a], 1) for a in margins})
    return preserved(decide, input)


def _reflect(dims: Sequence[Dim], margins: Margins, padded: Sequence[Dim]) -> None:
    require_filled(dims, len(dims) - len(margins) - 1)
    for axis, pair in margins.items():
        for amount in dict.fromkeys(pair):
            reason = "reflecting {} needs a size of at least {}, got {}"
            require(amount < dims[axis], reason, amount, amount + 1, dims[axis], axis=axis)
    _require_some_left(dims, margins, padded, least=0 if releases.reflect_leaves_empty() else 1)


def _require_some_left(
    dims: Sequence[Dim], margins: Margins, padded: Sequence[Dim], least: int
) -> None:
    for axis in margins:
        require(padded[axis] >= least, CROPPED, padded[axis], dims[axis], axis=axis)
    if not any(holds(padded[axis] >= 1) for axis in margins):
        require(any_of(*[padded[axis] >= 1 for axis in margins]), "cropping leaves nothing")


def _replicate(dims: Sequence[Dim], margins: Margins, padded: Sequence[Dim]) -> None:
    require_filled(dims, len(dims) - len(margins) - 1)
    _require_some_left(dims, margins, padded, least=0 if releases.replicate_leaves_empty() else 1)


def _circular(dims: Sequence[Dim], margins: Margins, padded: Sequence[Dim]) -> None:
    for axis, (before, after) in margins.items():
        size = dims[axis]
        for amount in dict.fromkeys((before, after)):
            reason = "wrapping {} around needs a size of at least that, got {}"
            require(amount <= size, reason, amount, size, axis=axis)
        require(padded[axis] >= 0, CROPPED, padded[axis], size, axis=axis)
        # Past this, torch copies between overlapping or unequal slices, and only sometimes notices.
        kept = size + smaller(before, 0) + smaller(after, 0)
        if kept != size:
            reason = "cropping leaves {}, too little to wrap around"
            require(all_of(before <= kept, after <= kept), reason, kept, axis=axis, certain=False)


# Each states the mode's conditions.
_MODES = {
    "constant": _constant,
    "reflect": _reflect,
    "replicate": _replicate,
    "circular": _circular,
}
