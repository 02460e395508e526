"""Slices, and picking or writing elements by index."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from sizesolver.algebra.expr import Dim
from sizesolver.algebra.logic import all_of, any_of, ne
from sizesolver.frontends.loading.onnx.graph import Node
from sizesolver.frontends.onnx.ops.shaping import axes_of
from sizesolver.frontends.onnx.registry import translates
from sizesolver.frontends.onnx.values import (
    Value,
    array_of,
    call,
    dims_of,
    dtype_of,
    kernel,
    pointwise,
    sizes_in,
)
from sizesolver.frontends.onnx.walking import running
from sizesolver.ir.context import NoRule, branch, choose, holds, larger, require, smaller
from sizesolver.ir.ops import Growth
from sizesolver.ir.tensor import ShapeTensor, new_tensor, origin, shape, span
from sizesolver.rules import spans
from sizesolver.rules.api import axis_index, require_axes, require_same
from sizesolver.rules.arguments import distinct_axes, is_empty
from sizesolver.rules.axes import window
from sizesolver.rules.operands import require_rank

_OPEN_END = 2**31 - 1


@translates("Slice")
def sliced(node: Node, input: Value, *given: Value) -> Value:
    dims = dims_of(input)
    require_rank(dims, 1)
    starts, ends = (node.get(name) for name in ("starts", "ends"))
    if given:
        starts, ends = (sizes_in(value, "each end of the slice") for value in given[:2])
    named, paces = (*given[2:], None, None)[:2]
    axes = distinct_axes(axes_of(node, named) or [*range(len(starts))], len(dims))
    steps = [1] * len(starts) if paces is None else sizes_in(paces, "the step")
    require(
        len(starts) == len(ends) == len(axes) == len(steps), "each axis needs a start and an end"
    )
    index = [slice(None)] * len(dims)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        require(ne(step, 0), "the step of a slice cannot be 0")
        if branch(step >= 1):
            is_open = isinstance(end, int) and end >= _OPEN_END
            index[axis] = slice(_within_reach(start), None if is_open else _within_reach(end), step)
            continue
        input, last = call(torch.flip, input, [axis]), dims[axis] - 1
        stop = -1 if end in (_OPEN_END, 2**63 - 1) else _clamped(end, last, -1)
        index[axis] = slice(last - _clamped(start, last, 0), last - stop, -step)
    return call(Tensor.__getitem__, input, tuple(index))


def _within_reach(place: Dim) -> Dim:
    return max(min(place, 2**61), -(2**61)) if isinstance(place, int) else place


def _clamped(place: Dim, last: Dim, lowest: int) -> Dim:
    if isinstance(place, int) and abs(place) >= _OPEN_END:
        return last if place > 0 else lowest
    return smaller(larger(choose(place >= 0, place, place + last + 1), lowest), last)


@kernel(growth=Growth.GIVEN)
def _check_index(index: Tensor, size: Dim, axis: int) -> Tensor:
    spans.require_in_range(index, size, wraps=True, axis=axis)
    return new_tensor((), torch.float32)


def _range_behind(gather: Node) -> Node | None:
    maker = gather.graph.sole_maker(gather.inputs[1])
    while maker and maker.op in ("Identity", "Cast"):  # dropped where they change nothing
        maker = gather.graph.sole_maker(maker.inputs[0])
    return maker if maker and maker.op == "Range" else None


def _require_no_clamping(ends: list[Value], size: Dim, axis: int) -> None:
    """Whether a slice is made depends on which other nodes the optimiser merges or drops."""
    start, end, step = (sizes_in(each, "an end of the range")[0] for each in ends)
    if not holds(all_of(start >= 0, end >= 0, step >= 1)):
        raise NoRule("onnxruntime may or may not make a slice of it")
    last = end - 1 - (end - 1 - start) % step
    reason = "index {} is out of range for size {}, unless onnxruntime's optimiser makes a slice"
    require(any_of(end <= start, last < size), reason, last, size, axis=axis, certain=False)


@translates("Gather")
def gather(node: Node, input: Value, index: Value) -> Value:
    dims = dims_of(input)
    require_rank(dims, 1)
    axis = axis_index(node.get("axis", 0), len(dims))
    if type(index) is np.ndarray and not index.ndim:
        place = index.item()
        is_sizes = type(input) is np.ndarray and input.ndim == 1 and input.dtype.kind != "f"
        if is_sizes and isinstance(place, int) and -input.size <= place < input.size:
            return array_of([input.item(place)], ())
        return call(torch.select, input, axis, place)
    is_vector = type(index) is ShapeTensor and len(index.dims) == 1
    if is_vector and (maker := _range_behind(node)):
        # onnxruntime makes a slice of the two, which clamps where an index would fail.
        ends = [running().value_of(name) for name in maker.inputs]
        is_fixed = all(type(end) is np.ndarray and end.dtype != object for end in ends)
        if not is_fixed and dtype_of(ends[0]) is torch.int64:
            ranges = [each for each in node.graph.nodes if each.op == "Range"]
            if len(ranges) > 1 or maker.outputs[0] != node.inputs[1]:
                _require_no_clamping(ends, dims[axis], axis)
            return sliced(node, input, ends[0], ends[1], np.array([axis]), ends[2])
    if is_empty(dims) is not False:  # torch would not look at the index
        _check_index(index, dims[axis], axis)
    is_token = type(index) is ShapeTensor and index.from_data and index.span is None
    if is_token and (axis, len(dims)) == (0, 2):
        return call(F.embedding, index, input)
    return call(Tensor.__getitem__, input, (*[slice(None)] * axis, index))


def _require_addresses(input: Tensor, index: Tensor, axis: int) -> None:
    """Unlike torch's, an index may count from the end."""
    dims, own = shape(input), shape(index)
    require_rank(dims, 1)
    reason = "the index has rank {}, but the tensor has rank {}"
    require_axes(len(own) == len(dims), reason, len(own), len(dims))
    axis = axis_index(axis, len(dims))
    for place, (size, limit) in enumerate(zip(own, dims, strict=True)):
        if place != axis:
            reason = "the index has size {}, but the tensor has only {}"
            require(size <= limit, reason, size, limit, axis=place)
    spans.require_in_range(index, dims[axis], wraps=True, axis=axis)


