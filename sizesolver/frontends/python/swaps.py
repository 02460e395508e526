"""Swapping the code of the model's functions for instrumented copies, while a pass lasts.

The copies treat plain values as the originals do, and no name is rebound, so other threads see no
difference.
"""

from __future__ import annotations

import gc
import threading
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import CodeType, FrameType, FunctionType
from typing import Any
from weakref import WeakSet

from sizesolver.frontends.python import habits
from sizesolver.frontends.python.frames import foreign_frames
from sizesolver.frontends.python.instrumenting import Filters, instrumented, is_instrumented

_lock = threading.Lock()
_originals: dict[FunctionType, CodeType] = {}
_users: Counter[FunctionType] = Counter()  # passes on several threads may share a function


class Swaps:
    """The functions of one model that were found to need it."""

    def __init__(self, filters: Filters) -> None:
        self._filters = filters
        self._functions: WeakSet[FunctionType] = WeakSet()
        self._asked: Counter[CodeType] = Counter()
        self._waiting: dict[CodeType, FrameType] = {}
        self._started: set[CodeType | type] = set()

    @property
    def pending(self) -> bool:
        """Whether the next pass will see more than this one."""
        return bool(self._waiting)

    def request(self, frame: FrameType) -> bool:
        """Have the code of a running frame swapped in later passes; False if that cannot help."""
        code = frame.f_code
        if is_instrumented(code) or self._asked[code] > 1:
            return False
        if not habits.has_operands(code) and not is_instrumented(self._copy_of(code)):
            return False
        for outer in foreign_frames():
            if any(constant is frame.f_code for constant in outer.f_code.co_consts):
                frame = outer  # a lambda or comprehension is made anew by the code around it
        self._waiting.setdefault(code, frame)
        return True

    def swap_now(self, code: CodeType, swapped: list[FunctionType]) -> bool:
        """Meet the first request for `code` within this pass, if its frame has ended."""
        frame = self._waiting.get(code)
        if frame is None or self._asked[code] or frame in foreign_frames():
            return False
        found = _functions_among(gc.get_referents(frame), [frame.f_code])
        if not found or any(hasattr(function, "copied_from") for function in found):
            return False
        del self._waiting[code]
        self._asked[code] += 1
        self._functions.update(found)
        self._swap(found, swapped)
        return True

    def is_first_call(self, callee: CodeType | type) -> bool:
        """Of some code, or of a class of modules, in any trace of this model."""
        is_first = callee not in self._started
        self._started.add(callee)
        return is_first

    def swap_ahead(self, values: Iterable[Any], swapped: list[FunctionType]) -> None:
        """Swap the functions among `values` that are likely to be requested.

        Not one that has run: chances are told apart by places in the bytecode, which would move.
        """
        for function in habits.functions_in(values):
            is_new = function not in self._functions and function.__code__ not in self._started
            if is_new and habits.is_likely_to_hide_a_size(function):
                self._functions.add(function)
                self._swap([function], swapped)

    def _find_functions(self, ran: Iterable[CodeType]) -> None:
        """A frame shows its function only once it has ended."""
        found, sought = [], []
        while self._waiting:
            code, frame = self._waiting.popitem()
            self._asked[code] += 1
            if self._asked[code] == 1:
                found += _functions_among(gc.get_referents(frame), [frame.f_code])
            else:  # many functions share it, or one that has returned makes it
                sought += [frame.f_code, *(maker for maker in ran if code in maker.co_consts)]
        if sought:  # this goes through every object that there is
            found += _functions_among(gc.get_referrers(*sought), sought)
        self._functions.update(getattr(function, "copied_from", function) for function in found)

    def _copy_of(self, code: CodeType) -> CodeType:
        return instrumented(code, code.co_filename, self._filters)

    def _swap(self, functions: Iterable[FunctionType], swapped: list[FunctionType]) -> None:
        with _lock:
            for function in functions:
                code = _originals.get(function, function.__code__)
                function.__code__ = self._copy_of(code)
                _originals[function] = code
                _users[function] += 1
                swapped.append(function)

    @contextmanager
    def swapped(self, ran: Iterable[CodeType]) -> Iterator[list[FunctionType]]:
        """For one pass, by whose end `ran` holds all its code. Yields the functions swapped."""
        functions: list[FunctionType] = []
        try:
            self._swap(self._functions, functions)
            yield functions
        finally:
            with _lock:
                for function in functions:
                    _users[function] -= 1
                    if not _users[function]:
                        del _users[function]
                        function.__code__ = _originals.pop(function)
            self._find_functions(ran)


def _functions_among(values: list[Any], codes: list[CodeType]) -> list[FunctionType]:
    return [value for value in values if type(value) is FunctionType and value.__code__ in codes]
