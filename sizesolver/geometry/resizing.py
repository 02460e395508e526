"""How interpolation and adaptive pooling move the positions along one axis."""

from functools import lru_cache
from typing import Any

import torch
from torch.nn import functional as F

from sizesolver.algebra.expr import Dim
from sizesolver.geometry.facts import Facts
from sizesolver.ir.moves import Move, Plain, Resize, Slide, Taps, Window

_LARGEST_TABLE = 2**22
_LARGEST_FACTOR = 64
_NEAREST = ("nearest", "nearest-exact")
_LINEAR = ("linear", "bilinear", "trilinear")


def resized(how: Resize, facts: Facts) -> Move:
    size, count = how.size, how.outputs
    if how.mode == "area" and count == 1:
        return Plain.MIX
    if size == 1:
        return Slide(Window(count, count, transposed=True), size, count)
    if (window := _as_window(size, count, how, facts)) is not None:
        return Slide(window, size, count)
    numeric = all(isinstance(value, int | float | None) for value in (size, count, how.scale))
    numeric &= not how.divides
    if numeric and min(size, count) > 0 and size * max(size, count) <= _LARGEST_TABLE:  # type: ignore[type-var]
        return _table(size, count, how)
    grows = (how.scale is None or isinstance(how.scale, int)) and facts.holds(count >= size)
    return Plain.SHUFFLE if grows or how.mode == "area" else Plain.PICK


def _as_window(size: Dim, count: Dim, how: Resize, facts: Facts) -> Window | None:
    """A whole factor makes the pattern repeat, so that a window describes it at every size."""
    factors = range(1, _LARGEST_FACTOR + 1)
    up = next((f for f in factors if facts.same(count, size * f)), None)
    if up is not None and how.scale in (None, up):
        if up == 1 or how.mode in (*_NEAREST, "area"):
            return Window(up, up, transposed=True)
        if how.mode in _LINEAR and not how.align_corners:
            return Window(2 * up - up % 2, up, 1, up // 2, up // 2, transposed=True)
        if how.mode == "bicubic" and not how.align_corners:
            return Window(4 * up - up % 2, up, 1, 3 * up // 2, 3 * up // 2, transposed=True)
    if how.mode == "area":
        down = next((f for f in factors if facts.same(size, count * f)), None)
        return None if down is None else Window(down, down)
    if isinstance(how.scale, float) and how.scale < 1 and not (how.align_corners or how.antialias):
        # Only for a power of two are torch's float coordinates exact.
        numerator, down = how.scale.as_integer_ratio()
        if numerator == 1 and how.mode in _NEAREST:
            return Window(1, down, before=0 if how.mode == "nearest" else -(down // 2))
        if numerator == 1 and how.mode in _LINEAR:
            return Window(2, down, before=1 - down // 2)
    return None


@lru_cache(maxsize=64)
def _table(size: int, count: int, how: Resize) -> Taps:
    """Torch resizes one impulse per position, so its own rounding decides the taps."""
    impulses = torch.eye(size, dtype=torch.float32, device="cpu")[None, :, None]
    target: dict[str, Any] = {"size": (1, count)}
    if how.scale is not None:
        target = {"scale_factor": (1.0, float(how.scale))}
    mode = "bilinear" if how.mode in _LINEAR else how.mode
    response = F.interpolate(
        impulses, mode=mode, align_corners=how.align_corners, antialias=how.antialias, **target
    )
    taps: list[list[int]] = [[] for _ in range(count)]
    for position, output in response[0, :, 0].nonzero().tolist():
        taps[output].append(position)
    return Taps(tuple(map(tuple, taps)), size)
