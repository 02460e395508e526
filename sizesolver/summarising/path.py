"""Recording one path through a model: that of a size, or of the typical valid sizes."""

from __future__ import annotations

import time
from contextlib import suppress
from typing import NamedTuple

from sizesolver.errors import UndecidedError
from sizesolver.sets.pattern import TooIntricate
from sizesolver.sets.region import Point, Region
from sizesolver.solver import search
from sizesolver.solving.budget import Budget
from sizesolver.solving.validation import Validator
from sizesolver.trace.context import NeedsLimit, OutOfTime
from sizesolver.trace.records import Site, Trace
from sizesolver.trace.run import Fork, Run, Scope
from sizesolver.trace.subject import Subject
from sizesolver.trace.tracer import Tracer

_TYPICAL_SIZE = 224
_TYPICAL_BATCH = 2


class Path(NamedTuple):
    trace: Trace  # with the steps and calls of this path alone
    region: Region  # the sizes that follow it to its end
    alone: bool  # no other sizes take another path
    data_test: Site | None  # where a tensor's values chose it


class _PathTracer(Tracer):
    """Follows the path of the size `toward`, with all the sizes that share it."""

    def __init__(self, subject: Subject, toward: Point) -> None:
        super().__init__(subject, record=True, keep_formulas=True, merge=False)
        self.toward, self.alone = toward, True

    def _follow_paths(self, trace: Trace) -> Trace:
        root = Scope("", [Fork(trace.domain)])
        while True:
            self._follow(Run(self, trace, root, root.forks.pop()))
            self.alone &= not root.forks
            root.forks = [fork for fork in root.forks if self.toward in fork.region]
            if not root.forks or any(self.toward in output.region for output in trace.outputs):
                return trace
            trace = Trace(trace.domain, trace.solver)


def follow(subject: Subject, toward: Point) -> Path:
    """Raises the signals of a trace where not even one size can be followed."""
    tracer, budget = _PathTracer(subject, toward), Budget()
    try:
        everything = Region.box(subject.names, {})
        deadline = time.monotonic() + budget.seconds
        trace = tracer.trace(everything, limited=not subject.names, deadline=deadline)
    except (NeedsLimit, TooIntricate, OutOfTime):
        tracer.alone = False
        trace = tracer.trace(Region.at(subject.names, toward), limited=True)
    if trace.doubts or trace.assumptions:
        Validator(subject, trace, budget).confirm_guesses()
    assert tracer.reached is not None
    return Path(trace, tracer.reached, tracer.alone, tracer.data_test)


def typical(subject: Subject, region: Region | None = None) -> Point:
    """A size of the usual order, or the member of `region` nearest to that."""
    first = subject.specs[0].dims
    batch = first[0] if len(first) > 1 else None
    usual = tuple(_TYPICAL_BATCH if name == batch else _TYPICAL_SIZE for name in subject.names)
    if region:
        with suppress(UndecidedError):
            nearest = (search.nearest(region, usual, upward=side) for side in (True, False))
            return next(filter(None, nearest), None) or search.member(region) or usual
    return usual
