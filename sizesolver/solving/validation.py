"""Holding a trace against the real model on real tensors."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from sizesolver.algebra.evaluate import evaluate
from sizesolver.errors import InputError, UndecidedError
from sizesolver.inputs.spelling import one_line
from sizesolver.sets.region import Point, Region
from sizesolver.sets.wording import describe_points
from sizesolver.solver import search
from sizesolver.solving.budget import Budget
from sizesolver.solving.edges import edges, far_member, members_and_neighbours
from sizesolver.solving.progress import with_progress
from sizesolver.solving.question import Narrowing
from sizesolver.trace.context import Untraceable
from sizesolver.trace.real_run import RealRun, run_model
from sizesolver.trace.records import Dims, Trace
from sizesolver.trace.sandbox import LARGEST_WEIGHT_BYTES
from sizesolver.trace.subject import Subject

_MOST_PATHS = 8
_LIVE_TENSORS = 4  # of the largest size at once, in the estimate of a run's memory


@dataclass
class Validation:
    """What torch did, size by size."""

    ran: list[Point] = field(default_factory=list)  # members, with the predicted shapes
    rejected: list[Point] = field(default_factory=list)  # raised, as predicted
    excluded: list[Point] = field(default_factory=list)  # ran, and are rightly no members
    skipped: list[Point] = field(default_factory=list)  # over the budget
    every_size: bool = False  # the answer itself comes from running each size up to its limit


class Validator:
    """Each method raises Untraceable if torch disagrees with the trace."""

    def __init__(self, subject: Subject, trace: Trace, budget: Budget) -> None:
        self.subject, self.trace, self.budget = subject, trace, budget
        self._watched = {result.module for result in trace.results}
        self._runs: dict[Point, RealRun] = {}

    def confirm_guesses(self) -> None:
        """Run the few sizes without which the trace itself cannot be trusted."""
        for site, (kind, region) in self.trace.doubts.items():
            point = search.member(region)
            if point is None:
                continue
            first = self._needed_run(point, f"the failure at {site}")
            first.refuse_unsuitable_inputs()
            if isinstance(first.error, ImportError) or type(first.error) is NameError:
                raise InputError(f"the model's code is broken at {site}: {one_line(first.error)}")
            for run in filter(None, [first, self.run(self._far(region) or point)]):
                if run.site is None or (type(run.error), run.site.source) != (kind, site.source):
                    raise Untraceable(f"the code at {site} does not take symbolic sizes")
        for site, (what, region) in self.trace.assumptions.items():
            valid = region & self.trace.runs
            if not any(point in valid for point in self._runs if min(point, default=2) > 1):
                point = self._far(valid) or search.member(valid)
                if point is not None:
                    self._needed_run(point, f"whether {what}, at {site},")

    def _needed_run(self, point: Point, what: str) -> RealRun:
        run = self.run(point)
        if run is None:
            raise UndecidedError(f"{what} needs a real run, which is over the memory budget")
        return run

    def validate(self, narrowing: Narrowing) -> Validation:
        """Every member and its neighbours if there are few, else the edges and a far member."""
        sizes, report = narrowing.sizes, Validation()
        cut_short = self.trace.domain.finite  # then a limit is what makes the members few
        owed = set() if cut_short else members_and_neighbours(sizes, self.budget.members)
        points = owed | set(edges(narrowing.spilled, most_boxes=2))
        if not owed:
            points.update(self._telling_points(narrowing))
        ordered = sorted((p for p in points if p in self.trace.domain), key=math.prod)
        deadline = time.monotonic() + self.budget.seconds
        pace, last_cost = 0.0, 1
        for point in with_progress(ordered, "running torch"):
            start, cost = time.monotonic(), max(sum(self._elements(point)), 10**6)
            affordable = point in owed or start + pace * max(cost / last_cost, 1) < deadline
            run = self.run(point) if affordable else None
            if run is None:
                report.skipped.append(point)
                continue
            if run.error is None:
                pace, last_cost = time.monotonic() - start, cost
            self._compare_flatten(narrowing, point, run)
            if point in sizes:
                report.ran.append(point)
            elif run.error is not None:
                report.rejected.append(point)
            elif point in narrowing.runs:
                report.excluded.append(point)
        return report

    def _telling_points(self, narrowing: Narrowing) -> Iterator[Point]:
        sizes = narrowing.sizes
        yield from edges(sizes) if sizes else edges(narrowing.runs, most_boxes=2)
        for output in [] if self.trace.domain.finite else self.trace.outputs[:_MOST_PATHS]:
            yield from edges(output.region & sizes)
        if sizes.related or not sizes:  # no axis shows these edges: try what each condition cuts
            for cut in narrowing.cuts[-_MOST_PATHS if sizes else -1 :]:
                yield from (tuple(point.values()) for point in search.samples(cut.lost)[:1])
        yield from filter(None, [self._far(sizes or self.trace.domain - narrowing.runs)])

    def affords(self, point: Point) -> bool:
        """Whether a real run at `point` is likely to stay within the memory budget."""
        needed = max(self._elements(point)) * self.subject.float_dtype.itemsize * _LIVE_TENSORS
        if self.subject.largest_made_up_weight > LARGEST_WEIGHT_BYTES:
            needed += self.subject.largest_made_up_weight
        return needed <= self.budget.megabytes * 2**20

    def run(self, point: Point) -> RealRun | None:
        """What torch does at `point`, once held against the trace; None if it needs too much."""
        if point not in self._runs:
            if not self.affords(point):
                return None
            run = run_model(self.subject, point, self._watched)
            if run.out_of_memory:
                return None
            self._compare(point, run)
            self._runs[point] = run
        return self._runs[point]

    def _far(self, region: Region) -> Point | None:
        first = self.subject.specs[0].dims
        return far_member(region, first[0] if len(first) > 1 else None)  # type: ignore[arg-type]

    def _at(self, point: Point, shapes: list[Dims]) -> list[tuple[int, ...]]:
        values = dict(zip(self.subject.names, point, strict=True))
        return [tuple(evaluate(dim, values) for dim in dims) for dims in shapes]

    def _elements(self, point: Point) -> list[int]:
        """Of each tensor on the way; a size that fails early is judged by the first path."""
        paths = [shapes for region, shapes in self.trace.tensors if point in region]
        shapes = paths[0] if paths else self.trace.tensors[0][1]
        return [abs(math.prod(dims)) for dims in self._at(point, list(shapes))]

    def _compare(self, point: Point, run: RealRun) -> None:
        outputs = [self._at(point, o.shapes) for o in self.trace.outputs if point in o.region]
        if run.error is not None and outputs:
            cause = str(run.error).partition("\n")[0]
            raise _disagreement(point, f"torch raises at {run.site}: {cause}")
        if run.error is None and not outputs:
            if all(cut.certain for cut in self.trace.cuts if point in cut.lost):
                raise _disagreement(point, "torch runs")
            return
        if outputs and run.outputs not in outputs and not self.trace.stand_in:
            raise _disagreement(point, f"torch returns {run.outputs}, not {outputs[0]}")
        for module, shapes in run.results.items():
            calls = [r for r in self.trace.results if r.module == module and point in r.region]
            if calls and shapes not in [self._at(point, call.shapes) for call in calls]:
                raise _disagreement(point, f"{module} returns {shapes} in torch")

    def _compare_flatten(self, narrowing: Narrowing, point: Point, run: RealRun) -> None:
        for flatten in narrowing.flattens:
            if point in flatten.region:
                widths = [
                    (math.prod(r.before[1:]),) for r in run.reshapes if r.site == flatten.site
                ]
                if widths[-1:] != self._at(point, [(flatten.width,)]):
                    raise _disagreement(point, f"torch flattens another width at {flatten.site}")


def _disagreement(point: Point, what: str) -> Untraceable:
    return Untraceable(f"the trace is wrong about size {describe_points([point])}, where {what}")
