"""Normalisations. Unlike torch's, they take statistics over a single value too."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from sizesolver.algebra.expr import Dim
from sizesolver.frontends.loading.onnx.graph import Node
from sizesolver.frontends.onnx.ops.elementwise import pointwise
from sizesolver.frontends.onnx.ops.reductions import blended
from sizesolver.frontends.onnx.registry import translates
from sizesolver.frontends.onnx.values import Value, call, dims_of, kernel
from sizesolver.ir.context import NoRule
from sizesolver.ir.ops import Growth, Role
from sizesolver.ir.tensor import new_tensor, shape
from sizesolver.rules.api import axis_index
from sizesolver.rules.broadcasting import require_stretches
from sizesolver.rules.links import BLEND, SHUFFLE, broadcasts, follows
from sizesolver.rules.norms import per_sample
from sizesolver.rules.operands import require_count, require_filled, require_groups, require_rank


def require_vectors(dims: Sequence[Dim], axis: int, *parameters: Value) -> None:
    """Require each parameter that is given to hold one number for each position of `axis`."""
    for parameter in parameters:
        if parameter is not None and (own := dims_of(parameter)) != (dims[axis],):
            require_rank(own, 1, 1)
            require_count(dims, axis, own[0], "features" if axis < 0 else "channels")


@translates("BatchNormalization")
def batch_norm(node: Node, input: Value, *parameters: Value) -> Value:
    dims, is_training = dims_of(input), any(node.outputs[1:])
    if len(dims) < 2 or not node.get("spatial", 1) or (is_training and node.version < 14):
        raise NoRule("it has an old or a rare form")
    require_vectors(dims, 1, *parameters)
    output = call(torch.batch_norm, input, *parameters, is_training)
    return (output, *(_statistic(input, dims[1:2]) for _ in node.outputs[1:]))


@kernel(growth=Growth.NEVER)
def _statistic(input: Tensor, dims: Sequence[Dim]) -> Tensor:
    return new_tensor(dims, input.dtype)


@kernel(growth=Growth.NEVER)
def _per_sample(input: Tensor, *parameters: Tensor) -> Tensor:
    return per_sample(new_tensor(shape(input), input.dtype), input)


@translates("InstanceNormalization")
def instance_norm(node: Node, input: Value, *parameters: Value) -> Value:
    require_rank(dims_of(input), 3)
    require_vectors(dims_of(input), 1, *parameters)
    return _per_sample(input, *parameters)


@translates("GroupNormalization")
def group_norm(node: Node, input: Value, *parameters: Value) -> Value:
    """Before opset 21, the parameters are per group. It runs as reshapes, and these broadcast."""
    dims = dims_of(input)
    require_rank(dims, 2)
    require_groups(dims[1], node.get("num_groups"), axis=1)
    require_filled(dims, 0)
    if node.version >= 21:
        require_vectors(dims, 1, *(each for each in parameters if dims_of(each) != (1,)))
    return _per_sample(input, *parameters)


@kernel(role=Role.FEATURES, growth=Growth.NEVER)
def layer_normed(input: Tensor, *parameters: Tensor | None, first: int = -1) -> Tensor:
    """Over the axes from `first` on. The parameters broadcast."""
    dims, given = shape(input), [each for each in parameters if each is not None]
    require_rank(dims, 1)
    first = axis_index(first, len(dims))
    for own in map(shape, given):
        if len(own) == 1 and isinstance(own[0], int) and own[0] > 1:
            require_count(dims, -1, own[0], "features")
        else:
            require_stretches(own, dims)
    require_filled(dims, first)
    result = broadcasts(new_tensor(dims, input.dtype), *given)
    return follows(result, input, dict.fromkeys(range(first, len(dims)), BLEND))


@translates("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization")
def layer_norm(node: Node, input: Value, *parameters: Value) -> Value:
    output = layer_normed(input, *parameters, first=node.get("axis", -1))
    if len(node.outputs) == 1:
        return output
    axes = range(len(dims_of(input)))[node.get("axis", -1) :]
    return output, *[pointwise(call(torch.mean, input, list(axes), True))] * 2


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
