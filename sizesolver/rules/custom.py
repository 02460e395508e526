"""Rules for users' own ops and layers."""

from __future__ import annotations

from collections.abc import Callable
from types import FunctionType
from typing import Any

import torch

from sizesolver.errors import InputError
from sizesolver.rules.api import Rule, rule


def register_rule(op: Any) -> Callable[[Rule], Rule]:
    """Decorate the rule for a torch function, a `torch.library` op or an `nn.Module` class.

    The rule takes the op's arguments (for a class, the module first), states what it needs with
    `require`, and returns `new_tensor`s.
    """
    op = getattr(op, "_opoverload", op)  # what torch.library.custom_op returns
    op = getattr(op, "overloadpacket", op)
    if isinstance(op, torch._ops.OpOverloadPacket):
        return rule(op, *[getattr(op, name) for name in op.overloads()], by_user=True)
    if isinstance(op, type):
        seen = issubclass(op, torch.nn.Module)
    elif isinstance(op, FunctionType):
        seen = "handle_torch_function" in op.__code__.co_names
    else:
        seen = callable(op) and torch.overrides.resolve_name(op) is not None
    if not seen:
        raise InputError(
            f"calls to {getattr(op, '__name__', op)} do not pass through torch: register the "
            "nn.Module class that makes them, or define the op with torch.library.custom_op"
        )
    return rule(op, by_user=True)
