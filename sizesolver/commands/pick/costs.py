"""What sizes cost, each worked out once, and whether they fit."""

from __future__ import annotations

import time

from sizesolver.engine.cost import cost_of
from sizesolver.engine.quantities import usable
from sizesolver.errors import UndecidedError
from sizesolver.frontends.python.subject import Subject
from sizesolver.ir.records import Cost
from sizesolver.sets.region import Point

_SEARCH_SHARE = 6  # times the budget's seconds, which are for one pass


class Costs:
    def __init__(self, subject: Subject, optimizer: str | None, memory: int | None) -> None:
        self.subject, self.optimizer = subject, optimizer
        self.room = 0 if memory is None else usable(memory)
        self.known: dict[Point, Cost | None] = {}
        self.obstacle: str | None = None  # why some size has no figure
        self._seconds = subject.budget.seconds * (1 if memory is None else _SEARCH_SHARE)
        self._spent = 0.0

    def of(self, point: Point) -> Cost | None:
        if point not in self.known:
            start, self.known[point] = time.monotonic(), None
            try:
                if self._spent > self._seconds:
                    raise UndecidedError(f"the time budget of {self._seconds:g} s is spent")
                cost = cost_of(self.subject, point, self.optimizer)
                self.known[point] = cost._replace(charges=())
            except UndecidedError as error:
                self.obstacle = self.obstacle or str(error)
            self._spent += time.monotonic() - start
        return self.known[point]

    def fits(self, point: Point) -> bool:
        """False too for a size without a figure."""
        cost = self.of(point)
        return cost is not None and cost.memory <= self.room

    @property
    def least(self) -> int | None:
        """The memory of the cheapest size so far."""
        return min((cost.memory for cost in self.known.values() if cost), default=None)
