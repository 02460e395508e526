"""Resize, and Upsample before it. Their scales are float32."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor

from sizesolver.algebra.expr import Dim
from sizesolver.algebra.logic import Truth, all_of, any_of, eq
from sizesolver.algebra.rounded import Rounded
from sizesolver.frontends.loading.onnx.graph import Node
from sizesolver.frontends.onnx.registry import translates
from sizesolver.frontends.onnx.values import Value, dims_of, kernel, sizes_in
from sizesolver.ir.context import NoRule, branch, holds, require
from sizesolver.ir.moves import Move, Resize, Window
from sizesolver.ir.ops import Growth
from sizesolver.ir.tensor import new_tensor, shape
from sizesolver.rules import cells, float_spans
from sizesolver.rules.api import require_axes
from sizesolver.rules.arguments import distinct_axes
from sizesolver.rules.links import PICK, follows, recording

_CENTRED = ("half_pixel", "pytorch_half_pixel", "half_pixel_symmetric")
# Torch's mode for each way of placing and rounding a coordinate.
_NEAREST = {
    ("asymmetric", "floor"): "nearest",
    ("tf_half_pixel_for_nn", "floor"): "nearest-exact",
    **{(placing, "round_prefer_ceil"): "nearest-exact" for placing in _CENTRED},
}


class _Change(NamedTuple):
    size: Dim
    outputs: Dim
    excess: Dim  # it has the sign of the scale minus 1
    scale: Rounded | None = None  # where the coordinates are not taken from the sizes

    @property
    def is_kept(self) -> Truth:
        return eq(self.excess, 0)


def _single(size: Dim) -> Rounded:
    return Rounded.of(size).stored(True)


def _by_scale(size: Dim, scale: Rounded, least: int) -> _Change:
    if scale.meant is None:
        raise NoRule("its scales are not known from the sizes alone")
    top, bottom = scale.meant.numerator, scale.meant.bottom
    require(top >= 1, "a scale must be above 0")
    require(top >= least * bottom, "a scale must be at least 1")
    if isinstance(scale.whole, int):
        return _Change(size, size * scale.whole, scale.whole - 1, scale)
    return _Change(size, (_single(size) * scale).stored(True).floor(), top - bottom, scale)


def _to_size(size: Dim, target: Dim, axis: int) -> _Change:
    is_possible = any_of(all_of(size >= 1, target >= 1), eq(size, target))
    require(is_possible, "cannot resize {} to {}", size, target, axis=axis)
    return _Change(size, target, target - size)


def _in_proportion(changes: Sequence[_Change], takes_least: bool) -> list[_Change]:
    """All axes get the smallest of their scales, or the largest."""
    if not all(holds(change.size >= 1) for change in changes):
        raise NoRule("it keeps the aspect ratio of a tensor that may be empty")
    lead = changes[0]
    for other in changes[1:]:
        own, others = lead.outputs * other.size, other.outputs * lead.size
        lead = lead if branch(own <= others if takes_least else own >= others) else other
    scale = _single(lead.outputs).over_positive(_single(lead.size)).stored(True)

    def rounded(size: Dim) -> Dim:
        if size == lead.size:
            return lead.outputs
        return ((_single(size) * scale).stored(True) + Rounded.of(0.5)).floor()

    return [_Change(size, rounded(size), lead.excess, scale) for size, *_ in changes]


def _require_mode(node: Node, changes: Sequence[_Change]) -> None:
    mode, rank = node.get("mode", "nearest"), len(changes)
    if mode == "nearest" or rank == 2 or (mode, rank) == ("linear", 3):
        return
    is_taken = rank == 4 or (mode, rank) == ("linear", 5)
    require_axes(is_taken, "this mode does not take {} axes", rank)
    is_last = rank == 4 and changes[3].is_kept
    if mode == "cubic" and not node.get("antialias"):  # with the channels last, it only enlarges
        is_last = all_of(is_last, *[change.excess >= 0 for change in changes[1:3]])
    is_spatial = all_of(changes[0].is_kept, any_of(changes[1].is_kept, is_last))
    require(is_spatial, "this mode cannot resize the batch or the channels")


def _conventions(node: Node) -> tuple[str, str]:
    """How an output's coordinate is placed in the input, and how it is rounded."""
    if node.version < 11:
        return "asymmetric", "simple"
    placing = node.get("coordinate_transformation_mode", "half_pixel")
    return placing, node.get("nearest_mode", "round_prefer_floor")


