"""The functions of `torch.fft`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from sizesolver.algebra.expr import Dim
from sizesolver.ir.context import NoRule, holds, require
from sizesolver.ir.moves import Spectrum
from sizesolver.ir.tensor import UNKNOWN_LAYOUT, new_tensor, shape
from sizesolver.rules.api import axis_index, rule
from sizesolver.rules.arguments import as_dim, as_dims
from sizesolver.rules.layouts import is_plain, loose
from sizesolver.rules.links import follows
from sizesolver.rules.operands import require_rank
from sizesolver.rules.strides import following_strides

_FROM_REAL, _TO_REAL = ("rfft", "ihfft"), ("irfft", "hfft")


def complex_dtype(tensor: Tensor) -> torch.dtype:
    """The dtype of a tensor's spectrum."""
    dtype = tensor.dtype
    if not (dtype.is_floating_point or dtype.is_complex):
        dtype = torch.get_default_dtype()
    if dtype.to_real().itemsize < 4:
        raise NoRule
    return dtype.to_complex()


def _transform(
    name: str, input: Tensor, lengths: Sequence[Dim | None], axes: Sequence[Dim], norm: str | None
) -> Tensor:
    dims = list(shape(input))
    require_rank(dims, 1)
    indices = [axis_index(axis, len(dims)) for axis in axes]
    if not indices or len(set(indices)) < len(indices) or len(lengths) != len(indices):
        raise NoRule
    if norm not in (None, "forward", "backward", "ortho"):
        raise NoRule
    require(not (name in _FROM_REAL and input.dtype.is_complex), "needs a real input")
    moves = {}
    for axis, length in zip(indices, lengths, strict=True):
        halved = name in _TO_REAL and axis == indices[-1]
        points = 2 * (dims[axis] - 1) if halved else dims[axis]
        if length is not None:
            points = length
        require(points >= 1, "needs at least one point to transform, got {}", points, axis=axis)
        moves[axis] = Spectrum(dims[axis] if length is None else length, name.startswith("i"))
        dims[axis] = points
    for axis, size in enumerate(dims):
        if axis not in indices:  # MKL refuses an empty batch, and other backends take it
            require(size >= 1, "needs a size of at least 1, got {}", size, axis=axis, certain=False)
    if name in _FROM_REAL:
        dims[indices[-1]] = dims[indices[-1]] // 2 + 1
    dtype = complex_dtype(input)
    result = new_tensor(dims, dtype.to_real() if name in _TO_REAL else dtype)
    follows(result, input, moves, exact=False)
    if indices == [len(dims) - 1]:
        return following_strides(result, input)
    trailing = indices == [*range(len(dims) - len(indices), len(dims))]
    plain = trailing and is_plain(input) and name not in ("hfft", "ihfft")
    result.memory = loose(None, dims) if plain else UNKNOWN_LAYOUT
    return result


def along_one_axis(
    name: str, input: Tensor, n: Dim | None = None, dim: Dim = -1, norm: str | None = None
) -> Tensor:
    return _transform(name, input, [None if n is None else as_dim(n)], [dim], norm)


def along_axes(
    name: str, input: Tensor, s: Any = None, dim: Any = None, norm: str | None = None
) -> Tensor:
    rank = len(shape(input))
    lengths = None if s is None else [None if size == -1 else size for size in as_dims(s)]
    if dim is None:
        dim = list(range(0 if lengths is None else -len(lengths), rank if lengths is None else 0))
    axes = as_dims(dim)
    return _transform(name, input, [None] * len(axes) if lengths is None else lengths, axes, norm)


def along_two_axes(
    name: str, input: Tensor, s: Any = None, dim: Any = (-2, -1), norm: str | None = None
) -> Tensor:
    return along_axes(name, input, s, dim, norm)


for _name in ("fft", "ifft", *_FROM_REAL, *_TO_REAL):
    rule(f"torch.fft.{_name}")(partial(along_one_axis, _name))
    rule(f"torch.fft.{_name}2")(partial(along_two_axes, _name))
    rule(f"torch.fft.{_name}n")(partial(along_axes, _name))


@rule("torch.fft.fftshift", "torch.fft.ifftshift", copies=True)
def fftshift(input: Tensor, dim: Any = None) -> Tensor:
    dims = shape(input)
    axes = range(len(dims)) if dim is None else as_dims(dim)
    if not dims or not axes:
        raise NoRule
    for axis in axes:
        axis_index(axis, len(dims))
    return following_strides(new_tensor(dims, input.dtype), input)


@rule("torch.fft.fftfreq")
def fftfreq(n: Dim, d: Any = 1.0, *, dtype: torch.dtype | None = None, **placement: Any) -> Tensor:
    require(n >= 0, "the length must not be negative, got {}", n)
    return new_tensor([n], dtype or torch.get_default_dtype())


@rule("torch.fft.rfftfreq")
def rfftfreq(n: Dim, d: Any = 1.0, *, dtype: torch.dtype | None = None, **placement: Any) -> Tensor:
    if not holds(n >= 0):
        raise NoRule
    return fftfreq(n // 2 + 1, dtype=dtype)
