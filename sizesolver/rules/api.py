"""The registry of rules, and the checks that all families of them share.

A rule is a function with its op's signature. Tensors arrive as they are (shape-only or real; read
them with `shape`), sizes as `Dim` (an int or an expression), and floats that depend on sizes as
`Ratio`. It states what the op requires and how positions move, and returns what the op returns.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, TypeVar

import torch

from sizesolver.algebra.expr import Dim
from sizesolver.algebra.logic import eq
from sizesolver.algebra.ratio import Ratio
from sizesolver.ir.context import holds, pin, require
from sizesolver.ir.ops import NO_OP, Concern, Op, Role, op_name

Rule = TypeVar("Rule", bound=Callable[..., Any])

RULES: dict[Any, Op] = {}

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
    # A module has an `__eq__` of its own, which is no op.
    return [f for f in found if f is not None and getattr(f, "__objclass__", None) is not object]


def rule(*ops: Any, **traits: Any) -> Callable[[Rule], Rule]:
    """Register a rule for functions, or for names. `traits` are the other fields of `Op`.

    `"relu"` means `torch.relu`, `Tensor.relu` and `F.relu`, as far as they exist in this torch;
    `"F.pad"`, `"Tensor.T.__get__"` and `"torchvision::roi_align"` mean that one alone.
    """

    def register(function: Rule) -> Rule:
        for op in ops:
            for target in functions_named(op) if isinstance(op, str) else [op]:
                RULES[target] = Op(function, **traits)
        return function

    return register


def rules_with(**shared: Any) -> Callable[..., Callable[[Rule], Rule]]:
    """`rule`, for a family of ops with some traits in common."""
    return partial(rule, **shared)


def op_of(func: Any) -> Op:
    func = getattr(func, "stands_for", None) or func
    return RULES.get(func) or RULES.get(getattr(func, "_qualified_op_name", None), NO_OP)


def names_with(*roles: Role) -> set[str]:
    """How the ops with one of `roles` are written in a model's source."""
    return {op_name(func) for func, op in RULES.items() if op.role in roles}


require_axes = partial(require, concern=Concern.RANK)
require_channels = partial(require, concern=Concern.FEATURES)


def require_same(left: Sequence[Dim], right: Sequence[Dim], what: str) -> None:
    """Require two shapes to be equal; `what` names them, such as "the inputs"."""
    ranks = len(left), len(right)
    require_axes(ranks[0] == ranks[1], what + " need one rank, got {} and {}", *ranks)
    for axis, (one, other) in enumerate(zip(left, right, strict=True)):
        require(eq(one, other), what + " need the same size, got {} and {}", one, other, axis=axis)


def scaled(size: Dim, factor: float | Dim | Ratio) -> Dim:
    """`floor(size * factor)`, with the product rounded to float64 first, as torch does."""
    return (Ratio.of(size) * Ratio.of(factor)).floor(holds)


def axis_index(axis: Dim, rank: int) -> int:
    """A possibly negative axis as an index; a scalar counts as having one axis."""
    axis, rank = pin(axis), max(rank, 1)
    require_axes(-rank <= axis < rank, "axis {} does not exist in a tensor of rank {}", axis, rank)
    return axis % rank
