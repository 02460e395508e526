"""The elements of a vector of sizes, as in `torch.tensor(x.shape[1:]).prod()`."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import torch

from sizesolver.algebra.expr import Dim, Expr, product
from sizesolver.ir.tensor import ShapeTensor, Values

_ARITHMETIC: dict[str, Callable[[Any, Any], Dim]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "floor_divide": operator.floordiv,
    "__floordiv__": operator.floordiv,
    "remainder": operator.mod,
}
FOLLOWED = {"tensor", "as_tensor", "prod", "sum", "__getitem__", *_ARITHMETIC}


def elements_of(value: Any) -> tuple[Dim, ...] | None:
    """Known while the tensor keeps the span that it was made with: a write replaces that."""
    known = getattr(value, "elements", None) if type(value) is ShapeTensor else None
    return known[1] if known is not None and known[0] is value.span else None


def follow(name: str, args: list[Any], result: ShapeTensor) -> None:
    """Work out the elements of `result`, which the op `name` made from positional `args`."""
    if result.kind is not torch.int64 or not args:
        return
    found = _computed(name, *args[:2]) if len(args) <= 2 else None
    if isinstance(found, tuple) and result.span is not None:
        result.elements = result.span, found
    elif isinstance(found, int | Expr):
        result.span = Values(found, found)


def _computed(name: str, first: Any, second: Any = None) -> Dim | tuple[Dim, ...] | None:
    if name in ("tensor", "as_tensor"):
        flat = isinstance(first, tuple | list) and all(isinstance(n, int | Expr) for n in first)
        return tuple(first) if flat else None
    elements = elements_of(first)
    if elements is None:
        return None
    if name in ("prod", "sum"):
        return product(elements) if name == "prod" else sum(elements)
    if name == "__getitem__":
        return elements[second] if type(second) is int else None
    divides = _ARITHMETIC[name] in (operator.floordiv, operator.mod)
    if type(second) is int and (second or not divides):
        return tuple(_ARITHMETIC[name](element, second) for element in elements)
    return None
