"""Normalisation layers, and the activations that have a channel axis."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from sizesolver.algebra.expr import Dim, product
from sizesolver.algebra.logic import Truth, all_of, any_of, divides, eq, ne
from sizesolver.ir.context import NoRule, holds, require
from sizesolver.ir.ops import Growth, Role
from sizesolver.ir.tensor import UNKNOWN_LAYOUT, layout, new_tensor, shape
from sizesolver.rules import releases
from sizesolver.rules.api import axis_index, require_channels, rules_with
from sizesolver.rules.arguments import as_dims, is_empty
from sizesolver.rules.formats import keeping_format, suggested
from sizesolver.rules.layouts import Decide, Layouts, is_plain, laid_out
from sizesolver.rules.links import BLEND, SHUFFLE, Moves, follows, irregular, on_last_axes
from sizesolver.rules.operands import (
    PerAxis,
    float_dtype,
    require_filled,
    require_groups,
    require_rank,
)
from sizesolver.rules.strides import (
    channels_last,
    following_strides,
    is_contiguous,
    is_packed,
    preserving_copy,
)

rule = rules_with(growth=Growth.NEVER)


def _norm_dtype(input: Tensor, *parameters: Tensor | None) -> torch.dtype:
    """Half-precision inputs may have float32 parameters; torch judges any other mixture."""
    dtype = float_dtype(input)
    for parameter in parameters:
        if parameter is not None and parameter.dtype is not dtype:
            mixed = (dtype.itemsize, parameter.dtype) == (2, torch.float32)
            if not mixed:
                raise NoRule
    return dtype


def _require_per_channel(
    dims: Sequence[Dim], *parameters: Tensor | None, unless: Truth = False
) -> None:
    channels = dims[1]
    for parameter in parameters:
        if parameter is not None and (sizes := shape(parameter)) != (channels,):
            count = product(sizes)
            matches = any_of(unless, eq(channels, count))
            require_channels(matches, "expects {} channels, got {}", count, channels, axis=1)


def _require_several(sizes: Sequence[Dim], reason: str) -> None:
    """Require that the statistics are not taken over a single value."""
    several = [ne(size, 1) for size in sizes]
    if not any(map(holds, several)):
        require(any_of(*several), reason)


def _require_statistics(
    mean: Tensor | None, variance: Tensor | None, from_input: bool, unless: Truth = False
) -> None:
    require((mean is None) == (variance is None), "needs both running statistics or neither")
    require(from_input or mean is not None or unless, "needs running statistics in eval mode")


@rule("F.batch_norm", raises=ValueError, role=Role.BATCH_STATISTICS)
def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: Any = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    dims = shape(input)
    require(eps > 0 if training else eps >= 0, "eps is too small")
    if training:
        reason = "batch statistics need more than one value per channel"
        _require_several((*dims[:1], *dims[2:]), reason)
    return torch_batch_norm(input, weight, bias, running_mean, running_var, training)


@rule("torch.batch_norm", raises=ValueError, role=Role.BATCH_STATISTICS)
def torch_batch_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    training: bool,
    momentum: Any = 0.1,
    eps: float = 1e-5,
    cudnn_enabled: bool = False,
) -> Tensor:
    dims = shape(input)
    require_rank(dims, 2)
    parameters = (running_mean, running_var, weight, bias)
    if any(each is not None and shape(each) != dims[1:2] for each in parameters):
        _require_per_channel(dims, *parameters, unless=is_empty(dims))
    if running_mean is None or running_var is None:
        _require_statistics(running_mean, running_var, training, unless=is_empty(dims))
    if training:  # by custom, this does not count towards a receptive field
        irregular("takes statistics over the whole batch, as in training")
    result = follows(new_tensor(dims, _norm_dtype(input, running_mean, weight)), input)
    if len(dims) not in (4, 5) or is_plain(input):
        return result
    return laid_out(result, _batch_norm_layouts, input)


def _batch_norm_layouts(decide: Decide, input: Tensor) -> Layouts:
    """Unlike other kernels, this one finds either format wherever the axes of size 1 lie."""
    if layout(input) is not UNKNOWN_LAYOUT:
        last = channels_last(len(shape(input)))
        if decide(is_contiguous(input)):
            return [None]
        if decide(is_packed(input, last.order)):
            return [last]
    return suggested(decide, input)


@rule("F.instance_norm", raises=ValueError)
def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: Any = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    if use_input_stats:
        _require_several(shape(input)[2:], "instance statistics need more than one position")
    return torch_instance_norm(input, weight, bias, running_mean, running_var, use_input_stats)


@rule("torch.instance_norm", raises=ValueError)
def torch_instance_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    use_input_stats: bool,
    momentum: Any = 0.1,
    eps: float = 1e-5,
    cudnn_enabled: bool = False,
) -> Tensor:
    dims = shape(input)
    require_rank(dims, 2)
    _require_statistics(running_mean, running_var, use_input_stats)
    if weight is not None or bias is not None:
        require(dims[0] >= 1, "needs a batch of at least 1, got {}", dims[0], axis=0)
    _require_per_channel(dims, weight, bias, unless=is_empty(dims))
    skipped = not use_input_stats and is_empty(dims)
    _require_per_channel(dims, running_mean, running_var, unless=skipped)
    result = new_tensor(dims, _norm_dtype(input, running_mean, weight))
    return per_sample(result, input) if use_input_stats else follows(result, input)


def per_sample(result: Tensor, input: Tensor) -> Tensor:
    return follows(result, input, on_last_axes([SHUFFLE, *[BLEND] * (len(shape(input)) - 2)]))


@rule("F.group_norm", raises=ValueError)
def group_norm(
    input: Tensor,
    num_groups: Dim,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    output = torch_group_norm(input, num_groups, weight, bias)
    batch, channels, *spatial = shape(input)
    reason = "group statistics need more than one value per group"
    _require_several((batch, channels // num_groups, *spatial), reason)
    return output


@rule("torch.group_norm", raises=ValueError)
def torch_group_norm(
    input: Tensor,
    num_groups: Dim,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    cudnn_enabled: bool = False,
) -> Tensor:
    dims = shape(input)
    require_rank(dims, 2)
    require_groups(dims[1], num_groups, axis=1)
    for parameter in (weight, bias):
        if parameter is not None:
            require_rank(shape(parameter), 1, 1)
    _require_per_channel(dims, weight, bias)
    if not releases.group_norm_takes_empty():
        require_filled(dims, 1)
    result = keeping_format(new_tensor(dims, _norm_dtype(input, weight, bias)), input)
    return per_sample(result, input)


def _normalised_axes(
    dims: Sequence[Dim], normalized_shape: PerAxis, *parameters: Tensor | None
) -> Moves:
    expected = as_dims(normalized_shape)
    require_rank(expected, 1)
    require_rank(dims, len(expected))
    for axis, size in enumerate(expected, len(dims) - len(expected)):
        reason = "normalises over a size of {}, got {}"
        require_channels(eq(dims[axis], size), reason, size, dims[axis], axis=axis)
    for parameter in parameters:
        if parameter is not None and (sizes := shape(parameter)) != expected:
            require_rank(sizes, len(expected), len(expected))
            same = all_of(*map(eq, sizes, expected))
            require(same, "the weight and bias need the shape that is normalised")
    return on_last_axes([BLEND] * len(expected))


@rule("layer_norm", role=Role.FEATURES)
def layer_norm(
    input: Tensor,
    normalized_shape: PerAxis,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    cudnn_enable: bool = False,
) -> Tensor:
    dims = shape(input)
    moves = _normalised_axes(dims, normalized_shape, weight, bias)
    return follows(new_tensor(dims, _norm_dtype(input, weight, bias)), input, moves)


@rule("rms_norm", role=Role.FEATURES)
def rms_norm(
    input: Tensor, normalized_shape: PerAxis, weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    dims = shape(input)
    moves = _normalised_axes(dims, normalized_shape, weight)
    return follows(following_strides(new_tensor(dims, float_dtype(input)), input), input, moves)


@rule("prelu")
def prelu(input: Tensor, weight: Tensor) -> Tensor:
    dims, slopes = shape(input), shape(weight)
    require_rank(slopes, 0, 1)
    count, channels = product(slopes), dims[1] if len(dims) > 1 else 1
    fits = any_of(eq(count, 1), all_of(bool(dims), eq(count, channels)))
    require_channels(fits, "has slopes for {} channels, got {}", count, channels, axis=1)
    return follows(preserving_copy(input, float_dtype(input, weight), None), input)


@rule("F.glu")
def glu(input: Tensor, dim: Dim = -1) -> Tensor:
    dims = list(shape(input))
    require_rank(dims, 1)
    axis = axis_index(dim, len(dims))
    require(divides(2, dims[axis]), "needs an even size to halve, got {}", dims[axis], axis=axis)
    dims[axis] //= 2
    result = following_strides(new_tensor(dims, float_dtype(input)), input)
    return follows(result, input, {axis: SHUFFLE})
