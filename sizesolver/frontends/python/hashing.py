"""When a size may be hashed as the formula that it is, and when it has to become a number."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from sizesolver.ir.context import Restart

if TYPE_CHECKING:
    from sizesolver.frontends.python.run import Run


class Hashing:
    """Of one pass."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.caches: dict[int, Any] = {}  # the dicts and sets that a symbolic key was missed in
        self._is_free = self._stored_symbolic_key = False

    @contextmanager
    def freely(self) -> Iterator[None]:
        """For a look-up whose key has been compared with each of the table's own."""
        self._is_free = True
        try:
            yield
        finally:
            self._is_free = False

    def is_free(self) -> bool:
        """If not, the size that is being hashed has to be pinned."""
        if not self._is_free:
            self.run.leaving_symbols()
            if self._stored_symbolic_key:
                self.pin_keys()
        return self._is_free

    def storing_symbolic_key(self, table: Any) -> None:
        """Any function may now look for that key with a plain number."""
        subject = self.run.lessons.subject
        if not subject.instruments_all:
            subject.instruments_all = True
            raise Restart
        self._stored_symbolic_key = True
        self.run.isolation.outside.keep(table)

    def pin_keys(self) -> None:
        if not self.run.lessons.pins_keys:
            self.run.lessons.pins_keys = True
            raise Restart
