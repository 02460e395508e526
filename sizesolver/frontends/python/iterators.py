"""Iterators that a model keeps between calls. A pass must not advance the caller's own."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from sizesolver.errors import UndecidedError
from sizesolver.ir.context import Signal


class _Advanced(Signal, UndecidedError):
    """As a signal, it does not pass for the model's error."""


class _Uncopied:
    def __init__(self, path: str) -> None:
        self._path = path

    def __iter__(self) -> _Uncopied:
        return self

    def __next__(self, *_sent: Any) -> NoReturn:
        raise _Advanced(
            f"the model takes items from {self._path}, an iterator that could not be put back"
        )

    send = __next__


def is_built_in(kind: type) -> bool:
    return kind.__module__ in ("builtins", "itertools") and issubclass(kind, Iterator)


def twin_of(iterator: Any, path: str, copy: Callable[[Any], Any]) -> Any:
    """One that goes on from the same place, made of a `copy` of each part; or one that refuses."""
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        try:
            make, parts, *state = iterator.__reduce__()
        # A generator, from Python 3.14 one of itertools, or one over a dict that has changed.
        except (TypeError, RuntimeError):
            return _Uncopied(path)
        twin = make(*copy(parts))
        if state:
            twin.__setstate__(copy(state[0]))
    return twin
