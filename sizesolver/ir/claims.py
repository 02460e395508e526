"""Tests on sizes that are only there to be asserted, and so need not fork the trace."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sizesolver.algebra.logic import Truth, all_of, any_of
from sizesolver.ir.context import active, branch, current, require


class Claim:
    """The outcome of a comparison, left open until Python asks for it."""

    def __init__(self, truth: Truth) -> None:
        self.truth = truth

    def __bool__(self) -> bool:
        return branch(self.truth)

    def __and__(self, other: Any) -> Claim:
        return Claim(all_of(self.truth, _truth_of(other)))

    def __or__(self, other: Any) -> Claim:
        return Claim(any_of(self.truth, _truth_of(other)))

    __rand__, __ror__ = __and__, __or__

    def __eq__(self, other: object) -> bool:
        return bool(self) == other

    __hash__ = None  # type: ignore[assignment]


def _truth_of(claim: Any) -> Truth:
    return claim.truth if isinstance(claim, Claim) else bool(claim)


@contextmanager
def claiming() -> Iterator[None]:
    """Within it, comparing sizes gives a Claim."""
    run = active.get()
    if run is None or run.claims:
        yield
        return
    run.claims = True
    try:
        yield
    finally:
        run.claims = False


def uphold(claim: Any, op: str, message: str, *, certain: bool = True) -> None:
    """Require a Claim or a plain outcome, in the name of `op`."""
    current().func = op
    require(_truth_of(claim), message.replace("{", "{{").replace("}", "}}"), certain=certain)
