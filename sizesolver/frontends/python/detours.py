"""Functions that a trace cannot enter, and what it follows in their place."""

from collections.abc import Callable
from functools import partial
from types import FrameType, ModuleType
from typing import Any

import torch

from sizesolver.frontends.python import named_axes, scripted


def around(function: Any) -> Callable[..., Any] | None:
    if named_axes.is_elementwise(function):
        return partial(named_axes.in_torch, function)
    return partial(scripted.as_python, function) if scripted.is_compiled(function) else None


def may_need_one(frame: FrameType) -> bool:
    """Whether the code names such a function: a global, or a member of a global module."""
    names = frame.f_code.co_names
    named = list(map(frame.f_globals.get, names))
    for module in [value for value in named if type(value) is ModuleType]:
        if not module.__name__.startswith(f"{torch.__name__}.") and module is not torch:
            named += map(vars(module).get, names)
    return any(around(value) for value in named if value is not None)
