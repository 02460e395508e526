"""Tensors of one drawn number, as in `torch.rand(1) < p`: reading one is a draw like Python's."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

from sizesolver.frontends.python.draws import Drawn
from sizesolver.frontends.python.running import current
from sizesolver.ir.ops import Op, Role
from sizesolver.ir.tensor import ShapeTensor


def reader_of(op: Op, args: list[Any]) -> Callable[[], Any] | None:
    """What the op gives, if it reads a drawn number."""
    read, draw = op.on_numbers, _draw_in(args)
    return (
        (lambda: read(draw())) if read and draw and len(args) == 1 and not op.elementwise else None
    )


def draw_of(op: Op, args: list[Any], result: ShapeTensor) -> Callable[[], Any] | None:
    """The number in `result`, to be drawn when it is first read."""
    if any(size != 1 for size in result.dims):
        return None
    if op.role is Role.UNIFORM_DRAW:
        return cache(Drawn.fresh)
    low, high = result.span[:2] if result.span else (None, None)
    if op.role is Role.DRAW and isinstance(low, int) and isinstance(high, int):
        return cache(lambda: low + current().choose_draw(high - low + 1))
    draw, operation = _draw_in(args), op.on_numbers
    if draw is None or op.copies or result is args[0]:
        return draw
    is_followed = operation and hasattr(Drawn, f"__{operation.__name__}__")
    if operation and is_followed and len(args) == 2 and type(args[1]) in (int, float):
        return cache(lambda: operation(draw(), args[1]))
    return None


def _draw_in(args: list[Any]) -> Callable[[], Any] | None:
    return args[0].draw if args and type(args[0]) is ShapeTensor else None