@kernel(growth=Growth.GIVEN, picks_from=0)
def _gather_elements(input: Tensor, index: Tensor, axis: int) -> Tensor:
    _require_addresses(input, index, axis)
    return new_tensor(shape(index), input.dtype, None, spans.some_of(span(input)))


@translates("GatherElements")
def gather_elements(node: Node, input: Value, index: Value) -> Value:
    return _gather_elements(input, index, node.get("axis", 0))


def _written(input: Tensor, updates: Tensor, reduction: str) -> Tensor:
    values = (
        spans.union([span(input), span(updates)]) if reduction in ("none", "max", "min") else None
    )
    return new_tensor(shape(input), input.dtype, None, spans.some_of(values))


@kernel()
def _scatter_elements(
    input: Tensor, index: Tensor, updates: Tensor, axis: int, reduction: str
) -> Tensor:
    require_same(shape(index), shape(updates), "the index and the updates")
    _require_addresses(input, index, axis)
    return _written(input, updates, reduction)


@translates("ScatterElements", "Scatter")
def scatter_elements(node: Node, *operands: Value) -> Value:
    return _scatter_elements(*operands, node.get("axis", 0), node.get("reduction", "none"))


def _addressed(input: Tensor, index: Tensor, batch: int) -> tuple[Dim, ...]:
    """The shape of what rows of coordinates pick."""
    dims, own = shape(input), shape(index)
    require_rank(own, 1)
    if not isinstance(depth := own[-1], int):
        raise NoRule("the number of coordinates depends on a size")
    require_axes(
        batch + depth <= len(dims), "{} coordinates are too many for rank {}", depth, len(dims)
    )
    require_same(dims[:batch], own[:batch], "the batch axes of the tensor and the index")
    for place in range(depth):
        column: Any = window(index, range(len(own)), {len(own) - 1: (place, 1, 1)})
        column.from_data, column.origin = getattr(index, "from_data", False), origin(index)
        if type(index) is not ShapeTensor:
            column = index[..., place]
        spans.require_in_range(column, dims[batch + place], wraps=True, axis=batch + place)
    return (*own[:-1], *dims[batch + depth :])


@kernel(growth=Growth.GIVEN, picks_from=0)
def _gather_nd(input: Tensor, index: Tensor, batch: int) -> Tensor:
    return new_tensor(
        _addressed(input, index, batch), input.dtype, None, spans.some_of(span(input))
    )


@translates("GatherND")
def gather_nd(node: Node, input: Value, index: Value) -> Value:
    return _gather_nd(input, index, node.get("batch_dims", 0))


@kernel()
def _scatter_nd(input: Tensor, index: Tensor, updates: Tensor, reduction: str) -> Tensor:
    require_same(shape(updates), _addressed(input, index, 0), "the updates and their places")
    return _written(input, updates, reduction)


@translates("ScatterND")
def scatter_nd(node: Node, *operands: Value) -> Value:
    return _scatter_nd(*operands, node.get("reduction", "none"))


@translates("Trilu", "com.microsoft.Trilu")
def triangle(node: Node, input: Value, diagonal: Value = None) -> Value:
    (offset,) = [0] if diagonal is None else sizes_in(diagonal, "the diagonal")
    return call(torch.triu if node.get("upper", 1) else torch.tril, input, offset)


@translates("NonZero")
def nonzero(node: Node, input: Value) -> Value:
    if not dims_of(input):
        raise NoRule("its input is a scalar")
    return call(torch.permute, call(torch.nonzero, input), [1, 0])


@translates("TopK")
def top(node: Node, input: Value, count: Value = None) -> tuple[Value, ...]:
    (wanted,) = [node.get("k")] if count is None else sizes_in(count, "k")
    require_rank(dims_of(input), 1)
    if type(input) is np.ndarray and len(set(input.flat)) < input.size:
        input = pointwise(input)  # torch breaks ties another way
    return tuple(
        call(torch.topk, input, wanted, node.get("axis", -1), bool(node.get("largest", 1)))
    )
