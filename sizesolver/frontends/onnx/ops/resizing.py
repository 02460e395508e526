"""Resize, and Upsample before it. Their scales are float32."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from sizesolver.algebra.expr import Dim
from sizesolver.algebra.logic import Truth, all_of, any_of, eq
from sizesolver.algebra.rounded import Rounded
from sizesolver.frontends.loading.onnx.graph import Node
from sizesolver.frontends.onnx.registry import translates
from sizesolver.frontends.onnx.values import Value, dims_of, kernel, sizes_in
from sizesolver.ir.context import NoRule, require
from sizesolver.ir.ops import Growth
from sizesolver.ir.tensor import new_tensor
from sizesolver.rules.api import require_axes
from sizesolver.rules.arguments import distinct_axes
from sizesolver.rules.links import PICK, follows


@kernel(growth=Growth.NEVER)
def _resample(input: Tensor, sizes: Sequence[Dim], moves: Any) -> Tensor:
    return follows(new_tensor(sizes, input.dtype), input, moves)


def _rescaled(size: Dim, scale: Rounded) -> Dim:
    if isinstance(scale.whole, int):
        return size * scale.whole
    return (Rounded.of(size).stored(True) * scale).stored(True).floor()


def _require_mode(node: Node, kept: Sequence[Truth]) -> None:
    mode, rank = node.get("mode", "nearest"), len(kept)
    if mode == "nearest" or rank == 2 or (mode, rank) == ("linear", 3):
        return
    require_axes(
        rank == 4 or (mode, rank) == ("linear", 5), "this mode does not take {} axes", rank
    )
    takes_last = rank == 4 and (mode == "linear" or bool(node.get("antialias")))
    channels = any_of(kept[1], takes_last and kept[3])
    require(all_of(kept[0], channels), "this mode cannot resize the batch or the channels")


@translates("Resize", "Upsample")
def resize(node: Node, input: Value, *given: Value) -> Value:
    dims = dims_of(input)
    if node.op == "Upsample" or node.version < 11:
        given = (None, *(given or [np.array(node.get("scales"), np.float32)]))
    _, scales, wanted = (*given, None, None)[:3]
    axes = distinct_axes(node.get("axes") or [*range(len(dims))], len(dims))
    sizes, kept = list(dims), [True] * len(dims)
    if scales is not None and dims_of(scales) != (0,):
        if type(scales) is not np.ndarray:
            raise NoRule("its scales are not constant")
        require_axes(scales.size == len(axes), "needs a scale for each of {} axes", len(axes))
        for axis, scale in zip(axes, scales.tolist(), strict=True):
            sizes[axis], kept[axis] = _rescaled(dims[axis], Rounded.of(scale)), scale == 1
    else:
        if node.get("keep_aspect_ratio_policy", "stretch") != "stretch":
            raise NoRule("it keeps the aspect ratio")
        targets = sizes_in(wanted, "the output size")
        require_axes(len(targets) == len(axes), "needs a size for each of {} axes", len(axes))
        for axis, target in zip(axes, targets, strict=True):
            size = dims[axis]
            is_possible = any_of(all_of(size >= 1, target >= 1), eq(size, target))
            require(is_possible, "cannot resize {} to {}", size, target, axis=axis)
            sizes[axis], kept[axis] = target, eq(size, target)
    _require_mode(node, kept)
    return _resample(input, sizes, {axis: PICK for axis in axes if kept[axis] is not True})
