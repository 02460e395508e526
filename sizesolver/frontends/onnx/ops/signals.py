"""Fourier transforms, and their windows. The last axis holds the real and the imaginary part."""

from __future__ import annotations

import torch
from torch import Tensor

from sizesolver.algebra.expr import Dim
from sizesolver.algebra.logic import any_of, eq
from sizesolver.frontends.loading.onnx.graph import Node, plain_dtype
from sizesolver.frontends.onnx.ops.operands import opaque
from sizesolver.frontends.onnx.registry import translates
from sizesolver.frontends.onnx.values import (
    Value,
    call,
    dims_of,
    kernel,
    numbers_in,
    pointwise,
    sizes_in,
)
from sizesolver.ir.context import NoRule, require
from sizesolver.ir.moves import Spectrum, Window
from sizesolver.ir.tensor import new_tensor, shape
from sizesolver.rules.api import axis_index, require_axes, require_same
from sizesolver.rules.arguments import is_empty, with_size
from sizesolver.rules.links import follows, slide
from sizesolver.rules.operands import require_rank


def _require_parts(dims: tuple[Dim, ...], *counts: int) -> None:
    reason = f"the last axis needs {' or '.join(map(str, counts))} parts of a number, got {{}}"
    require(any_of(*(eq(dims[-1], n) for n in counts)), reason, dims[-1], axis=len(dims) - 1)


@kernel()
def _spectrogram(signal: Tensor, taper: Tensor | None, length: Dim, hop: Dim, bins: Dim) -> Tensor:
    dims, frames = shape(signal), Window(length, hop)
    require_rank(dims, 2, 3)
    if len(dims) == 3:
        _require_parts(dims, 1, 2)
    if taper is not None:
        require_same(shape(taper), (length,), "the window and the frame")
    result = new_tensor((dims[0], *slide(dims[:2], [frames]), bins, 2), signal.dtype)
    return follows(result, signal, {1: frames}, to=(0, 1, None)[: len(dims)], exact=False)


@translates("STFT")
def stft(node: Node, signal: Value, step: Value, taper: Value = None, frame: Value = None) -> Value:
    require(taper is not None or frame is not None, "needs a window or a frame length")
    (length,) = dims_of(taper) if frame is None else sizes_in(frame, "the frame length")
    (hop,) = sizes_in(step, "the frame step")
    bins = length // 2 + 1 if node.get("onesided", 1) else length
    return _spectrogram(signal, taper, length, hop, bins)


@kernel()
def _transformed(
    signal: Tensor, axis: int, length: Dim | None, inverse: bool, half: bool
) -> Tensor:
    dims, to_real = shape(signal), inverse and half
    size = dims[axis]
    _require_parts(dims, *((2,) if to_real else (1, 2)))
    if length is None:
        points = 2 * (size - 1) if to_real else size
    else:
        require(length >= 1, "needs at least one point to transform, got {}", length)
        points = length
    made = with_size(dims[:-1], axis, points // 2 + 1 if half and not inverse else points)
    is_idle = points >= 0 if to_real and length is None else True
    for condition in (is_idle, any_of(size >= 1, is_empty(made))):
        require(condition, "needs at least one point to transform, got {}", size, axis=axis)
    result = new_tensor((*made, 1 if to_real else 2), signal.dtype)
    move = Spectrum(size if length is None else length, inverse)
    return follows(result, signal, {axis: move}, to=(*range(len(made)), None), exact=False)


@translates("DFT")
def dft(node: Node, signal: Value, given: Value = None, named: Value = None) -> Value:
    rank, default = len(dims_of(signal)), 1 if node.version < 20 else -2
    (axis,) = [node.get("axis", default)] if named is None else numbers_in(named, "the axis")
    (length,) = [None] if given is None else sizes_in(given, "the length")
    axis = axis_index(axis, rank)
    require_axes(axis < rank - 1, "the last axis holds the parts of a number, and no signal")
    return _transformed(signal, axis, length, bool(node.get("inverse")), bool(node.get("onesided")))


def _output_dtype(node: Node) -> torch.dtype:
    return plain_dtype(node.get("output_datatype", 1))


@translates("BlackmanWindow", "HammingWindow", "HannWindow")
def taper(node: Node, size: Value) -> Value:
    return pointwise(call(torch.arange, *sizes_in(size, "the size")), dtype=_output_dtype(node))


@translates("MelWeightMatrix")
def mel_weights(node: Node, *inputs: Value) -> Value:
    bands, length, rate, *edges = (numbers_in(each, "a parameter")[0] for each in inputs)
    if bands < 0 or length < 1 or not all(0 <= edge <= rate / 2 for edge in edges):
        raise NoRule("its frequencies may be out of range")
    if length % 2 and max(edges) * (length + 1) / rate > length / 2:
        raise NoRule("its highest frequency may be past the last bin")
    return opaque(*inputs, dims=(length // 2 + 1, bands), dtype=_output_dtype(node))
