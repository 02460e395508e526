"""Ops of no larger family: one-hot codes, losses, caches, determinants and optional values."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from sizesolver.algebra.expr import Dim
from sizesolver.algebra.logic import eq
from sizesolver.frontends.loading.onnx.graph import Node
from sizesolver.frontends.onnx.ops.elementwise import cast_to
from sizesolver.frontends.onnx.ops.operands import opaque, require_between
from sizesolver.frontends.onnx.ops.reductions import blended
from sizesolver.frontends.onnx.registry import translates
from sizesolver.frontends.onnx.values import Value, dims_of, kernel, sizes_in
from sizesolver.ir.context import NoRule, require
from sizesolver.ir.ops import Growth
from sizesolver.ir.tensor import Span, new_tensor, origin, shape, span
from sizesolver.rules import spans
from sizesolver.rules.api import axis_index, require_same
from sizesolver.rules.arguments import with_size
from sizesolver.rules.links import SHUFFLE, draws, follows
from sizesolver.rules.operands import require_filled, require_rank


@kernel(growth=Growth.GIVEN)
def _one_hot(index: Tensor, levels: Tensor, depth: Dim, axis: int) -> Tensor:
    """Unlike in torch, an index past the depth only leaves all elements off."""
    dims = shape(index)
    require_rank(dims, 1)
    require(depth >= 1, "needs at least one class, got {}", depth)
    axis = axis_index(axis, len(dims) + 1)
    sizes = (*dims[:axis], depth, *dims[axis:])
    result = new_tensor(sizes, levels.dtype, None, spans.some_of(span(levels)))
    return follows(result, index, to=[place for place in range(len(sizes)) if place != axis])


@translates("OneHot")
def one_hot(node: Node, index: Value, given: Value, levels: Value) -> Value:
    (depth,) = sizes_in(cast_to(given, torch.int64), "the depth")
    return _one_hot(index, levels, depth, node.get("axis", -1))


@kernel(growth=Growth.NEVER)
def _reversed(input: Tensor, lengths: Tensor, time: int) -> Tensor:
    dims = shape(input)
    require_rank(dims, 2)
    require_same(shape(lengths), (dims[1 - time],), "the lengths and the batch")
    require_between(lengths, 0, dims[time], "a length")
    return follows(new_tensor(dims, input.dtype), input, {time: SHUFFLE})


@translates("ReverseSequence")
def reverse_sequence(node: Node, input: Value, lengths: Value) -> Value:
    return _reversed(input, lengths, node.get("time_axis", 0))


@kernel(growth=Growth.NEVER)
def _updated(cache: Tensor, update: Tensor, starts: Tensor | None, axis: int) -> Tensor:
    dims = shape(cache)
    require_rank(shape(update), len(dims), len(dims))
    room, length = dims[axis], shape(update)[axis]
    require_same(with_size(dims, axis, length), shape(update), "the cache and what is added")
    require(length <= room, "{} positions do not fit into a cache of {}", length, room, axis=axis)
    if starts is not None:
        require_same(shape(starts), dims[:1], "the places to write and the batch")
        require_between(starts, 0, room - length, "the place to write")
    return new_tensor(dims, cache.dtype)


@translates("TensorScatter")
def tensor_scatter(node: Node, cache: Value, update: Value, starts: Value = None) -> Value:
    axis = axis_index(node.get("axis", -2), len(dims_of(cache)))
    if node.get("mode", "linear") != "linear" or axis == 0:
        raise NoRule("it wraps around, or writes along the batch")
    return _updated(cache, update, starts, axis)


@translates("Det")
def determinant(node: Node, input: Value) -> Value:
    require_rank(dims := dims_of(input), 2)
    require(eq(*dims[-2:]), "needs square matrices, got {} by {}", *dims[-2:])
    return opaque(input, dims=dims[:-2])


@kernel()
def _drawn(scores: Tensor, count: int) -> Tensor:
    require_rank(dims := shape(scores), 2, 2)
    require_filled(dims, 0)
    draws()
    return new_tensor((dims[0], count), torch.int64, None, Span(0, dims[1] - 1, attained=False))


@translates("Multinomial")
def multinomial(node: Node, scores: Value) -> Value:
    return _drawn(scores, node.get("sample_size", 1))


@kernel()
def _picked(scores: Tensor, target: Tensor, weight: Tensor | None, *, ignores_some: bool) -> Tensor:
    """A loss runs as GatherElements, so the target may be smaller than the scores."""
    dims, own = shape(scores), shape(target)
    require_rank(own, len(dims) - 1, len(dims) - 1)
    for axis, (size, limit) in enumerate(zip(own, (dims[0], *dims[2:]), strict=True)):
        require(size <= limit, "there are {} targets for {} scores", size, limit, axis=axis)
    if ignores_some and (span(target) is not None or origin(target).grows):
        raise NoRule("its targets are computed, and some may be ignored")
    for size in (dims[1], *(() if weight is None else shape(weight))):
        spans.require_in_range(target, size, wraps=True)
    return new_tensor(own, scores.dtype)


@translates("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
def loss(node: Node, scores: Value, target: Value, weight: Value = None) -> Value:
    require_rank(dims := dims_of(scores), 2)
    if weight is not None and len(dims_of(weight)) != 1:
        raise NoRule("its weights are no vector")
    if node.op == "SoftmaxCrossEntropyLoss":
        require_filled(dims[:2], 0)
        scores = blended(scores, [1])
    each = _picked(scores, target, weight, ignores_some=node.get("ignore_index") is not None)
    return each if node.get("reduction") == "none" else opaque(each, dims=()), scores


@translates("Optional", "OptionalGetElement")
def optional(node: Node, value: Value = None) -> Value:
    require(value is not None or node.op == "Optional", "the optional value is missing")
    return value


@translates("OptionalHasElement")
def has_element(node: Node, value: Value = None) -> Value:
    return np.array(value is not None)
