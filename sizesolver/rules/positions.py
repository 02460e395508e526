"""Where an op that only copies puts the elements of a small tensor: torch itself is asked."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map

from sizesolver.algebra.expr import Expr
from sizesolver.algebra.ratio import Ratio
from sizesolver.ir.tensor import ShapeTensor, shape, tensors_in
from sizesolver.rules import cells


def carry_elements(func: Any, args: list[Any], kwargs: dict[str, Any], result: Any) -> None:
    """Give `result` its elements, by running `func` on the numbers of its first operand's."""
    source = args[0] if args else None
    if type(source) is not ShapeTensor or source.known is None:
        return
    made = [tensor for tensor in tensors_in(result) if type(tensor) is ShapeTensor]
    if not all(cells.is_small(tensor.dims) for tensor in made):
        return
    if all(cells.elements(tensor.known, tensor.dims) for tensor in made):
        return
    elements = cells.elements(source.known, source.dims)
    if elements is None or not all(map(_is_plain, tree_leaves((args[1:], kwargs)))):
        return
    rest, named = tree_map(_on_cpu, (args[1:], kwargs))
    positions = torch.arange(len(elements), device="cpu").reshape(source.dims)  # type: ignore[arg-type]
    try:
        moved = tensors_in(func(positions, *rest, **named))
    except (RuntimeError, IndexError):  # it wants a second operand of the first one's dtype
        return
    if len(moved) == len(made) == 1 and shape(moved[0]) == made[0].dims:
        picked = [elements[position] for position in moved[0].flatten().tolist()]
        made[0].known = cells.of_elements(made[0].dims, picked)


def _is_plain(value: Any) -> bool:
    if isinstance(value, slice):
        return all(map(_is_plain, (value.start, value.stop, value.step)))
    if isinstance(value, tuple):  # a shape, which may hold sizes
        return all(map(_is_plain, value))
    if isinstance(value, Tensor):
        return type(value) is not ShapeTensor and not value.is_meta
    return not isinstance(value, Expr | Ratio)


def _on_cpu(value: Any) -> Any:
    return value.cpu() if isinstance(value, Tensor) else value
