"""Which sizes to decide without a proof, in what order, and for how long."""

import math
import time
from collections.abc import Callable, Collection, Iterator, Mapping

from sizesolver.engine.ordinary import ordinary_sizes
from sizesolver.engine.progress import with_progress
from sizesolver.engine.size_by_size import SizeBySize
from sizesolver.errors import UndecidedError
from sizesolver.ir.context import OverBudget
from sizesolver.sets.line import Line
from sizesolver.sets.region import Point, Region
from sizesolver.solver import search

Lines = Mapping[str, Line]

USUAL_SHARE = 0.25  # of the budget's seconds, unless it says how far to go

_FIRST_EDGE = 4
_STEPS = 8  # a box outgrows the one before by at least an eighth
_FAR_LARGER = 8  # times the elements; below that, noise would swamp a forecast
_NEAR = 8  # the surroundings of a size reach an eighth of it


class Survey:
    """Has `method` decide ordinary sizes, their surroundings, and then sizes from the least up.

    Args:
        wanted: The sizes that the question leaves open, which come first.
        reach: How many sizes to go up from the least.
    """

    def __init__(self, method: SizeBySize, wanted: Region, reach: int) -> None:
        self.method, self.wanted, self.reach = method, wanted, reach
        self.names, self.budget = method.subject.names, method.subject.budget
        self._allowed = Region.up_to(self.names, self.budget.up_to or math.inf)
        self._costs: dict[Point, float] = {}  # of the single sizes decided, in seconds
        self._pace = 0.0  # the least of them

    def run(self, likely: Region) -> None:
        """`likely` got as far as the obstacle. Raises what stood in the way, if none is decided."""
        seconds, wanted = self.budget.seconds, self.wanted & self._allowed
        clock = _Clock(seconds if self.budget.up_to else USUAL_SHARE * seconds, seconds)
        centre = self._ordinary(wanted, likely, clock.last)
        if centre and not self.budget.up_to and (part := clock.part(1 / 4)).allows(self._pace):
            self._grow(self._around(centre), part)
        clock.extend_to(USUAL_SHARE * seconds / 2)
        for start in dict.fromkeys(filter(None, [wanted, self._allowed])):
            self._grow(self._upward(start), clock)
        if self.method.decided and not self.method.working and wanted:
            self._insist_on_least(wanted)
        if not self.method.decided:
            self.method.decide(dict.fromkeys(self.names, Line.only(1)), time.monotonic() + seconds)
        if not self.method.decided:
            if self.method.setback is None or isinstance(self.method.setback, OverBudget):
                raise UndecidedError(
                    f"no size could be decided within {seconds:g} s; raise the budget"
                )
            raise self.method.setback

    def _insist_on_least(self, wanted: Region) -> None:
        """That some large sizes fail says little, while the small ones are left out."""
        least = _nearest(wanted, (1,) * len(self.names))
        if least is None or least in self.method.decided:
            return
        box, seconds = (
            dict(zip(self.names, map(Line.only, least), strict=True)),
            self.budget.seconds,
        )
        if not self.method.decide(box, time.monotonic() + seconds):
            raise UndecidedError(
                "the few sizes decided all fail, and smaller ones were over the budget; raise it"
            )

    def run_from(
        self, point: Point, growing: Collection[str], is_enough: Callable[[Region], bool]
    ) -> None:
        """Go on from `point` up, until the sizes decided from there are enough."""
        lines = {
            name: Line.between(size) if name in growing else Line.only(size)
            for name, size in zip(self.names, point, strict=True)
        }
        deadline = time.monotonic() + self.budget.seconds
        start = (self.wanted & self._allowed).within(lines)
        for box in self._upward(start, first=1) if start else ():
            if not self.method.decide(box, deadline) or is_enough(Region.box(self.names, box)):
                return

    def _ordinary(self, wanted: Region, likely: Region, deadline: float) -> Point | None:
        """Decide each ordinary size, or the nearest wanted one. Returns one to search around."""
        usual = [p for p in ordinary_sizes(self.method.subject.specs) if p in self._allowed]
        usual.sort(key=lambda point: point not in wanted)
        for point in usual:
            self._decide_at(_nearest(wanted, point), deadline)
        if usual and not self.method.working:
            likely = wanted.within({name: likely.axis(name) for name in self.names})
            self._decide_at(_nearest(likely, usual[0]), deadline)
        centres = sorted(self._costs, reverse=True) if len(self.names) == 1 else self._costs
        return min(centres, key=lambda point: point not in self.method.working, default=None)

    def _decide_at(self, point: Point | None, deadline: float) -> None:
        start = time.monotonic()
        if point is None or start + _forecast(self._costs, point) > deadline:
            return
        box = dict(zip(self.names, map(Line.only, point), strict=True))
        if self.method.missing(box):
            is_decided, spent = self.method.decide(box, deadline), time.monotonic() - start
            self._costs |= {point: spent} if is_decided else {}
            self._pace = min(self._costs.values(), default=spent)

    def _grow(self, boxes: Iterator[Lines], clock: "_Clock") -> None:
        for box in boxes:
            if not clock.allows(0) or not self.method.decide(box, clock.deadline()):
                return

    def _around(self, centre: Point) -> Iterator[Lines]:
        for power in range(max(max(centre) // _NEAR, 1).bit_length()):
            radii = [min(2**power, max(size // _NEAR, 1)) for size in centre]
            yield {
                name: self.wanted.axis(name) & Line.between(size - radius, size + radius)
                for name, size, radius in zip(self.names, centre, radii, strict=True)
            }

    def _upward(self, region: Region, first: int = _FIRST_EDGE) -> Iterator[Lines]:
        """Ever larger boxes from the least corner of `region`.

        A box that is cut short is lost whole, so they grow slowly where each takes many passes.
        """
        if self._pace * first ** len(self.method.limited) > USUAL_SHARE * self.budget.seconds / 4:
            first = 1
        edges, due = [1], first
        while edges[-1] < self.reach:
            edges.append(min(edges[-1] + max(edges[-1] // _STEPS, 1), self.reach))
        lines = {name: region.axis(name) for name in self.names}
        for edge in with_progress(edges, "checking size by size"):
            if edge >= min(due, self.reach):
                yield {
                    n: each & Line.between(1, each.ends[0] + edge - 1) for n, each in lines.items()
                }
                due = 2 * edge if self.method.is_sweeping else 0


class _Clock:
    """Allows `work` seconds of this thread's own time, so that a busy machine gets as far."""

    def __init__(self, work: float, seconds: float) -> None:
        self._start, self._start_of_work = time.monotonic(), time.thread_time()
        self._work, self.last = work, self._start + seconds

    def _worked(self) -> float:
        return time.thread_time() - self._start_of_work

    def extend_to(self, work: float) -> None:
        """Leave at least so much from now on."""
        self._work = max(self._work, self._worked() + work)
        self.last = max(self.last, time.monotonic() + work)

    def part(self, share: float) -> "_Clock":
        return _Clock(share * (self._work - self._worked()), share * (self.last - time.monotonic()))

    def allows(self, seconds: float) -> bool:
        return time.monotonic() + seconds < self.deadline()

    def deadline(self) -> float:
        now, worked = time.monotonic(), self._worked()
        slowdown = max((now - self._start) / worked, 1) if worked > 0 else 1
        return min(now + (self._work - worked) * slowdown, self.last)


def _nearest(wanted: Region, point: Point) -> Point | None:
    if not wanted:
        return None
    hull = wanted.hull.values()
    point = tuple(int(min(max(n, low), high)) for n, (low, high) in zip(point, hull, strict=True))
    try:
        return search.nearest(wanted, point, upward=True) or search.member(wanted)
    except UndecidedError:
        return None


def _forecast(costs: Mapping[Point, float], point: Point) -> float:
    """The seconds that a far larger size will take, if they grow in step with its elements."""
    largest = max(costs, key=math.prod, default=point)
    ratio = math.prod(point) / math.prod(largest)
    return (costs[largest] - min(costs.values())) * ratio if ratio >= _FAR_LARGER else 0.0
