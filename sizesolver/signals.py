"""The caller's signal handlers wait while a model runs.

In the midst of a run, what a handler raises would pass for the model's failure, and what it stores
would be undone with the model's own writes.
"""

from __future__ import annotations

import re
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from types import FrameType, SimpleNamespace
from typing import ParamSpec, TypeVar

# Asking about all 64 would add several percent to a small question.
_USUALLY_HANDLED = [
    number
    for number in signal.Signals
    if re.fullmatch("SIG(INT|TERM|HUP|QUIT|BREAK|(VT)?ALRM|PROF|XCPU|USR.|CHLD|WINCH)", number.name)
]


Handler = Callable[[int, FrameType | None], object]

P = ParamSpec("P")
R = TypeVar("R")

_call = SimpleNamespace(raised=None)  # by handlers, while a call heeds them


@contextmanager
def signals_held(on_arrival: Handler = lambda *_: None) -> Iterator[None]:
    """On exit, each signal that has arrived goes to its handler, once."""
    if not (handlers := _handlers()):
        yield
        return
    if _call.raised:  # something has swallowed it, and the caller waits
        raise _call.raised[-1]
    arrived: dict[int, FrameType | None] = {}

    def hold(number: int, frame: FrameType | None) -> None:
        arrived[number] = frame
        on_arrival(number, frame)

    try:
        for number in handlers:
            signal.signal(number, hold)
        yield
    finally:
        try:
            _install(handlers)
        except BaseException:  # from a handler that was back already
            _install(handlers)
            raise
        finally:
            with ExitStack() as deliveries:
                for number, frame in arrived.items():
                    deliveries.callback(handlers[number], number, frame)


def heeding_handlers(verb: Callable[P, R]) -> Callable[P, R]:
    """What a handler raises ends the call, even if a finalizer or an `except` swallows it.

    It is no context manager, as a handler may raise before `__exit__` gets anywhere.
    """

    @wraps(verb)
    def heeding(*args: P.args, **kwargs: P.kwargs) -> R:
        if _call.raised is not None or not (handlers := _handlers()):
            return verb(*args, **kwargs)
        raised: list[BaseException] = []

        def relay(number: int, frame: FrameType | None) -> None:
            try:
                handlers[number](number, frame)
            except BaseException as error:
                raised.append(error)
                raise

        def put_back() -> None:  # unless a handler, or a model's file, has set another
            _install({n: each for n, each in handlers.items() if signal.getsignal(n) is relay})

        try:
            _call.raised = raised
            _install(dict.fromkeys(handlers, relay))
            return verb(*args, **kwargs)
        finally:
            _call.raised = None
            # No helper shares this with `signals_held`: a handler could raise on entry to it.
            try:
                put_back()
            except BaseException:
                put_back()
                raise
            if raised:
                raise raised[-1]

    return heeding


def _handlers() -> dict[int, Handler]:
    """Python runs them on the main thread only."""
    if threading.current_thread() is not threading.main_thread():
        return {}
    return {n: handler for n in _USUALLY_HANDLED if callable(handler := signal.getsignal(n))}


def _install(handlers: dict[int, Handler]) -> None:
    for number, handler in handlers.items():
        signal.signal(number, handler)
