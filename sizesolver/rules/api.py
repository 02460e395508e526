"""What a rule is written with.

A rule is a function with its op's signature. Tensors arrive as they are (shape-only or real; read
them with `shape`), sizes as `Dim` (an int or an expression), and floats that depend on sizes as
`Ratio`. It states what the op requires, and returns what the op returns.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, TypeVar

import torch

from sizesolver.algebra.expr import Dim, Expr, product
from sizesolver.algebra.logic import Truth, all_of, any_of, at_least, divides, eq, ne, negate
from sizesolver.algebra.ratio import Ratio
from sizesolver.ir.context import NoRule, current
from sizesolver.ir.tensor import (
    UNKNOWN_LAYOUT,
    Layout,
    ShapeTensor,
    Values,
    layout,
    new_tensor,
    only_value,
    origin,
    shape,
    span,
)

__all__ = [
    "RULES",
    "UNKNOWN_LAYOUT",
    "Dim",
    "Expr",
    "Layout",
    "NoRule",
    "Ratio",
    "ShapeTensor",
    "Truth",
    "Values",
    "all_of",
    "annotate",
    "any_of",
    "assume",
    "at_least",
    "axis_index",
    "branch",
    "choose",
    "divides",
    "eq",
    "functions_named",
    "holds",
    "larger",
    "layout",
    "ne",
    "negate",
    "new_tensor",
    "only_value",
    "origin",
    "pin",
    "product",
    "require",
    "require_same",
    "rule",
    "scaled",
    "shape",
    "smaller",
    "span",
]

Rule = TypeVar("Rule", bound=Callable[..., Any])

RULES: dict[Any, Callable[..., Any]] = {}

_OWNERS = {"torch": torch, "Tensor": torch.Tensor, "F": torch.nn.functional}


def functions_named(name: str) -> list[Any]:
    if "::" in name:  # a library's op, which may not be loaded yet, goes by its name
        return [name]
    first, _, rest = name.partition(".")
    places = [(_OWNERS[first], rest)] if first in _OWNERS else [(o, name) for o in _OWNERS.values()]
    found = [
        reduce(lambda inner, part: getattr(inner, part, None), path.split("."), owner)
        for owner, path in places
    ]
    return [function for function in found if function is not None]


def rule(*ops: Any) -> Callable[[Rule], Rule]:
    """Register a rule for functions, or for names.

    `"relu"` means `torch.relu`, `Tensor.relu` and `F.relu`, as far as they exist in this torch;
    `"F.pad"`, `"Tensor.T.__get__"` and `"torchvision::roi_align"` mean that one alone.
    """

    def register(function: Rule) -> Rule:
        for op in ops:
            for target in functions_named(op) if isinstance(op, str) else [op]:
                RULES[target] = function
        return function

    return register


def require(
    condition: Truth, reason: str, *values: Dim, axis: int | None = None, certain: bool = True
) -> None:
    """Record that the op raises unless `condition` holds.

    `reason` says what is needed, in plain words, with a `{}` for each of `values`. `axis` is the
    input axis concerned. With `certain=False`, torch may still run where the condition fails
    (it depends on the data or the backend), but such a size is not promised as valid.
    """
    if condition is not True:
        current().require(condition, reason, values, axis, certain)


def require_same(left: Sequence[Dim], right: Sequence[Dim], what: str) -> None:
    """Require two shapes to be equal; `what` names them, such as "the inputs"."""
    require(len(left) == len(right), what + " need one rank, got {} and {}", len(left), len(right))
    for axis, (one, other) in enumerate(zip(left, right, strict=True)):
        require(eq(one, other), what + " need the same size, got {} and {}", one, other, axis=axis)


def holds(condition: Truth) -> bool:
    """Whether `condition` is true at every size still in play. False also means "not always"."""
    return condition if isinstance(condition, bool) else current().holds(condition)


def branch(condition: Truth) -> bool:
    """Follow both outcomes, one after the other: for when more than sizes differ, such as rank."""
    return condition if isinstance(condition, bool) else current().branch(condition)


def choose(condition: Truth, then: Dim, otherwise: Dim) -> Dim:
    """`then if condition else otherwise`, without branching."""
    if isinstance(condition, bool):
        return then if condition else otherwise
    return current().choose(condition, then, otherwise)


def smaller(left: Dim, right: Dim) -> Dim:
    return choose(left <= right, left, right)


def larger(left: Dim, right: Dim) -> Dim:
    return choose(left >= right, left, right)


def pin(value: Dim) -> int:
    """Follow each value in turn. Unless there are few, the answer then holds up to a limit."""
    return value if isinstance(value, int) else current().pin(value)


def scaled(size: Dim, factor: float | Dim | Ratio) -> Dim:
    """`floor(size * factor)`, with the product rounded to float64 first, as torch does."""
    return (Ratio.of(size) * Ratio.of(factor)).floor(holds)


def assume(what: str) -> None:
    """Go on as if `what` were so at every size; one real run has to confirm it."""
    current().assume(what)


def annotate(**facts: Any) -> None:
    """Attach facts about this call, such as its sliding windows, for the views that read steps."""
    current().annotate(facts)


def axis_index(axis: Dim, rank: int) -> int:
    """A possibly negative axis as an index; a scalar counts as having one axis."""
    axis, rank = pin(axis), max(rank, 1)
    require(-rank <= axis < rank, "axis {} does not exist in a tensor of rank {}", axis, rank)
    return axis % rank
