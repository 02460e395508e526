"""Padding and cropping."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from sizesolver.algebra.expr import Dim
from sizesolver.algebra.logic import all_of, any_of, eq, negate
from sizesolver.frontends.loading.onnx.graph import Node
from sizesolver.frontends.onnx.registry import translates
from sizesolver.frontends.onnx.values import Value, dims_of, kernel, numbers_in, sizes_in
from sizesolver.ir.context import NoRule, larger, require, smaller
from sizesolver.ir.ops import Growth
from sizesolver.ir.tensor import shape
from sizesolver.rules.api import require_axes
from sizesolver.rules.arguments import distinct_axes, is_empty
from sizesolver.rules.operands import require_filled, require_rank
from sizesolver.rules.padding import CROPPED, Margins, padded_values, with_margins

_BORDERS = {"constant": "constant", "edge": "replicate", "reflect": "reflect", "wrap": "circular"}


@kernel(growth=Growth.GIVEN)
def _pad(
    input: Tensor, axes: Sequence[int], pads: Sequence[Dim], mode: str, value: Any = 0
) -> Tensor:
    dims, pairs = shape(input), zip(pads, pads[len(axes) :], strict=False)
    margins = {axis: pair for axis, pair in zip(axes, pairs, strict=True) if pair != (0, 0)}
    for axis, pair in margins.items():
        left = dims[axis] + sum(pair)
        require(left >= 0, CROPPED, left, dims[axis], axis=axis)
    result = with_margins(input, margins, mode)
    if mode == "constant":
        result.known = padded_values(input, margins, value)
    else:
        _require_something_to_copy(dims, margins, mode)
    return result


def _require_something_to_copy(dims: Sequence[Dim], margins: Margins, mode: str) -> None:
    """onnxruntime crops first. It wraps around any number of times, but reflects only once."""
    if mode == "circular":
        require_filled(dims, 0)
    empty = is_empty(dims)
    for axis, (before, after) in margins.items():
        size, reason = dims[axis], "an empty axis has nothing to pad with"
        require(any_of(size >= 1, eq(before + after, 0)), reason, axis=axis)
        kept = size + smaller(before, 0) + smaller(after, 0)
        if kept != size:
            require(any_of(empty, kept >= 1), CROPPED, kept, size, axis=axis)
        for amount in dict.fromkeys((before, after)) if mode == "reflect" else ():
            reason = "reflecting {} needs a size of at least {}, got {}"
            require(any_of(empty, amount < kept), reason, amount, amount + 1, kept, axis=axis)


@translates("Pad", "com.microsoft.Pad")
def pad(
    node: Node, input: Value, pads: Value = None, value: Value = None, named: Value = None
) -> Value:
    dims = dims_of(input)
    require_rank(dims, 1)
    if (mode := _BORDERS.get(node.get("mode", "constant"))) is None:
        raise NoRule("its mode is not known")
    amounts = node.get("pads") if pads is None else sizes_in(pads, "the padding")
    stated = range(len(dims)) if named is None else numbers_in(named, "each axis")
    axes = distinct_axes(list(stated), len(dims))
    reason = "{} axes need two amounts of padding each, got {}"
    require_axes(len(amounts) == 2 * len(axes), reason, len(axes), len(amounts))
    if value is None:
        value = node.get("value", 0)
    elif mode == "constant":
        require(all_of(*[eq(n, 1) for n in dims_of(value)]), "pads with a single value only")
        value = value.item() if type(value) is np.ndarray else value
    result = _pad(input, axes, amounts, mode, value if mode == "constant" else 0)
    if (empty := is_empty(dims[1:])) is not False and _feeds_average(node):
        reason = "onnxruntime may merge the padding into the pool, which takes no empty input"
        require(negate(empty), reason, certain=False)
    return result


def _feeds_average(node: Node) -> bool:
    pools = (other for other in node.graph.nodes if other.op == "AveragePool")
    return any(pool.inputs == node.outputs for pool in pools)


@translates("CenterCropPad")
def crop_or_pad(node: Node, input: Value, target: Value) -> Value:
    """What is odd is added, or cut off, at the end."""
    dims, sizes = dims_of(input), sizes_in(target, "the output size")
    axes = distinct_axes(node.get("axes") or [*range(len(dims))], len(dims))
    require_axes(len(sizes) == len(axes), "got {} sizes for {} axes", len(sizes), len(axes))
    gaps = [size - dims[axis] for axis, size in zip(axes, sizes, strict=True)]
    before = [larger(gap, 0) // 2 - larger(-gap, 0) // 2 for gap in gaps]
    return _pad(input, axes, [*before, *map(operator.sub, gaps, before)], "constant")
