"""The short-time Fourier transform and its inverse."""

from __future__ import annotations

from collections.abc import Iterator

import torch
from torch import Tensor

from sizesolver.algebra.expr import Dim
from sizesolver.algebra.logic import all_of, any_of, eq, ne
from sizesolver.ir.context import NoRule, branch, current, require
from sizesolver.ir.moves import Window
from sizesolver.ir.tensor import UNKNOWN_LAYOUT, ShapeTensor, layout, new_tensor, shape
from sizesolver.rules.api import require_same, rule
from sizesolver.rules.arguments import as_dim, is_empty
from sizesolver.rules.fourier import complex_dtype
from sizesolver.rules.links import follows, without
from sizesolver.rules.operands import require_filled, require_rank
from sizesolver.rules.padding import pad_tensor
from sizesolver.rules.strides import dense

_SILENT = 1e-11  # torch refuses to divide by a sum of squared windows below this
_NO_OVERLAP = "the windows leave sample {} uncovered, but the output has {} samples"


def _framing(
    n_fft: Dim, hop_length: Dim | None, win_length: Dim | None, window: Tensor | None, center: bool
) -> tuple[Window, Dim]:
    """How the frames slide, and the length of the taper inside each."""
    n_fft = as_dim(n_fft)
    hop = n_fft // 4 if hop_length is None else as_dim(hop_length)
    taper = n_fft if win_length is None else as_dim(win_length)
    margin = n_fft // 2 if center else 0
    frames = Window(n_fft, hop, 1, margin, margin)
    frames.require_valid()
    reason = "win_length must lie between 1 and n_fft = {}, got {}"
    require(all_of(taper >= 1, taper <= n_fft), reason, n_fft, taper)
    if window is not None:
        require_same(shape(window), [taper], "the window and win_length")
    return frames, taper


@rule("stft")
def stft(
    input: Tensor,
    n_fft: Dim,
    hop_length: Dim | None = None,
    win_length: Dim | None = None,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
    align_to_window: bool | None = None,
) -> Tensor:
    dims = shape(input)
    require_rank(dims, 1, 2)
    operands = [input] if window is None else [input, window]
    if align_to_window is not None or not all(
        each.dtype.is_floating_point or each.dtype.is_complex for each in operands
    ):
        raise NoRule
    is_complex = any(each.dtype.is_complex for each in operands)
    require(is_complex or return_complex is not None, "a real input needs return_complex")
    require(not (is_complex and onesided), "a complex signal has no one-sided spectrum")
    frames, _ = _framing(n_fft, hop_length, win_length, window, center)
    time = len(dims) - 1
    if branch(is_empty(dims[:time])):
        raise NoRule  # it depends on the FFT library
    if center:
        pad_tensor(new_tensor((1, dims[time]), input.dtype), [frames.before] * 2, pad_mode)
    frames.require_fits(dims[time], time)
    bins = frames.kernel if is_complex or onesided is False else frames.kernel // 2 + 1
    spectrum = (*dims[:time], bins, frames.output(dims[time]))
    order = (*range(time), time + 1, time)
    dtype = torch.promote_types(complex_dtype(input), complex_dtype(operands[-1]))
    if return_complex is False:
        result = new_tensor((*spectrum, 2), dtype.to_real(), dense((*order, time + 2)))
    else:
        result = new_tensor(spectrum, dtype, dense(order))
    if not center and layout(input) is not None:  # the frames then lie as the signal does
        result.memory = UNKNOWN_LAYOUT
    return follows(result, input, {time: frames}, to=order[:-1], exact=False)


@rule("istft")
def istft(
    input: Tensor,
    n_fft: Dim,
    hop_length: Dim | None = None,
    win_length: Dim | None = None,
    window: Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: Dim | None = None,
    return_complex: bool = False,
) -> Tensor:
    dims = shape(input)
    require(input.dtype.is_complex, "needs a complex input")
    require_rank(dims, 2, 3)
    require_filled(dims, 0)
    if n_fft == 1 or (window is not None and window.dtype is not input.dtype.to_real()):
        raise NoRule
    frames, taper = _framing(n_fft, hop_length, win_length, window, center)
    frames = frames._replace(transposed=True)
    reason = "the hop {} is longer than the window {}"
    require(frames.stride <= taper, reason, frames.stride, taper)
    *batch, bins, count = dims
    half, whole = eq(bins, frames.kernel // 2 + 1), eq(bins, frames.kernel)
    fits = (
        half if onesided else whole if onesided is False or return_complex else any_of(half, whole)
    )
    require(not (onesided and return_complex), "a one-sided spectrum has no complex signal")
    require(fits, "{} bins do not match n_fft = {}", bins, frames.kernel, axis=len(batch))
    samples = frames.output(count) if length is None else as_dim(length)
    require(samples >= 1, "the output would have {} samples", samples, axis=len(dims) - 1)
    _require_overlap(frames, taper, window, count, samples)
    dtype = input.dtype if return_complex else input.dtype.to_real()
    to = without(len(dims), [len(batch)])
    return follows(new_tensor((*batch, samples), dtype), input, {-1: frames}, to=to, exact=False)


def _require_overlap(
    frames: Window, taper: Dim, window: Tensor | None, count: Dim, samples: Dim
) -> None:
    """Require that some frame's window is non-zero at every output sample."""
    n_fft, hop, margin = frames.kernel, frames.stride, frames.before
    if window is None and taper == n_fft:
        return
    if not (
        isinstance(n_fft, int)
        and isinstance(hop, int)
        and isinstance(margin, int)
        and isinstance(taper, int)
    ) or (window is not None and (isinstance(window, ShapeTensor) or window.is_meta)):
        if isinstance(window, ShapeTensor) and not window.from_data:
            current().wants_values()
        raise NoRule("whether its windows overlap depends on their values")
    weights = torch.zeros(n_fft)
    start = (n_fft - taper) // 2
    weights[start : start + taper] = 1 if window is None else window.detach().square()
    *few, last, settled = _first_gaps(weights, hop, margin)
    # From here on, a further frame either leaves the first gap where it is, or moves it one hop.
    moves = 0 if last is None or settled is None else settled - last
    expected = [None if last is None else last - moves * back for back in range(len(few), 0, -1)]
    unusual = [number for number, gap in enumerate(few, 1) if gap != expected[number - 1]]
    for number in unusual:
        if (gap := few[number - 1]) is not None:
            require(any_of(ne(count, number), samples <= gap), _NO_OVERLAP, gap, samples)
    if last is not None:
        first = last + moves * (count - len(few) - 1)
        covered = any_of(samples <= first, *[eq(count, number) for number in unusual])
        require(covered, _NO_OVERLAP, first, samples)


def _first_gaps(weights: Tensor, hop: int, margin: int) -> Iterator[int | None]:
    """The first output sample that no window covers, for 1, 2, ... frames, until that settles."""
    n_fft = len(weights)
    most = 2 * (n_fft // hop) + 6
    envelope = torch.zeros(n_fft + hop * most)
    for frame in range(most):
        end = frame * hop + n_fft
        envelope[end - n_fft : end] += weights
        gaps = (envelope[margin:end] < _SILENT).nonzero()
        yield int(gaps[0]) if len(gaps) else None
