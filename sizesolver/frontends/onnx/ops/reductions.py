"""Reductions, and ops that run along one axis."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sizesolver.algebra.expr import product
from sizesolver.frontends.loading.onnx.graph import Node
from sizesolver.frontends.onnx.ops.elementwise import cast_to
from sizesolver.frontends.onnx.ops.shaping import axes_of
from sizesolver.frontends.onnx.registry import translates
from sizesolver.frontends.onnx.values import (
    Value,
    array_of,
    call,
    dims_of,
    dtype_of,
    kernel,
    numbers_in,
    pointwise,
)
from sizesolver.ir.context import branch, holds, larger, smaller
from sizesolver.ir.ops import Growth
from sizesolver.ir.tensor import new_tensor, shape
from sizesolver.rules.api import axis_index
from sizesolver.rules.arguments import is_empty, with_size
from sizesolver.rules.links import BLEND, follows
from sizesolver.rules.operands import require_rank
from sizesolver.rules.reductions import reduced

_OF_SIZES: dict[str, Any] = {
    "ReduceMax": lambda sizes: reduce(larger, sizes),
    "ReduceMin": lambda sizes: reduce(smaller, sizes),
    "ReduceProd": product,
    "ReduceSum": sum,
}
_WITH_VALUES = {"ReduceMax": torch.amax, "ReduceMin": torch.amin, "ReduceSum": torch.sum}
_OTHERS = ("L1", "L2", "LogSum", "LogSumExp", "Mean", "SumSquare")


@kernel(growth=Growth.SUM)
def _reduced(input: Tensor, axes: Sequence[int], keepdim: bool) -> Tensor:
    return reduced(input, axes, keepdim, input.dtype)


@translates(*_OF_SIZES, *(f"Reduce{name}" for name in _OTHERS))
def reduction(node: Node, input: Value, given: Value = None) -> Value:
    dims, named, keeps = dims_of(input), axes_of(node, given), bool(node.get("keepdims", 1))
    if not named and node.get("noop_with_empty_axes"):
        return input if node.op in _OF_SIZES else pointwise(input)
    axes = sorted(
        {axis_index(axis, len(dims)) for axis in named} if named and dims else range(len(dims))
    )
    is_whole = len(axes) == len(dims) and type(input) is np.ndarray and input.size > 0
    if is_whole and node.op in _OF_SIZES and dtype_of(input) is torch.int64:
        return array_of([_OF_SIZES[node.op](input.ravel().tolist())], [1] * len(dims) * keeps)
    is_filled = all(holds(dims[axis] >= 1) for axis in axes)
    if node.op in _WITH_VALUES and axes and (is_filled or node.op == "ReduceSum"):
        return call(_WITH_VALUES[node.op], input, axes, keeps)
    if node.op == "ReduceMean" and axes and dtype_of(input).is_floating_point:
        return call(torch.mean, input, axes, keeps)
    return _reduced(input, axes, keeps)


@translates("ArgMax", "ArgMin")
def place_of_extreme(node: Node, input: Value) -> Value:
    func = torch.argmax if node.op == "ArgMax" else torch.argmin
    dims, keeps = dims_of(input), bool(node.get("keepdims", 1))
    axis = axis_index(node.get("axis", 0), len(dims))
    if dims and branch(is_empty(with_size(dims, axis, 1))):
        return cast_to(_reduced(input, [axis], keeps), torch.int64)
    return call(func, pointwise(input) if node.get("select_last_index") else input, axis, keeps)


@translates("CumSum")
def running_sum(node: Node, input: Value, given: Value) -> Value:
    (axis,) = numbers_in(given, "the axis")
    require_rank(dims_of(input), 1)
    backwards = [axis] if node.get("reverse") else []
    sums = call(torch.cumsum, call(torch.flip, input, backwards) if backwards else input, axis)
    sums = call(torch.flip, sums, backwards) if backwards else sums
    return cast_to(call(torch.sub, sums, input) if node.get("exclusive") else sums, dtype_of(input))


@translates("CumProd")
def running_product(node: Node, input: Value, given: Value) -> Value:
    (axis,) = numbers_in(given, "the axis")
    require_rank(dims_of(input), 1)
    return call(torch.cumprod, blended(input, [axis_index(axis, len(dims_of(input)))]), axis)


@kernel(growth=Growth.COMPUTED)
def blended(input: Tensor, axes: Sequence[int]) -> Tensor:
    """Each element reads all those along `axes`, and keeps its place."""
    return follows(new_tensor(shape(input), input.dtype), input, dict.fromkeys(axes, BLEND))


@translates("Softmax", "LogSoftmax", "Hardmax")
def softmax(node: Node, input: Value) -> Value:
    """Before opset 13, it runs over all axes from the one named."""
    rank, is_old = len(dims_of(input)), node.version < 13
    require_rank(dims_of(input), 1)
    axis = axis_index(node.get("axis", 1 if is_old else -1), rank)
    return blended(input, range(axis, rank) if is_old else [axis])


@translates("LpNormalization")
def normalised(node: Node, input: Value) -> Value:
    return blended(input, [axis_index(node.get("axis", -1), len(dims_of(input)))])
