"""The local integers that each turn of a loop changes by the same step."""

import ctypes
import sys
from types import FrameType
from typing import Any

from sizesolver.algebra.expr import Dim, Expr
from sizesolver.algebra.logic import all_of, eq
from sizesolver.frontends.python.loop_state import LoopState
from sizesolver.frontends.python.numbers import for_model
from sizesolver.frontends.python.running import current


class Counters:
    """Guessed from the states before and after one turn."""

    def __init__(self, frame: FrameType, earlier: LoopState, later: LoopState) -> None:
        self._frame = frame
        self._starts: dict[str, Dim] = {
            name: value
            for name, value in later.rest.items()
            if type(name) is str and _is_whole(value) and _is_whole(earlier.rest.get(name))
        }
        steps = {name: start - earlier.rest[name] for name, start in self._starts.items()}
        self.steps: dict[str, Dim] = {name: step for name, step in steps.items() if step != 0}

    def _after(self, turns: Dim) -> dict[str, Dim]:
        return {name: self._starts[name] + turns * step for name, step in self.steps.items()}

    def advance(self, turns: Dim) -> None:
        """Give them the values that they have so many turns after the later state."""
        for name, value in self._after(turns).items():
            _assign(self._frame, name, for_model(value))

    def have_advanced(self, state: LoopState, turns: Dim) -> bool:
        if not all(_is_whole(state.rest.get(name)) for name in self.steps):
            return False
        wanted = [eq(state.rest[name], value) for name, value in self._after(turns).items()]
        return current().holds(all_of(*wanted))

    def others_in(self, state: LoopState) -> dict[Any, Any]:
        return {route: value for route, value in state.rest.items() if route not in self.steps}


def _is_whole(value: Any) -> bool:
    return type(value) is int or isinstance(value, Expr)


def _assign(frame: FrameType, name: str, value: Any) -> None:
    frame.f_locals[name] = value
    if sys.version_info < (3, 13):  # there, `f_locals` is a copy
        ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), ctypes.c_int(0))
    if frame.f_locals[name] is not value:
        raise current().untraceable(f"the counter {name} of a loop cannot be followed")
