"""What the stand-ins for Python's numbers, keys and draws ask of a trace, and rules do not."""

from __future__ import annotations

from collections.abc import Callable
from types import FrameType
from typing import Any, Protocol, cast

from sizesolver.algebra.expr import Dim, Expr
from sizesolver.algebra.ratio import Ratio
from sizesolver.ir import context
from sizesolver.ir.records import Dims, Site


class PythonTracing(context.Tracing, Protocol):
    """`Run` implements it, and says what each method does."""

    pins_keys: bool
    has_drawn: bool
    has_numpy_numbers: bool
    hashing: Any
    lessons: Any
    isolation: Any
    call_joining: Callable[..., Any]
    unwatched: Callable[..., Any]
    choices: int
    open_loops: list[Site]
    while_loops: Any
    lists: list[Any]
    tensors: set[Dims]

    def site(self, op: str | None = None) -> Site: ...
    def leaving_symbols(self, frame: FrameType | None = None) -> None: ...
    def settled(self, value: Expr) -> Dim: ...
    def example_of(self, value: Expr | Ratio) -> Any: ...
    def failure(self, reason: str, kind: type[Exception]) -> Exception: ...
    def is_failure(self, error: BaseException) -> bool: ...
    def choose_draw(self, count: int) -> int: ...


current = cast(Callable[[], PythonTracing], context.current)