def _whole_factor(change: _Change) -> int | None:
    factor = change.scale and change.scale.whole
    if change.scale is None and change.size != 0:
        factor = (_single(change.outputs).over_positive(_single(change.size))).whole
    return factor if isinstance(factor, int) else None


def _move(node: Node, change: _Change) -> Move | Window:
    """As torch's resize, where that reads the same positions."""
    (placing, rounding), mode = _conventions(node), node.get("mode", "nearest")
    factor, scale = _whole_factor(change), change.scale and change.scale.number
    move = Resize(change.size, change.outputs, scale=scale and (factor or scale))
    is_off_centre = (placing == "pytorch_half_pixel" and change.outputs == 1) or (
        placing == "half_pixel_symmetric" and change.scale is not None
    )
    if not factor and (is_off_centre or (change.scale is not None and scale is None)):
        return PICK
    if mode == "nearest":
        is_unambiguous = placing in _CENTRED and rounding.startswith("round")
        if factor and (is_unambiguous or rounding == "simple"):
            return move._replace(mode="nearest")
        found = _NEAREST.get((placing, rounding))
        return PICK if found is None else move._replace(mode=found, divides=True)
    if (mode, placing) == ("linear", "asymmetric") and factor:
        return Window(2 * factor - 1, factor, before=factor - 1, transposed=True)
    corners, antialias = placing == "align_corners", bool(node.get("antialias"))
    if placing not in _CENTRED and (antialias or not corners):
        return PICK
    mode = "bicubic" if mode == "cubic" else mode
    return move._replace(mode=mode, align_corners=corners, antialias=antialias)


def _follow(result: Tensor, input: Tensor, node: Node, changes: dict[int, _Change]) -> None:
    if _conventions(node)[0] == "tf_crop_and_resize":
        return
    moved = {axis: change for axis, change in changes.items() if change.is_kept is not True}
    moves = {axis: _move(node, change) for axis, change in moved.items()}
    if PICK in moves.values():  # the order of the positions is known all the same
        spread = {axis: Resize(change.size, change.outputs) for axis, change in moved.items()}
        follows(result, input, spread, exact=False)
    follows(result, input, moves)


@kernel(growth=Growth.NEVER)
def _resize(
    input: Tensor, scales: Sequence[Rounded] | None, targets: Sequence[Dim], node: Node
) -> Tensor:
    dims = shape(input)
    axes = distinct_axes(node.get("axes") or [*range(len(dims))], len(dims))
    sizes, count = [dims[axis] for axis in axes], len(scales or targets)
    require_axes(count == len(axes), "got {} scales or sizes for {} axes", count, len(axes))
    if scales:
        found = list(map(_by_scale, sizes, scales, [node.op == "Upsample"] * count))
    else:
        found = list(map(_to_size, sizes, targets, axes))
        if (policy := node.get("keep_aspect_ratio_policy", "stretch")) != "stretch":
            found = _in_proportion(found, policy == "not_larger")
    changes = {axis: _Change(size, size, 0) for axis, size in enumerate(dims)}
    changes.update(zip(axes, found, strict=True))
    _require_mode(node, list(changes.values()))
    result = new_tensor([change.outputs for change in changes.values()], input.dtype)
    if recording():
        _follow(result, input, node, changes)
    return result


def _scales_in(value: Value) -> list[Rounded]:
    if type(value) is np.ndarray:
        return list(map(Rounded.of, value.ravel().tolist()))
    found = cells.is_small(shape(value)) and cells.elements(cells.known(value), shape(value))
    if not found or any(each.low != each.high for each in found):
        raise NoRule("its scales are not known from the sizes alone")
    return [float_spans.of(each).low.stored(True) for each in found]


@translates("Resize", "Upsample")
def resize(node: Node, input: Value, *given: Value) -> Value:
    if node.version < 11:
        given = (None, *(given or [np.array(node.get("scales"), np.float32)]))
    _, scales, targets = (*given, None, None, None)[:3]
    if scales is not None and 0 not in dims_of(scales):
        return _resize(input, _scales_in(scales), [], node)
    if targets is None:
        raise NoRule("it has neither scales nor sizes")
    return _resize(input, None, sizes_in(targets, "the output size"), node)
