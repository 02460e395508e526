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
from types import FrameType

# Asking about all 64 would add several percent to a small question.
_USUALLY_HANDLED = [
    number
    for number in signal.Signals
    if re.fullmatch("SIG(INT|TERM|HUP|QUIT|BREAK|(VT)?ALRM|PROF|XCPU|USR.|CHLD|WINCH)", number.name)
]


@contextmanager
def signals_held(
    on_arrival: Callable[[int, FrameType | None], None] = lambda *_: None,
) -> Iterator[None]:
    """On exit, each signal that has arrived goes to its handler, once."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    arrived: dict[int, FrameType | None] = {}

    def hold(number: int, frame: FrameType | None) -> None:
        arrived[number] = frame
        on_arrival(number, frame)

    def deliver(number: int, handler: Callable[[int, FrameType | None], object]) -> None:
        if number in arrived:
            handler(number, arrived.pop(number))

    with ExitStack() as deliveries, ExitStack() as handlers:
        for number in _USUALLY_HANDLED:
            if callable(handler := signal.getsignal(number)):
                deliveries.callback(deliver, number, handler)
                handlers.callback(signal.signal, number, handler)
                signal.signal(number, hold)
        yield
