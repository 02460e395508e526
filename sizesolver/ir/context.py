"""The run in progress on this thread, and the signals that interrupt it."""

from __future__ import annotations

from contextvars import ContextVar
from typing import TYPE_CHECKING

from sizesolver.errors import SizeSolverError

if TYPE_CHECKING:
    from sizesolver.frontends.python.run import Run

active: ContextVar[Run | None] = ContextVar("sizesolver_run", default=None)


def current() -> Run:
    run = active.get()
    if run is None:
        raise SizeSolverError("a symbolic size was used after its trace had ended")
    return run


MODEL_ERRORS = (Exception, SystemExit)  # scripts reject a size with sys.exit() too


class Signal(BaseException):
    """Not an Exception, so that the model's own `except` clauses let it through.

    A bare `except` or C++ code may still swallow it, so the run keeps it to raise again.
    """

    def __init__(self, *args: object) -> None:
        super().__init__(*args)
        if (run := active.get()) is not None:
            run.signal = run.signal or self


class Restart(Signal):
    """The trace has learnt something about the model, and must begin again."""


class NeedsLimit(Signal):
    """The model can be decided size by size, but not for all sizes at once."""


class Untraceable(Signal):
    """Shapes alone do not decide the model: only real runs can."""


class OverBudget(Signal):
    """The budget ran out with paths still to follow."""


class OutOfTime(OverBudget):
    def __str__(self) -> str:
        return "the model has too many paths to follow in time"


class OutOfMemory(OverBudget):
    def __str__(self) -> str:
        return "real tensors would pass the memory budget"


class NoRule(Exception):
    """Raised by a rule for a form of its op that it does not cover."""
