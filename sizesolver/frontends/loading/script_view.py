"""A script's own `sys.argv`, `sys.path` and `sys.stdout`, for one thread only.

Python has one of each for the process, so stand-ins take their place for a while. A stand-in hands
every other thread on to the real object, and all threads once the block has ended.
"""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

one_script_at_a_time = threading.RLock()

_LIST_METHODS = (
    *(name for name in vars(list) if not name.startswith("_")),
    *("__getitem__", "__setitem__", "__delitem__", "__iter__", "__reversed__", "__len__"),
    *("__contains__", "__add__", "__mul__", "__eq__", "__ne__", "__repr__"),
)


class _Stream:
    def __init__(self, target: Callable[[], Any]) -> None:
        self._target = target

    def __getattr__(self, name: str) -> Any:
        return getattr(self._target(), name)


class _List(list[str]):
    """A real list, since C code insists on one."""

    def __init__(self, target: Callable[[], list[str]]) -> None:
        super().__init__(target())
        self._target = target

    def __iadd__(self, items: Any) -> Any:  # type: ignore[misc]
        self.extend(items)
        return self

    def __radd__(self, items: list[str]) -> list[str]:
        return items + self._target()

    def __reduce__(self) -> Any:
        return list, (self._target(),)


def _handing_on(name: str) -> Callable[..., Any]:
    return lambda self, *args, **kwargs: getattr(self._target(), name)(*args, **kwargs)


for _name in _LIST_METHODS:
    setattr(_List, _name, _handing_on(_name))


@contextmanager
def script_view(name: str, first: list[str], last: list[str]) -> Iterator[None]:
    """This thread has no arguments, prints to stderr, and imports from `first` and `last` too."""
    with one_script_at_a_time:
        argv, path, stdout = sys.argv, sys.path, sys.stdout
        guest: int | None = threading.get_ident()

        def by_thread(own: Any, real: Any) -> Callable[[], Any]:
            return lambda: own if threading.get_ident() == guest else real

        try:
            sys.argv = _List(by_thread([name], argv))
            sys.path = _List(by_thread([*first, *path, *last], path))
            if stdout is not None and sys.stderr is not None and stdout is not sys.stderr:
                sys.stdout = _Stream(by_thread(sys.stderr, stdout))
            yield
        finally:
            guest = None
            sys.argv, sys.path, sys.stdout = argv, path, stdout
