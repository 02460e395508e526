"""The errors that sizesolver raises on purpose."""

import operator
from contextlib import suppress
from typing import Any

from sizesolver.spelling import printable, quoted


class SizeSolverError(Exception):
    """Base of every deliberate error; `exit_status` is what the command line returns."""

    exit_status = 2

    def __str__(self) -> str:
        return printable(BaseException.__str__(self))


class InputError(SizeSolverError):
    """The model, a shape or an option cannot be used as given."""


class UndecidedError(SizeSolverError):
    """The question is well formed, but no answer could be established."""

    exit_status = 3


def whole_number(name: str, value: Any) -> int | None:
    """An option that counts something, or None."""
    if value is None:
        return None
    with suppress(TypeError):
        if not isinstance(value, bool) and (number := operator.index(value)) >= 1:
            return number
    raise InputError(f"{name} is a whole number from 1 up, not {quoted(value)}")
