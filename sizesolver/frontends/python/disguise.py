"""Where code could tell a stand-in from the real thing: by identity, attributes or printing."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable
from inspect import CO_OPTIMIZED
from itertools import count
from typing import Any, NoReturn

import torch

from sizesolver.frontends.python import frames, text
from sizesolver.frontends.python.numbers import Size
from sizesolver.frontends.python.running import current
from sizesolver.ir.context import active
from sizesolver.ir.tensor import BOOKKEEPING, ShapeTensor

HIDDEN_NAMES = BOOKKEEPING | {"__dict__"}
BASE_NAMES = frozenset(["SymInt", "SymFloat"])
BY_NAME = (getattr, hasattr, setattr, delattr)
IDENTITY_TESTS = (operator.is_, operator.is_not)

_FIRST_UNSHARED = next(number for number in count() if number is not int(str(number)))


def identical(pair: tuple[Any, Any]) -> tuple[Any, Any]:
    """For `is`. Old code compares sizes so, which works as Python keeps one of each small int."""
    one, other = pair
    if type(one) is type(other) is ShapeTensor and (run := active.get()) is not None:
        run.ties.before_identity_test(one, other)
    if one is other or Size not in (kinds := {type(one), type(other)}) or not kinds <= {int, Size}:
        return pair
    is_shared = all(-5 <= side < _FIRST_UNSHARED for side in pair if type(side) is int)
    return (one, one) if is_shared and one == other and -5 <= one < _FIRST_UNSHARED else pair


def by_identity(test: Callable[[Any, Any], bool], one: Any, other: Any, /) -> bool:
    """Call one of `IDENTITY_TESTS`."""
    return test(*identical((one, other)))


def owner(value: Any) -> Any:
    """Of an attribute with one of the hidden names."""
    if type(value) is ShapeTensor:
        _end_proof()
    return value


def base(kind: Any) -> Any:
    """Sizes subclass these, and code that skips a check while it is compiled would skip it here."""
    is_base = kind is torch.SymInt or kind is torch.SymFloat
    return _Unrelated if is_base and active.get() is not None else kind


class _Unrelated:
    """Nothing is an instance of it."""


def by_name(function: Callable[..., Any], value: Any, name: Any, *rest: Any) -> Any:
    """Call one of `BY_NAME`."""
    if type(value) is not ShapeTensor or name not in HIDDEN_NAMES:
        return function(value, name, *rest)
    if function not in (getattr, hasattr) or name == "__dict__":
        _end_proof()
    return function(None, name, *rest)  # which lacks it, as a real tensor does


def attributes(*values: Any) -> Any:
    """Stands in for `vars`."""
    if values:
        return vars(*map(owner, values))
    frame = sys._getframe(1)
    is_view = sys.version_info >= (3, 13) and frame.f_code.co_flags & CO_OPTIMIZED
    return dict(frame.f_locals) if is_view else frame.f_locals


def _end_proof() -> NoReturn:
    raise current().untraceable("the model uses a tensor's attributes that the trace needs")


def printed(outline: str) -> str:
    """The `repr` of a shape-only tensor."""
    if text.is_unwatched():
        current().leaving_symbols(frames.asking_for_text())
    return text.spelt(text.Unreadable(outline, "a tensor").parts())
