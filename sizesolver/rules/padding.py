"""`F.pad` in its four modes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from sizesolver.rules.api import (
    UNKNOWN_LAYOUT,
    Dim,
    Layout,
    NoRule,
    all_of,
    annotate,
    any_of,
    holds,
    layout,
    new_tensor,
    require,
    rule,
    shape,
    smaller,
)
from sizesolver.rules.arguments import as_dims
from sizesolver.rules.operands import STRICT_ON_EMPTY, image_layout, require_filled, require_rank
from sizesolver.rules.strides import keeping_format, memory_format_layout

Margins = dict[int, tuple[Dim, Dim]]

_CROPPED = "cropping leaves a size of {} from {}"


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
    annotate(padding=margins)
    padded = list(dims)
    for axis, (before, after) in margins.items():
        padded[axis] += before + after
    if mode != "constant":
        if value is not None and value != 0:
            raise NoRule
        require(1 <= count <= 3, "this mode pads 1 to 3 axes, got {}", count)
        require_rank(dims, count + 1, count + 2)
    result = new_tensor(padded, input.dtype, _MODES[mode](input, margins, padded))
    return keeping_format(result, input) if mode != "circular" and count == 2 else result


@rule("torch.constant_pad_nd")
def constant_pad_nd(input: Tensor, pad: Sequence[Dim], value: Any = 0) -> Tensor:
    return pad_tensor(input, pad)


def _constant(input: Tensor, margins: Margins, padded: Sequence[Dim]) -> Layout | None:
    dims = shape(input)
    for axis, (before, after) in margins.items():
        kept = dims[axis] + smaller(before, 0) + smaller(after, 0)  # torch crops before it pads
        if kept != dims[axis]:
            require(kept >= 0, _CROPPED, kept, dims[axis], axis=axis)
    memory = layout(input)
    if memory is None:
        return None
    # With nothing to add, torch clones the input, which keeps the order of its axes.
    adds = any_of(*[amount > 0 for pair in margins.values() for amount in pair])
    suggested = memory_format_layout(input)
    if memory == suggested or holds(adds):
        return suggested
    return memory if adds is False and memory.strides is None else UNKNOWN_LAYOUT


def _reflect(input: Tensor, margins: Margins, padded: Sequence[Dim]) -> Layout | None:
    dims = shape(input)
    require_filled(dims, len(dims) - len(margins) - 1)
    for axis, pair in margins.items():
        for amount in dict.fromkeys(pair):
            reason = "reflecting {} needs a size of at least {}, got {}"
            require(amount < dims[axis], reason, amount, amount + 1, dims[axis], axis=axis)
    _require_some_left(dims, margins, padded, least=0)
    return _mirrored_layout(input, len(margins))


def _require_some_left(
    dims: Sequence[Dim], margins: Margins, padded: Sequence[Dim], least: int
) -> None:
    for axis in margins:
        require(padded[axis] >= least, _CROPPED, padded[axis], dims[axis], axis=axis)
    if not any(holds(padded[axis] >= 1) for axis in margins):
        require(any_of(*[padded[axis] >= 1 for axis in margins]), "cropping leaves nothing")


def _replicate(input: Tensor, margins: Margins, padded: Sequence[Dim]) -> Layout | None:
    dims = shape(input)
    require_filled(dims, len(dims) - len(margins) - 1)
    _require_some_left(dims, margins, padded, least=int(STRICT_ON_EMPTY))
    return _mirrored_layout(input, len(margins))


def _mirrored_layout(input: Tensor, spatial: int) -> Layout | None:
    return None if spatial == 1 else image_layout(input, spatial)


def _circular(input: Tensor, margins: Margins, padded: Sequence[Dim]) -> None:
    dims = shape(input)
    for axis, (before, after) in margins.items():
        size = dims[axis]
        for amount in dict.fromkeys((before, after)):
            reason = "wrapping {} around needs a size of at least that, got {}"
            require(amount <= size, reason, amount, size, axis=axis)
        require(padded[axis] >= 0, _CROPPED, padded[axis], size, axis=axis)
        # Past this, torch copies between overlapping or unequal slices, and only sometimes notices.
        kept = size + smaller(before, 0) + smaller(after, 0)
        if kept != size:
            reason = "cropping leaves {}, too little to wrap around"
            require(all_of(before <= kept, after <= kept), reason, kept, axis=axis, certain=False)


# Each states the mode's conditions, and returns the layout of its output.
_MODES = {
    "constant": _constant,
    "reflect": _reflect,
    "replicate": _replicate,
    "circular": _circular,
}
