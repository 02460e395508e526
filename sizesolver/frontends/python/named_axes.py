"""einx's elementwise ops as plain torch calls, since einx compiles a function for each shape."""

from collections.abc import Callable, Sequence
from functools import reduce
from types import FunctionType
from typing import Any

import torch

from sizesolver.algebra.expr import Dim
from sizesolver.algebra.logic import all_of, eq
from sizesolver.frontends.python import frames
from sizesolver.frontends.python.running import current
from sizesolver.ir.context import branch, require
from sizesolver.ir.tensor import UNKNOWN_LAYOUT, ShapeTensor, layout, shape

Axes = list[str]

_MODULE = "einx._src.frontend.ops"
_OF_SEVERAL = ("add", "multiply", "logical_and", "logical_or", "maximum", "minimum", "logaddexp")
_OF_TWO = (
    *("subtract", "divide", "true_divide", "floor_divide"),
    *("less", "less_equal", "greater", "greater_equal", "equal", "not_equal"),
)


def is_elementwise(function: Any) -> bool:
    is_einx = type(function) is FunctionType and function.__module__ == _MODULE
    return is_einx and function.__name__ in (*_OF_SEVERAL, *_OF_TWO, "where")


def in_torch(function: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
    """Call `function`. Whatever is more than names, `1` and `...` is left to einx itself."""
    name, operands = function.__name__, args[1:]
    is_plain = _takes(name, operands) and type(args[0]) is str and not options
    if not is_plain or frames.inside_try() or not (found := _parsed(args[0], operands)):
        return function(*args, **options)
    inputs, output = found
    if not branch(all_of(*(size >= 1 for operand in operands for size in _dims(operand)))):
        return function(*args)
    current().func = function
    sizes: dict[str, Dim] = {"1": 1}
    for axes, operand in zip(inputs, operands, strict=True):
        for axis, size in zip(axes, _dims(operand), strict=True):
            wanted = sizes.setdefault(axis, size)
            require(eq(size, wanted), f"axis {axis} has size {{}}, not {{}}", size, wanted)
    tensors = [each if isinstance(each, torch.Tensor) else torch.tensor(each) for each in operands]
    aligned = [_aligned(*pair, output) for pair in zip(tensors, inputs, strict=True)]
    op = torch.eq if name == "equal" else getattr(torch, name)
    result: Any = op(*aligned) if name == "where" else reduce(op, aligned)
    is_in_order = all(_order(axes, output) == sorted(_order(axes, output)) for axes in inputs)
    if not is_in_order or any(layout(tensor) is not None for tensor in tensors):
        result.memory, result.exact_layout = UNKNOWN_LAYOUT, None  # einx drops axes of size 1 first
    return result


def _takes(name: str, operands: Sequence[Any]) -> bool:
    count = 3 if name == "where" else max(len(operands), 2) if name in _OF_SEVERAL else 2
    are_numeric = all(isinstance(operand, torch.Tensor | int | float) for operand in operands)
    is_traced = any(type(operand) is ShapeTensor and operand.dims for operand in operands)
    return len(operands) == count and are_numeric and is_traced


def _dims(operand: Any) -> tuple[Dim, ...]:
    return shape(operand) if isinstance(operand, torch.Tensor) else ()


def _parsed(description: str, operands: Sequence[Any]) -> tuple[list[Axes], Axes] | None:
    """The axes of each operand, and of the result, with `...` spelt out."""
    left, arrow, right = description.partition("->")
    inputs = [part.split() for part in left.split(",")]
    words = {word for axes in (*inputs, right.split()) for word in axes} - {"1", "..."}
    if len(inputs) != len(operands) or not all(w.isidentifier() and w.isascii() for w in words):
        return None
    names = {word for axes in inputs for word in axes} - {"1"}
    outputs = [right.split()] if arrow else [axes for axes in inputs if names <= {*axes}]
    if len(outputs) != 1 or {*outputs[0]} - {"1"} != names:
        return None
    if any(axes.count(name) > 1 for axes in (*inputs, *outputs) for name in names):
        return None
    ranks = [len(_dims(operand)) for operand in operands]
    spare = [
        rank - len(axes) + 1 for axes, rank in zip(inputs, ranks, strict=True) if "..." in axes
    ]
    dots = [f"...[{place}]" for place in range(max(spare, default=0))]
    *inputs, output = (
        [axis for word in axes for axis in (dots if word == "..." else [word])]
        for axes in (*inputs, *outputs)
    )
    return (inputs, output) if output and list(map(len, inputs)) == ranks else None


def _order(axes: Axes, output: Axes) -> list[int]:
    """The permutation of an operand's named axes that gives their order in the result."""
    named = [axis for axis in axes if axis != "1"]
    return [named.index(axis) for axis in output if axis in named]


def _aligned(operand: torch.Tensor, axes: Axes, output: Axes) -> torch.Tensor:
    """With its axes where the result has them, and 1 for the others."""
    for place in reversed(range(len(axes))):
        operand = operand.squeeze(place) if axes[place] == "1" else operand
    operand = operand.permute(_order(axes, output))
    for place, axis in enumerate(output):
        operand = operand.unsqueeze(place) if axis == "1" or axis not in axes else operand
    return operand
