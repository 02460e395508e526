"""Ops whose result has as many elements as the data decides."""

from __future__ import annotations

import torch
from torch import Tensor

from sizesolver.algebra.expr import Dim
from sizesolver.frontends.loading.onnx.graph import Node
from sizesolver.frontends.onnx.registry import translates
from sizesolver.frontends.onnx.values import Value, call, dims_of, kernel, sizes_in
from sizesolver.ir.context import current, larger, smaller
from sizesolver.ir.tensor import Span, new_tensor, shape
from sizesolver.rules import cells, counting
from sizesolver.rules.api import axis_index, require_same
from sizesolver.rules.operands import require_count, require_rank

_NO_LIMIT = 2**31 - 1


@translates("Compress")
def compress(node: Node, input: Value, condition: Value) -> Value:
    """The longer of the axis and the condition is cut short."""
    data = call(torch.flatten, input) if node.get("axis") is None else input
    require_rank(dims_of(data), 1)
    axis = axis_index(node.get("axis", 0), len(dims_of(data)))
    mask = condition if len(dims_of(condition)) == 1 else call(torch.flatten, condition)
    if (size := dims_of(data)[axis]) != (length := dims_of(mask)[0]):
        data = call(torch.narrow, data, axis, 0, smaller(size, length))
        mask = call(torch.narrow, mask, 0, 0, smaller(size, length))
    return call(Tensor.__getitem__, data, (*[slice(None)] * axis, mask))


@kernel()
def _survivors(boxes: Tensor, scores: Tensor, most: Dim, *, has_threshold: bool) -> Tensor:
    """A row for each: its sample, its class and its box. Without a threshold, the best stays."""
    for operand in (boxes, scores):
        require_rank(shape(operand), 3, 3)
    batch, classes, count = shape(scores)
    require_count(shape(boxes), 2, 4, "coordinates")
    require_same(shape(boxes)[:2], (batch, count), "the boxes and their scores")
    is_unlimited = isinstance(most, int) and most >= _NO_LIMIT
    kept = count if is_unlimited else smaller(count, larger(most, 0))
    fewest = 0 if has_threshold else smaller(kept, 1)
    rows = current().count(batch * classes * fewest, batch * classes * kept)
    columns = [Span(0, size - 1, attained=False) for size in shape(scores)]
    return new_tensor((rows, 3), torch.int64, None, cells.assembled([(), (1, 1, 1)], columns))


@translates("NonMaxSuppression")
def non_max_suppression(node: Node, boxes: Value, scores: Value, *limits: Value) -> Value:
    limit, _, threshold = (*limits, None, None, None)[:3]
    (most,) = [0] if limit is None else sizes_in(limit, "the number of boxes to keep")
    return _survivors(boxes, scores, most, has_threshold=threshold is not None)


@kernel(counts=True)
def _distinct(input: Tensor, axis: int | None) -> tuple[Tensor, ...]:
    kept, inverse, counts = counting.unique(input, True, True, True, axis)
    last = Span(0, shape(inverse)[0] - 1, attained=False)
    return kept, new_tensor(shape(counts), torch.int64, None, last), inverse, counts


@translates("Unique")
def unique(node: Node, input: Value) -> Value:
    axis = node.get("axis")
    return _distinct(call(torch.flatten, input) if axis is None else input, axis)
