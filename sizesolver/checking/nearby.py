"""The valid sizes near one that fails: read off a proof, or else found by trying sizes."""

from __future__ import annotations

import itertools
import math
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace

from sizesolver.checking.attempt import OBSTACLES, Attempt, Judge, obstacle_words
from sizesolver.checking.reading import Reading
from sizesolver.errors import SizeSolverError, UndecidedError
from sizesolver.sets.line import Line
from sizesolver.sets.region import Point, Region
from sizesolver.solver import search
from sizesolver.solving.budget import Budget
from sizesolver.solving.question import Narrowing, Question
from sizesolver.solving.validation import Validator
from sizesolver.trace.tracer import Tracer

_USUAL_REACH = 1024
_ROUND_NUMBERS = [2**power for power in range(1, 11)]


@dataclass
class Outlook:
    """`proof` holds every valid size; without one, `obstacle` says what prevented it."""

    reading: Reading
    proof: Narrowing | None
    obstacle: str = ""
    found: dict[Point, bool] = field(default_factory=dict)  # True: torch ran it


def prove(reading: Reading, budget: Budget) -> Outlook:
    subject = reading.subject
    try:
        everything = Region.box(reading.names, {})
        trace = Tracer(subject).trace(everything, deadline=time.monotonic() + budget.seconds)
        Validator(subject, trace, budget).confirm_guesses()
        narrowing = Narrowing(trace, subject.specs[0], Question())
        trace.solver.prove()
    except (*OBSTACLES, SizeSolverError) as obstacle:
        return Outlook(reading, None, obstacle_words(obstacle))
    return Outlook(reading, narrowing)


def survey(attempt: Attempt, judge: Judge, *, seconds: float) -> Outlook:
    """What is known about other sizes. Without a proof, sizes are tried for `seconds`."""
    reading = attempt.reading
    sizes = [reading.values[name] for name in attempt.involved]
    if len(set(sizes)) < len(sizes):  # where axes are coupled, a square input should stay square
        square = Reading(reading.subject, reading.given, reading.order, square=True)
        outlook = _survey(replace(attempt, reading=square, point=square.point), judge, seconds / 2)
        if outlook.found:
            return outlook
    return _survey(attempt, judge, seconds)


def _survey(attempt: Attempt, judge: Judge, seconds: float) -> Outlook:
    reading = attempt.reading
    outlook = (
        prove(reading, judge.budget) if attempt.trace else Outlook(reading, None, attempt.obstacle)
    )
    if (proof := outlook.proof) is not None:
        try:
            points = nearest(proof.sizes, attempt.point)
        except UndecidedError as error:
            outlook = Outlook(reading, None, str(error))
        else:
            tried = [judge.attempt(attempt.reading, p) for p in points if judge.verify]
            if attempt.point not in proof.sizes and all(each.ok for each in tried):
                ran = {each.point for each in tried if each.run}
                outlook.found = {point: point in ran for point in points}
                return outlook
            outlook = Outlook(reading, None, "torch and the trace disagree")
    for upward in (True, False):
        found = _Search(attempt, judge.quick, seconds / 2, upward).run()
        if found is not None and judge.confirm(found).ok:
            outlook.found[found.point] = found.run is not None
    return outlook


def nearest(sizes: Region, point: Point) -> list[Point]:
    """The members next above and below; if there is neither, one that is partly each."""
    names = sizes.names
    # An axis of 1 often runs only because it broadcasts, which is not what anyone is after.
    floors = {name: Line.between(min(n, 2), math.inf) for name, n in zip(names, point, strict=True)}
    sizes = search.pruned(sizes & Region.box(names, floors)) or sizes
    found = [search.nearest(sizes, point, upward=upward) for upward in (True, False)]
    if any(found):
        return [member for member in found if member]
    if sizes.related:
        return [member] if (member := search.extreme(sizes, least=True)) else []
    corners = [tuple(map(_closest, box, point)) for _, box in sizes.boxes()]
    return sorted(corners, key=lambda corner: _distance(corner, point))[:1]


def _closest(line: Line, size: int) -> int:
    return min(filter(None, (line.above(size), line.below(size))), key=lambda n: abs(n - size))


def _distance(one: Point, other: Point) -> int:
    return sum(abs(a - b) for a, b in zip(one, other, strict=True))


class _Search:
    """Tries sizes in one direction: likely ones first, and then ever further steps."""

    def __init__(self, start: Attempt, judge: Judge, seconds: float, upward: bool) -> None:
        self.start, self.judge, self.sign = start, judge, 1 if upward else -1
        self.deadline = time.monotonic() + seconds
        self.limit = judge.budget.up_to or max(_USUAL_REACH, 2 * max(start.point, default=1))
        self.seen = {start.point}
        self.best: Attempt | None = None

    def run(self) -> Attempt | None:
        origin = self.start.point
        self._first_of(self._steps(range(1, 3)))
        self._first_of(iter(sorted(self._likely(), key=lambda point: _distance(point, origin))))
        self._first_of(self._steps(range(3, self.limit)))
        for axis in range(len(origin) if self.best else 0):  # an axis may have gone too far
            assert self.best is not None
            point = self.best.point
            sizes = range(origin[axis], point[axis], self.sign)
            self._first_of((*point[:axis], size, *point[axis + 1 :]) for size in sizes)
        return self.best

    def _likely(self) -> Iterator[Point]:
        origin, failure = self.start.point, self.start.failure
        for unit in _ROUND_NUMBERS:
            yield tuple(size + self.sign * (-self.sign * size % unit) for size in origin)
        for number in re.findall(r"\d+", failure.message if failure else ""):
            yield (int(number),) * len(origin)

    def _steps(self, lengths: range) -> Iterator[Point]:
        origin = self.start.point
        axes = range(len(origin))
        for length in itertools.takewhile(self._may_improve, lengths):
            for moved in [*([axis] for axis in axes), axes]:
                yield tuple(n + self.sign * length * (i in moved) for i, n in enumerate(origin))

    def _may_improve(self, distance: int) -> bool:
        return self.best is None or distance < _distance(self.best.point, self.start.point)

    def _within_reach(self, size: int, start: int) -> bool:
        return size == start or (2 <= size <= self.limit and (size - start) * self.sign > 0)

    def _first_of(self, points: Iterator[Point]) -> None:
        origin = self.start.point
        for point in points:
            if time.monotonic() > self.deadline:
                return
            if point in self.seen or not all(map(self._within_reach, point, origin)):
                continue
            if self._may_improve(_distance(point, origin)):
                self.seen.add(point)
                with suppress(UndecidedError):
                    if (attempt := self.judge.attempt(self.start.reading, point)).ok:
                        self.best = attempt
                        return
