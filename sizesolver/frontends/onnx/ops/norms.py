"""Normalisations, and their fusions. Unlike torch's, they take statistics over one value too."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional as F

from sizesolver.algebra.expr import product
from sizesolver.frontends.loading.onnx.graph import Node
from sizesolver.frontends.onnx.ops.operands import (
    given,
    in_place,
    opaque,
    require_no_crash,
    require_vectors,
)
from sizesolver.frontends.onnx.ops.reductions import blended
from sizesolver.frontends.onnx.registry import translates
from sizesolver.frontends.onnx.values import Value, call, dims_of, kernel, pointwise
from sizesolver.ir.context import NoRule
from sizesolver.ir.ops import Growth, Role
from sizesolver.ir.tensor import Span, new_tensor, shape
from sizesolver.rules.api import axis_index, require_same
from sizesolver.rules.arguments import is_empty
from sizesolver.rules.broadcasting import require_stretches
from sizesolver.rules.links import BLEND, SHUFFLE, broadcasts, follows
from sizesolver.rules.norms import per_sample
from sizesolver.rules.operands import require_count, require_filled, require_groups, require_rank


@translates("BatchNormalization")
def batch_norm(node: Node, input: Value, *parameters: Value) -> Value:
    dims, is_training = dims_of(input), any(node.outputs[1:])
    if len(dims) < 2 or not node.get("spatial", 1) or (is_training and node.version < 14):
        raise NoRule("it has an old or a rare form")
    require_vectors(dims, 1, *parameters)
    output = call(torch.batch_norm, input, *parameters, is_training)
    return (output, *(opaque(input, dims=dims[1:2]) for _ in node.outputs[1:]))


@kernel(growth=Growth.NEVER)
def _per_sample(input: Tensor, *parameters: Tensor) -> Tensor:
    return per_sample(new_tensor(shape(input), input.dtype), input)


@translates("InstanceNormalization")
def instance_norm(node: Node, input: Value, *parameters: Value) -> Value:
    require_rank(dims := dims_of(input), 3)
    require_vectors(dims, 1, *parameters)
    require_no_crash(dims, range(2, len(dims)), unless=is_empty(dims[:2]))
    return _per_sample(input, *parameters)


@translates("GroupNormalization")
def group_norm(node: Node, input: Value, *parameters: Value) -> Value:
    """Before opset 21, the parameters are per group. It runs as reshapes, and these broadcast."""
    dims = dims_of(input)
    require_rank(dims, 2)
    require_groups(dims[1], node.get("num_groups"), axis=1)
    require_filled(dims, 0)
    for count in {product(dims_of(each)) for each in parameters} - {1}:
        if node.version >= 21:
            require_count(dims, 1, count)
        else:
            require_same([count], [node.get("num_groups")], "the parameters and the groups")
    return _per_sample(input, *parameters)


@kernel(role=Role.FEATURES, growth=Growth.NEVER)
def layer_normed(input: Tensor, *parameters: Tensor | None, first: int = -1) -> Tensor:
    """Over the axes from `first` on. The parameters broadcast."""
    dims, present = shape(input), given(*parameters)
    require_rank(dims, 1)
    first = axis_index(first, len(dims))
    for own in map(shape, present):
        if len(own) == 1 and isinstance(own[0], int) and own[0] > 1:
            require_count(dims, -1, own[0], "features")
        else:
            require_stretches(own, dims)
    require_filled(dims, first)
    result = broadcasts(new_tensor(dims, input.dtype), *present)
    return follows(result, input, dict.fromkeys(range(first, len(dims)), BLEND))


@translates("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization")
def layer_norm(node: Node, input: Value, *parameters: Value) -> Value:
    output = layer_normed(input, *parameters, first=node.get("axis", -1))
    return output, *_statistics(node, input, node.get("axis", -1))


def _statistics(node: Node, input: Value, first: int) -> list[Value]:
    """The mean and the inverse deviation, if they are asked for."""
    if not any(node.outputs[1:3]):
        return [None, None]
    axes = range(len(dims_of(input)))[first:]
    return [pointwise(call(torch.mean, input, list(axes), True))] * 2


@translates(
    "com.microsoft.SkipLayerNormalization", "com.microsoft.SkipSimplifiedLayerNormalization"
)
def skip_layer_norm(node: Node, input: Value, skip: Value, *parameters: Value) -> Value:
    """The batch of the skip connection is not compared: its samples are taken in turn."""
    dims, skipped = dims_of(input), dims_of(skip)
    require_rank(dims, 2, 3)
    require_rank(skipped, 2, len(dims))
    require_same(dims[-2:], skipped[-2:], "the input and the skip connection")
    require_vectors(dims, -1, *parameters)
    if skipped[:-2] in (dims[:-2], (), (1,)):
        total = pointwise(input, skip)
    else:
        require_no_crash(skipped, [0], unless=is_empty(dims))
        total = in_place(input, skip)
    return layer_normed(total, *parameters), *_statistics(node, total, -1), total


@kernel()
def _unmasked(mask: Tensor) -> Tensor:
    """How many tokens each sequence has."""
    batch, tokens = shape(mask)
    return new_tensor((batch,), torch.int64, None, Span(0, tokens, attained=False))


@translates("com.microsoft.EmbedLayerNormalization", "com.microsoft.QEmbedLayerNormalization")
def embed_layer_norm(node: Node, tokens: Value, segments: Value, *others: Value) -> Value:
    """Sums the embeddings of words, positions and segments."""
    *tables, scale, shift, mask, positions = (*others, None, None)[:7]
    dims = dims_of(tokens)
    require_rank(dims, 2, 2)
    for alike in given(segments, mask):
        require_same(dims, dims_of(alike), "the tokens, their segments and their mask")
    if positions is None or "QEmbed" in node.op:  # which has a scale in that place
        positions = call(torch.arange, dims[1])
    else:
        require_same(dims_of(positions)[1:], dims[1:], "the tokens and their positions")
    indices = tokens, call(Tensor.expand, positions, dims), segments
    pairs = zip(indices, tables, strict=True)
    rows = [call(F.embedding, index, table) for index, table in pairs if index is not None]
    total = pointwise(*rows, dtype=torch.float32)
    require_vectors(dims_of(total), -1, scale, shift)
    return layer_normed(total, scale, shift), _unmasked(tokens if mask is None else mask), total


@translates("MeanVarianceNormalization")
def standardised(node: Node, input: Value) -> Value:
    """Axes that the input lacks are passed over."""
    rank, axes = len(dims_of(input)), node.get("axes", [0, 2, 3])
    if node.version < 9 or not axes or min(axes) < -rank:
        raise NoRule("it has an old or a rare form")
    return blended(input, [axis % rank for axis in axes if axis < rank])


@kernel(growth=Growth.NEVER)
def _across_channels(input: Tensor) -> Tensor:
    require_rank(shape(input), 4, 4)
    return follows(new_tensor(shape(input), input.dtype), input, {1: SHUFFLE})


@translates("LRN")
def local_response_norm(node: Node, input: Value) -> Value:
    return _across_channels(input)
