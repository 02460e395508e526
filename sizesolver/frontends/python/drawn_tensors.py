"""Tensors of one drawn number, as in `torch.rand(1) < p`: reading one is a draw like Python's."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import cache
from typing import Any

from sizesolver.frontends.python.draws import Drawn
from sizesolver.ir.context import current
from sizesolver.ir.tensor import ShapeTensor

_READS: dict[str, Callable[[Any], Any]] = {
    "item": lambda value: value,
    "__bool__": bool,
    "__int__": int,
    "__index__": int,
}
_ARITHMETIC = ("lt", "le", "gt", "ge", "eq", "ne", "add", "sub", "mul")


def reader_of(name: str, tensor: Any) -> Callable[[], Any] | None:
    """What the op `name` gives, if it reads a drawn number."""
    if name in _READS and type(tensor) is ShapeTensor and (draw := tensor.draw) is not None:
        return lambda: _READS[name](draw())
    return None


def draw_of(name: str, args: list[Any], result: ShapeTensor) -> Callable[[], Any] | None:
    """The number in `result`, to be drawn when it is first read."""
    if any(size != 1 for size in result.dims):
        return None
    if name == "rand":
        return cache(Drawn.fresh)
    low, high = result.span[:2] if result.span else (None, None)
    if name == "randint" and isinstance(low, int) and isinstance(high, int):
        return cache(lambda: low + current().choose_draw(high - low + 1))
    draw = getattr(args[0], "draw", None) if args else None
    if draw is None or name in ("__getitem__", "squeeze", "cpu"):
        return draw
    if name.strip("_") in _ARITHMETIC and len(args) == 2 and type(args[1]) in (int, float):
        operation, other = getattr(operator, name.strip("_")), args[1]
        return cache(lambda: operation(draw(), other))
    return None
