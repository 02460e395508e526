"""Holding a trace against the real model on real tensors."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from sizesolver.algebra.evaluate import evaluate
from sizesolver.algebra.expr import is_arbitrary
from sizesolver.engine.edges import awkward_members, edges, far_member, members_and_neighbours
from sizesolver.engine.frontend import prepare_runs, run_model
from sizesolver.engine.progress import with_progress
from sizesolver.engine.selection import Selection
from sizesolver.errors import InputError, UndecidedError
from sizesolver.frontends.python.real_run import OVER_MEMORY, RealRun
from sizesolver.frontends.python.subject import Subject
from sizesolver.ir.call import batch_name
from sizesolver.ir.context import Untraceable
from sizesolver.ir.records import Dims, Trace
from sizesolver.sets.region import Point, Region
from sizesolver.sets.wording import describe_points
from sizesolver.solver import search
from sizesolver.spelling import one_line

_MOST_PATHS = 8
_FAR, _LONGEST_TABLE, _MOST_TABLES = 100, 8192, 3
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

    def __init__(self, subject: Subject, trace: Trace) -> None:
        self.subject, self.trace, self.budget = subject, trace, subject.budget
        self._watched = {result.module for result in trace.results}
        self._runs: dict[Point, RealRun] = {}

    def confirm_guesses(self) -> None:
        """Where no size works, that also takes a real run: the call itself may be wrong."""
        self.confirm_doubts()
        given = any(spec.data is not None for spec in self.subject.specs)
        if given and self.subject.data_checks and (point := search.member(self.trace.runs)):
            self.run(point)  # the model's checks on its data need not pass for the user's own
        last = self.trace.cuts[-1:] if not self.trace.outputs else []
        if last and (point := search.member(last[0].lost)) and (run := self.run(point)).error:
            run.refuse_wrong_call()

    def confirm_doubts(self) -> None:
        """Run the few sizes without which the trace itself cannot be trusted."""
        for site, (kind, region) in self.trace.doubts.items():
            point = search.member(region)
            if point is None:
                continue
            if any(not cut.certain and point in cut.lost for cut in self.trace.cuts):
                raise Untraceable(f"the code at {site} fails with some random draws")
            first = self._needed_run(point, f"the failure at {site}")
            if isinstance(first.error, ImportError) or type(first.error) is NameError:
                raise InputError(f"the model's code is broken at {site}: {one_line(first.error)}")
            for run in (first, self.run(self._far(region) or point)):
                found = run.site and (type(run.error), run.site.source)
                if not run.skipped and found != (kind, site.source):
                    raise Untraceable(f"the code at {site} does not take symbolic sizes")
        for site, (what, region) in self.trace.assumptions.items():
            for output in self.trace.outputs:
                valid = region & output.region
                if not any(point in valid for point in self._runs) and (
                    point := search.member(valid)
                ):
                    self._needed_run(point, f"whether {what}, at {site},")

    def _needed_run(self, point: Point, what: str) -> RealRun:
        run = self.run(point)
        if run.skipped:
            raise UndecidedError(f"{what} needs a real run, which {run.skipped}")
        return run

    def validate(self, selection: Selection, share: float = 1) -> Validation:
        """Every member and its neighbours if there are few, else the edges and a far member.

        A run begins only if it is likely to end within that `share` of the budget's seconds.
        """
        sizes, report = selection.sizes, Validation()
        cut_short = self.trace.domain.finite  # then a limit is what makes the members few
        owed = set() if cut_short else members_and_neighbours(sizes, self.budget.members)
        points = owed | set(edges(selection.spilled, most_boxes=2))
        if not owed:
            points.update(self._telling_points(selection))
        ordered = sorted((p for p in points if p in self.trace.domain), key=math.prod)
        prepare_runs(self.subject)
        deadline = time.monotonic() + self.budget.seconds
        aim = time.monotonic() + share * self.budget.seconds
        pace, last_cost = 0.0, 1
        for point in with_progress(ordered, f"running {self.subject.judge}"):
            start, cost = time.monotonic(), max(sum(_elements(self.trace, point)), 10**6)
            affordable = start + pace * max(cost / last_cost, 1) < aim
            run = self.run(point, deadline) if affordable else None
            if run is None or run.skipped:
                report.skipped.append(point)
                continue
            if run.error is None:
                pace, last_cost = time.monotonic() - start, cost
            self._compare_flatten(selection, point, run)
            if point in sizes:
                report.ran.append(point)
            elif run.error is not None:
                report.rejected += [] if run.is_foretold else [point]
            elif point in selection.runs:
                report.excluded.append(point)
        return report

    def _telling_points(self, selection: Selection) -> Iterator[Point]:
        sizes = selection.sizes
        yield from edges(sizes) if sizes else edges(selection.runs, most_boxes=2)
        for output in [] if self.trace.domain.finite else self.trace.outputs[:_MOST_PATHS]:
            yield from edges(output.region & sizes)
        if sizes.related or not sizes:  # no axis shows these edges: try what each condition cuts
            for cut in selection.cuts[-_MOST_PATHS if sizes else -1 :]:
                yield from (tuple(point.values()) for point in search.samples(cut.lost)[:1])
        yield from filter(None, [self._far(sizes or self.trace.domain - selection.runs)])
        if not self.trace.domain.finite:
            yield from awkward_members(sizes, batch_name(self.subject.specs), self._table_lengths())

    def _table_lengths(self) -> list[int]:
        """Of the tables that a sequence may run off the end of; the rows of images are too many."""
        if len(self.subject.specs[0].spatial) > 1:
            return []
        lengths = sorted(n for n in self.subject.table_lengths if _FAR < n <= _LONGEST_TABLE)
        return lengths[:_MOST_TABLES]

    def run(self, point: Point, deadline: float | None = None) -> RealRun:
        """What torch does at `point`, once held against the trace."""
        if point not in self._runs:
            if not affords(self.subject, self.trace, point):
                return RealRun(OVER_MEMORY)
            run = run_model(self.subject, point, self._watched, deadline=deadline)
            if run.skipped:
                return run
            self._compare(point, run)
            self._runs[point] = run
        return self._runs[point]

    def _far(self, region: Region) -> Point | None:
        return far_member(region, batch_name(self.subject.specs))

    def _compare(self, point: Point, run: RealRun) -> None:
        judge = self.subject.judge
        outputs = [
            _at(self.trace, point, o.shapes) for o in self.trace.outputs if point in o.region
        ]
        if run.error is not None and outputs:
            cause = str(run.error).partition("\n")[0]
            raise _disagreement(point, f"{judge} raises at {run.site}: {cause}")
        if run.error is None and not outputs:
            if all(cut.certain for cut in self.trace.cuts if point in cut.lost):
                raise _disagreement(point, f"{judge} runs")
            return
        if outputs and not _among(run.outputs, outputs) and not self.trace.stand_in:
            raise _disagreement(point, f"{judge} returns {run.outputs}, not {outputs[0]}")
        for module, shapes in run.results.items():
            calls = [r for r in self.trace.results if r.module == module and point in r.region]
            if calls and not _among(shapes, [_at(self.trace, point, c.shapes) for c in calls]):
                raise _disagreement(point, f"{module} returns {shapes} in torch")

    def _compare_flatten(self, selection: Selection, point: Point, run: RealRun) -> None:
        for flatten in selection.flattens if run.sees_inside else ():
            if point in flatten.region:
                sites = [reshape.site for reshape in run.reshapes]
                end = len(sites) - sites[::-1].index(flatten.site) if flatten.site in sites else 0
                flat = [r for r in run.reshapes[:end] if len(r.before) > 2 >= len(r.target)]
                width = sum(math.prod(r.before[1:]) for r in flat[-flatten.parts :])
                if [(width,)] != _at(self.trace, point, [(flatten.width,)]):
                    raise _disagreement(point, f"torch flattens another width at {flatten.site}")


def affords(subject: Subject, trace: Trace, point: Point) -> bool:
    """Whether a real run at `point` is likely to stay within the memory budget."""
    needed = max(_elements(trace, point), default=0) * subject.float_dtype.itemsize * _LIVE_TENSORS
    return needed <= subject.budget.megabytes * 2**20


def _at(trace: Trace, point: Point, shapes: list[Dims]) -> list[Dims]:
    """A count that the data decides stays as it is."""
    values = dict(zip(trace.domain.names, point, strict=True))
    return [tuple(n if is_arbitrary(n) else evaluate(n, values) for n in dims) for dims in shapes]


def _among(real: list[Any], predicted: list[list[Dims]]) -> bool:
    def agree(sizes: Dims, dims: Dims) -> bool:
        pairs = zip(sizes, dims, strict=False)
        return len(sizes) == len(dims) and all(a == b or is_arbitrary(b) for a, b in pairs)

    return any(len(real) == len(each) and all(map(agree, real, each)) for each in predicted)


def _elements(trace: Trace, point: Point) -> list[int]:
    """Of each tensor on the way; a size that fails early is judged by the first path."""
    paths = [shapes for region, shapes in trace.tensors if point in region]
    shapes = paths[0] if paths else trace.tensors[0][1]
    values = dict(zip(trace.domain.names, point, strict=True))
    return [abs(math.prod(evaluate(dim, values) for dim in dims)) for dims in shapes]


def _disagreement(point: Point, what: str) -> Untraceable:
    return Untraceable(f"the trace is wrong about size {describe_points([point])}, where {what}")
