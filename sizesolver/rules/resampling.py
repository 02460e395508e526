"""Interpolation, sampling on a grid, and moving values between pixels and channels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from sizesolver.algebra.expr import Computed, Dim, Expr
from sizesolver.algebra.logic import all_of, any_of, divides, eq
from sizesolver.algebra.ratio import Ratio
from sizesolver.ir.context import NoRule, choose, current, holds, require
from sizesolver.ir.moves import Resize, Slide, Window
from sizesolver.ir.ops import Growth
from sizesolver.ir.tensor import new_tensor, shape
from sizesolver.rules.api import require_axes, require_channels, require_same, rules_with
from sizesolver.rules.arguments import as_dims, is_empty
from sizesolver.rules.formats import keeping_format, may_be_channels_last
from sizesolver.rules.links import PICK, SHUFFLE, follows, on_last_axes
from sizesolver.rules.operands import (
    PerAxis,
    float_dtype,
    per_axis,
    require_filled,
    require_groups,
    require_rank,
)
from sizesolver.rules.pooling import adaptive_avg_pool
from sizesolver.rules.strides import following_strides

rule = rules_with(growth=Growth.NEVER)

_EMPTY = "resizing {} gives {}, which is empty"
_ANY_RANK_MODES = ("nearest", "nearest-exact", "area")
_RANK_OF_MODE = {"linear": 3, "bilinear": 4, "bicubic": 4, "lanczos": 4, "trilinear": 5}


@rule("F.interpolate", scaled_by="scale_factor")
def interpolate(
    input: Tensor,
    size: PerAxis | None = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    dims = shape(input)
    _require_mode(dims, mode, align_corners, antialias)
    require((size is None) != (scale_factor is None), "needs either a size or a scale factor")
    spatial = len(dims) - 2
    given = scale_factor if size is None else size
    if isinstance(given, Sequence):
        require_axes(len(given) == spatial, "got {} output sizes for {} axes", len(given), spatial)
    factors: Sequence[Any] = [None] * spatial
    if size is None:
        factors = given if isinstance(given, Sequence) else [given] * spatial
        target = tuple(map(_rescaled, dims[2:], factors, range(2, len(dims))))
    else:
        require(not recompute_scale_factor, "there is no scale factor to recompute")
        target = per_axis(size, spatial)
    if mode == "area":
        return adaptive_avg_pool(spatial, input, target)
    require_filled(dims, 1)
    for axis, new in enumerate(target, 2):
        require(new >= 1, _EMPTY, dims[axis], new, axis=axis)
    is_image = input.dtype is torch.uint8 and spatial == 2
    dtype = input.dtype if is_image else float_dtype(input)
    moves = [
        Resize(old, new, mode, None if recompute_scale_factor else factor, align_corners, antialias)
        for old, new, factor in zip(dims[2:], target, factors, strict=True)
    ]
    result = keeping_format(new_tensor((*dims[:2], *target), dtype), input)
    return follows(result, input, on_last_axes(moves))


def _require_mode(
    dims: Sequence[Dim], mode: str, align_corners: bool | None, antialias: bool
) -> None:
    if mode in _ANY_RANK_MODES:
        require_rank(dims, 3, 5)
        require(align_corners is None, "this mode does not take align_corners")
    elif mode in _RANK_OF_MODE:
        require_rank(dims, _RANK_OF_MODE[mode], _RANK_OF_MODE[mode])
    else:
        raise NoRule
    require(not antialias or _RANK_OF_MODE.get(mode) == 4, "this mode does not take antialias")
    if mode == "lanczos":
        require(antialias and not align_corners, "lanczos needs antialias, and no align_corners")


def _rescaled(size: Dim, factor: Any, axis: int) -> Dim:
    if isinstance(factor, float) and factor.is_integer():
        factor = int(factor)
    if isinstance(factor, int | Expr):
        return size * factor
    if not isinstance(factor, float | Ratio):
        raise NoRule
    real = Ratio.of(size) * Ratio.of(float(factor) if isinstance(factor, float) else factor)
    if real.under and real.fraction is not None and isinstance(real.fraction[1], Expr):
        return _by_another_side(size, real, axis)
    return real.floor(holds)


def _by_another_side(size: Dim, real: Ratio, axis: int) -> Dim:
    """A factor such as `800 / H` leaves no formula worth solving: keep only that it is not 0."""
    assert real.fraction is not None
    top, bottom = real.fraction
    rounded = Computed((math.floor, real.recipe), 0, math.inf)
    is_filled = any_of(top > bottom, all_of(eq(top, bottom), rounded >= 1))
    require(is_filled, _EMPTY, size, rounded, axis=axis)
    return Computed(rounded.recipe, 1, math.inf)


def _shuffled(dims: Sequence[Dim], input: Tensor, window: Window) -> Tensor:
    if len(dims) == 5 and may_be_channels_last(input):
        raise current().untraceable("shuffling pixels refuses a volume that is channels-last")
    result = keeping_format(new_tensor(dims, input.dtype), input)
    slides = [Slide(window, shape(input)[axis], dims[axis]) for axis in (-2, -1)]
    if window.transposed:  # channels that differ go to different rows, which PICK leaves in doubt
        return follows(result, input, on_last_axes([PICK, *slides]))
    return follows(result, input, on_last_axes([SHUFFLE, *slides]), uneven=[len(dims) - 3])


@rule("pixel_shuffle", copies=True)
def pixel_shuffle(input: Tensor, upscale_factor: Dim) -> Tensor:
    dims, factor = shape(input), upscale_factor
    require_rank(dims, 3)
    require(factor >= 1, "the factor must be at least 1, got {}", factor)
    *leading, channels, height, width = dims
    block = factor * factor
    reason = "{} channels do not split into blocks of {}"
    require_channels(divides(block, channels), reason, channels, block, axis=len(leading))
    shuffled = (*leading, channels // block, height * factor, width * factor)
    return _shuffled(shuffled, input, Window(factor, factor, transposed=True))


@rule("pixel_unshuffle", copies=True)
def pixel_unshuffle(input: Tensor, downscale_factor: Dim) -> Tensor:
    dims, factor = shape(input), downscale_factor
    require_rank(dims, 3)
    require(factor >= 1, "the factor must be at least 1, got {}", factor)
    for axis in (len(dims) - 2, len(dims) - 1):
        reason = "the size {} is not a multiple of the factor {}"
        require(divides(factor, dims[axis]), reason, dims[axis], factor, axis=axis)
    *leading, channels, height, width = dims
    stacked = (*leading, channels * factor * factor, height // factor, width // factor)
    empty = is_empty(dims)  # torch hands an empty input back as it is
    sizes = [choose(empty, old, new) for old, new in zip(dims, stacked, strict=True)]
    return _shuffled(sizes, input, Window(factor, factor))


@rule("channel_shuffle", "native_channel_shuffle", copies=True)
def channel_shuffle(input: Tensor, groups: Dim) -> Tensor:
    dims = shape(input)
    require_rank(dims, 3)
    require_groups(dims[1], groups, axis=1)
    lay_out = keeping_format if len(dims) in (4, 5) else following_strides
    return follows(lay_out(new_tensor(dims, input.dtype), input), input, {1: SHUFFLE})


@rule("F.grid_sample")
def grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    dims, points = shape(input), shape(grid)
    modes = ("bilinear", "nearest", "bicubic") if len(dims) == 4 else ("bilinear", "nearest")
    if mode not in modes or padding_mode not in ("zeros", "border", "reflection"):
        raise NoRule
    require_rank(dims, 4, 5)
    require_rank(points, len(dims), len(dims))
    reason = "the input has a batch of {}, but the grid has {}"
    require(eq(dims[0], points[0]), reason, dims[0], points[0], axis=0)
    reason = "the grid needs {} coordinates per point, got {}"
    require(eq(points[-1], len(dims) - 2), reason, len(dims) - 2, points[-1])
    require_filled(dims, 2)
    return new_tensor((*dims[:2], *points[1:-1]), float_dtype(input, grid))


@rule("torch.grid_sampler")
def grid_sampler(input: Tensor, grid: Tensor, mode: int, padding: int, corners: bool) -> Tensor:
    if mode not in range(3) or padding not in range(3):
        raise NoRule
    return grid_sample(input, grid, ("bilinear", "nearest", "bicubic")[mode])


@rule("F.affine_grid")
def affine_grid(theta: Tensor, size: Sequence[Dim], align_corners: bool | None = None) -> Tensor:
    dims = as_dims(size)
    require_rank(dims, 4, 5)
    spatial = len(dims) - 2
    require_same(shape(theta), (dims[0], spatial, spatial + 1), "the matrices and the grid")
    for extent in dims:
        # With align_corners, torch skips this check where an axis has size 1.
        require(extent >= 1, "needs sizes of at least 1, got {}", extent, certain=not align_corners)
    return new_tensor((dims[0], *dims[2:], spatial), float_dtype(theta))
