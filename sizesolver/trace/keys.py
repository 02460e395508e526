"""Sizes as dict keys and as text, where Python would otherwise compare them unseen."""

from __future__ import annotations

import re
from typing import Any

from sizesolver.algebra.expr import Expr
from sizesolver.algebra.logic import eq
from sizesolver.trace import frames
from sizesolver.trace.context import current


def hash_of(value: Expr) -> int:
    """A hash under which a dict or set nearby finds `value` exactly when it holds it."""
    run = current()
    for key in frames.keys_in_reach():
        other: Any = key if type(key) is int else getattr(key, "value", None)
        if (type(key) is int or isinstance(other, Expr)) and run.branch(eq(value, other)):
            return hash(key)
    return hash((run.salt, value))  # salted, so that no cache outlives its path


def text_of(value: Expr, format_spec: str) -> str:
    """The digits, wherever they may match a key or a literal nearby; elsewhere the formula."""
    if frames.writing_a_message():
        return repr(value)
    keys = [key for key in frames.keys_in_reach() if type(key) is str]
    for number in dict.fromkeys(map(int, re.findall(r"\d+", " ".join(keys)))):
        if current().branch(eq(value, number)):
            return format(number, format_spec)
    text = _Text(repr(value))
    text.value, text.format_spec = value, format_spec
    return text


class _Text(str):
    """A size's formula, which turns into its digits when code looks into it."""

    value: Expr
    format_spec: str

    def _digits(self) -> str:
        return format(current().pin(self.value, "a size is read as text"), self.format_spec)

    def __len__(self) -> int:
        return len(self._digits())

    def __getitem__(self, index: Any) -> str:
        return self._digits()[index]

    def __iter__(self) -> Any:
        return iter(self._digits())

    def __int__(self) -> int:
        return int(self._digits())

    def __float__(self) -> float:
        return float(self._digits())

    def endswith(self, *args: Any) -> bool:
        return self._digits().endswith(*args)

    def startswith(self, *args: Any) -> bool:
        return self._digits().startswith(*args)
