"""The valid sizes near one that fails: read off a proof, or else found by trying sizes."""

import itertools
import math
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

from sizesolver.commands.check.attempt import Attempt, attempt_at
from sizesolver.commands.check.named_call import NamedCall
from sizesolver.engine.engine import USUAL_LIMIT, Obstacle
from sizesolver.engine.question import Question
from sizesolver.engine.selection import Selection
from sizesolver.errors import SizeSolverError, UndecidedError
from sizesolver.sets.line import Line
from sizesolver.sets.region import Point, Region
from sizesolver.solver import search

_ROUND_NUMBERS = [2**power for power in range(1, 11)]


@dataclass
class Alternatives:
    """`proof` holds every valid size; without one, `obstacle` says what prevented it."""

    call: NamedCall
    proof: Selection | None
    obstacle: str = ""
    found: dict[Point, bool] = field(default_factory=dict)  # True: torch ran it
    attempts: dict[Point, Attempt] = field(default_factory=dict)  # at some of those

    @cached_property
    def is_dense(self) -> bool:
        """Whether an output has a position for each part of the input, unlike a global head's."""
        point = next(iter(self.found))
        given = self.call.specs_at(point)[0].dims
        with suppress(UndecidedError):
            attempt = self.attempts.get(point) or attempt_at(self.call, point)
            return any(
                (len(sizes) >= len(given) and math.prod(sizes[2:]) > 1) or sizes[-2:] == given[-2:]
                for sizes in attempt.outputs
            )
        return True


def prove(call: NamedCall, question: Question | None = None) -> Alternatives:
    try:
        found = call.engine.prove(question or Question())
    except SizeSolverError as error:
        return Alternatives(call, None, str(error))
    if isinstance(found, Obstacle):
        return Alternatives(call, None, found.words)
    return Alternatives(call, found.selection)


def survey(attempt: Attempt, *, share: float = 1.0, larger_only: bool = False) -> Alternatives:
    """What is known about other sizes. Without a proof, trials take `share` of the budget."""
    call, seconds = attempt.call, share * attempt.call.engine.budget.seconds
    directions = (True,) if larger_only else (True, False)
    sizes = [call.values[name] for name in attempt.involved]
    if len(set(sizes)) < len(sizes):  # where axes are coupled, a square input should stay square
        square = replace(call, square=True)
        squared = replace(attempt, call=square, point=square.point)
        alternatives = _survey(squared, seconds / 2, directions)
        if alternatives.found:
            return alternatives
    return _survey(attempt, seconds, directions)


def _survey(attempt: Attempt, seconds: float, directions: tuple[bool, ...]) -> Alternatives:
    call = attempt.call
    alternatives = prove(call) if attempt.trace else Alternatives(call, None, attempt.obstacle)
    if (proof := alternatives.proof) is not None:
        try:
            points = nearest(proof.sizes, attempt.point)
        except UndecidedError as error:
            alternatives = Alternatives(call, None, str(error))
        else:
            tried = [attempt_at(call, p).confirmed() for p in points if call.verify]
            if attempt.point not in proof.sizes and all(each.ok for each in tried):
                alternatives.attempts = {each.point: each for each in tried}
                ran = {each.point for each in tried if each.run}
                alternatives.found = {point: point in ran for point in points}
                return alternatives
            alternatives = Alternatives(call, None, f"{call.subject.judge} and the trace disagree")
    for upward in directions:
        found = _Search(attempt, seconds / 2, upward).run()
        if found is not None and found.confirmed().ok:
            alternatives.found[found.point] = found.run is not None
    return alternatives


def nearest(sizes: Region, point: Point) -> list[Point]:
    """The members next above and below; if there is neither, one that is partly each."""
    names = sizes.names
    # An axis of 1 often runs only because it broadcasts, which is not what anyone is after.
    floors = {name: Line.between(min(n, 2)) for name, n in zip(names, point, strict=True)}
    sizes = search.pruned(sizes.within(floors)) or sizes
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

    def __init__(self, start: Attempt, seconds: float, upward: bool) -> None:
        self.start, self.origin, self.sign = start, start.point, 1 if upward else -1
        self.deadline = time.monotonic() + seconds
        usual = max(USUAL_LIMIT, 2 * max(self.origin, default=1))
        self.limit = start.call.engine.budget.up_to or usual
        self.seen = {self.origin}
        self.best: Attempt | None = None

    def run(self) -> Attempt | None:
        self._first_of(self._steps(range(1, 3)))
        self._first_of(sorted(self._likely(), key=partial(_distance, self.origin)))
        if self.best is None and self.sign > 0:
            self._halve_the_way([tuple(factor * n for n in self.origin) for factor in (2, 4)])
        self._first_of(self._steps(range(3, self.limit)))
        for axis in range(len(self.origin) if self.best else 0):  # an axis may have gone too far
            assert self.best is not None
            point = self.best.point
            sizes = range(self.origin[axis], point[axis], self.sign)
            self._first_of((*point[:axis], size, *point[axis + 1 :]) for size in sizes)
        return self.best

    def _halve_the_way(self, far: list[Point]) -> None:
        """An input is often just too small, by more than single steps can cover in time."""
        self._first_of(far)
        low = self.origin
        while self.best is not None:
            high = self.best.point
            middle = tuple((a + b) // 2 for a, b in zip(low, high, strict=True))
            if middle == low:
                return
            self._first_of([middle])
            low = middle if self.best.point == high else low

    def _likely(self) -> Iterator[Point]:
        failure = self.start.failure
        for unit in _ROUND_NUMBERS:
            yield tuple(size + self.sign * (-self.sign * size % unit) for size in self.origin)
        for number in re.findall(r"\d+", failure.message if failure else ""):
            yield (int(number),) * len(self.origin)

    def _steps(self, lengths: range) -> Iterator[Point]:
        axes = range(len(self.origin))
        for length in itertools.takewhile(self._may_improve, lengths):
            for moved in [*([axis] for axis in axes), axes]:
                step = self.sign * length
                yield tuple(n + step * (i in moved) for i, n in enumerate(self.origin))

    def _may_improve(self, distance: int) -> bool:
        return self.best is None or distance < _distance(self.best.point, self.origin)

    def _within_reach(self, size: int, start: int) -> bool:
        return size == start or (2 <= size <= self.limit and (size - start) * self.sign > 0)

    def _first_of(self, points: Iterable[Point]) -> None:
        for point in points:
            if time.monotonic() > self.deadline:
                return
            if point in self.seen or not all(map(self._within_reach, point, self.origin)):
                continue
            if self._may_improve(_distance(point, self.origin)):
                self.seen.add(point)
                with suppress(UndecidedError):
                    if (attempt := attempt_at(self.start.call, point)).ok:
                        self.best = attempt
                        return
