"""The one way from a model to its traces and real runs."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, TypeVar

from sizesolver.budget import Budget
from sizesolver.engine.frontend import prepare_runs, run_model, tracer_for
from sizesolver.engine.question import Question
from sizesolver.engine.selection import Selection
from sizesolver.engine.size_by_size import ByRunning, ByTracing, runs_as_trace
from sizesolver.engine.survey import USUAL_SHARE, Survey
from sizesolver.engine.validation import Validation, Validator, affords
from sizesolver.errors import InputError, UndecidedError
from sizesolver.frontends.python.draws import TRIALS
from sizesolver.frontends.python.outside import passes_in_a_row
from sizesolver.frontends.python.real_run import OVER_MEMORY, RealRun
from sizesolver.frontends.python.subject import Subject
from sizesolver.frontends.python.tracer import Explorer, Tracer, path_of
from sizesolver.ir.call import batch_name
from sizesolver.ir.context import NeedsLimit, OverBudget, Untraceable
from sizesolver.ir.records import Site, Trace
from sizesolver.sets.pattern import TooIntricate
from sizesolver.sets.region import Point, Region
from sizesolver.sets.tried import limit_of
from sizesolver.solver import search
from sizesolver.solver.smt import Unproved
from sizesolver.solver.solver import Solver

Found = TypeVar("Found")

USUAL_LIMIT = 1024
_USUAL_SEQUENCE_LIMIT = 65_536
_TYPICAL_SIZE = 224
_TYPICAL_BATCH = 2
_SAMPLED = "; each size ran with"


class Obstacle(NamedTuple):
    """Why there is no proof, or no trace."""

    words: str
    traceable: bool = False  # one size at a time, it may still be traced
    names: Collection[str] = ()  # a limit on these may be enough


class Decision(NamedTuple):
    """The sizes that a question selects: of all, or else of those that `survey` has decided."""

    selection: Selection
    validation: Validation | None
    obstacle: str | None = None
    survey: Survey | None = None

    @property
    def limit(self) -> int | None:
        """Every name is decided up to this size. None with a proof."""
        return limit_of(self.selection.trace.domain)

    @property
    def data_assumed(self) -> bool:
        """Whether one set of values decided each size, where a trace would stand for all."""
        was_run = self.survey is not None and isinstance(self.survey.method, ByRunning)
        return was_run or bool(self.selection.trace.stand_in)


class Path(NamedTuple):
    trace: Trace  # with the steps and calls of this path alone
    region: Region  # the sizes that follow it to its end
    data_test: Site | None  # where a tensor's values chose it
    obstacle: str | None = None  # why the region is one size alone


def _or_obstacle(work: Callable[[], Found]) -> Found | Obstacle:
    try:
        return work()
    except (NeedsLimit, OverBudget, TooIntricate, Unproved, Untraceable) as signal:
        names = signal.names if isinstance(signal, NeedsLimit) else ()
        return Obstacle(str(signal), not isinstance(signal, Untraceable), names)


class Engine:
    """Its `subject` holds the model, the call, the mode and the budget."""

    def __init__(self, subject: Subject) -> None:
        self.subject, self.names, self.budget = subject, subject.names, subject.budget

    @staticmethod
    def of(
        model: Any,
        shapes: Sequence[object],
        *,
        kwargs: Mapping[str, object] | None = None,
        train: bool | None = None,
        budget: Budget | None = None,
    ) -> Engine:
        return Engine(Subject(model, shapes, kwargs=kwargs, train=train, budget=budget))

    # All sizes

    @passes_in_a_row()
    def decide(self, question: Question, *, verify: bool = False) -> Decision:
        """Try for a proof; failing that trace size by size; failing that run size by size."""
        if not self.names:
            raise InputError(
                f"the shape {self.subject.specs[0]} has no name to solve for; "
                "write one, as in 1,3,H,W, or use check for a single size"
            )
        for where in question.where:
            noun = "node or module" if self.subject.is_onnx else "module"
            where.check(self.names, self.subject.module_paths if where.axes else (), noun)
        tracer = self._tracer(question)
        found = self._prove(tracer, question, verify, 3 * self.budget.seconds)
        if isinstance(found, Decision):
            return found
        words, wanted, reach = found.words, question.open_sizes(self.names), self._limit(tracer)
        likely = tracer.reached or wanted

        def surveyed(method: ByTracing | ByRunning, obstacle: str) -> Decision:
            (survey := Survey(method, wanted, reach)).run(likely)
            return self._conclude(question, verify, method.trace(), obstacle, survey)

        for limited in dict.fromkeys(map(frozenset, [found.names or self.names, self.names])):
            if isinstance(found, Obstacle) and found.traceable:
                found = _or_obstacle(partial(surveyed, ByTracing(tracer, limited), words))
        if isinstance(found, Decision):
            return found
        if question.needs_steps:
            raise UndecidedError(f"lossless needs a trace, and there is none: {found.words}")
        if self.subject.is_onnx and (question.watched or question.flatten):
            raise UndecidedError(f"only a trace sees the sizes inside a graph, and {found.words}")
        prepare_runs(self.subject)
        return surveyed(ByRunning(self.subject, question.watched), found.words)

    def decide_from(
        self, question: Question, earlier: Decision, point: Point, growing: Collection[str]
    ) -> Decision:
        """`earlier`, and the sizes from `point` up along `growing` until one is selected."""
        survey, obstacle = earlier.survey, earlier.obstacle
        if survey is None:
            return earlier

        def has_member(box: Region) -> bool:
            if not survey.method.working & box:
                return False
            trace = survey.method.trace()
            return bool(
                search.pruned(Selection(trace, self.subject.specs[0], question).sizes & box)
            )

        def widened() -> Decision:
            survey.run_from(point, growing, has_member)
            return self._conclude(question, False, survey.method.trace(), obstacle, survey)

        found = _or_obstacle(widened)
        return found if isinstance(found, Decision) else earlier._replace(survey=None)

    def prove(self, question: Question) -> Decision | Obstacle:
        """The first stage of `decide` alone, within the budget's own seconds."""
        return self._prove(self._tracer(question), question, False, self.budget.seconds)

    def _tracer(self, question: Question) -> Tracer:
        steps = question.needs_steps
        return tracer_for(
            self.subject,
            watch=question.watched,
            record=steps,
            merge=not steps,
            generalises=not steps,
        )

    def _prove(
        self, tracer: Tracer, question: Question, verify: bool, seconds: float
    ) -> Decision | Obstacle:
        solver, everything = Solver(), Region.box(self.names, {})
        solver.deadline = time.monotonic() + seconds
        return _or_obstacle(
            lambda: self._conclude(
                question, verify, tracer.trace(everything, deadline=solver.deadline, solver=solver)
            )
        )

    def _conclude(
        self,
        question: Question,
        verify: bool,
        trace: Trace,
        obstacle: str | None = None,
        survey: Survey | None = None,
    ) -> Decision:
        if survey and isinstance(survey.method, ByRunning):
            if count := trace.sampled_draws:
                sets = f"{count}{' or more' * (count < TRIALS)} sets of random draws"
                obstacle = f"{str(obstacle).partition(_SAMPLED)[0]}{_SAMPLED} {sets}, not with all"
            selection = Selection(trace, self.subject.specs[0], question)
            return Decision(selection, Validation(every_size=True), obstacle, survey)
        validator = Validator(self.subject, trace)
        validator.confirm_guesses()
        selection = Selection(trace, self.subject.specs[0], question)
        if not trace.domain.finite:
            trace.solver.prove()
            trace.solver.deadline = math.inf  # later views of the answer may ask it again
        share = USUAL_SHARE if survey and not self.budget.up_to else 1
        validation = validator.validate(selection, share) if verify or trace.stand_in else None
        return Decision(selection, validation, trace.stand_in or obstacle, survey)

    def _limit(self, tracer: Tracer) -> int:
        """The user's, or the usual one; more if the model takes no size that small."""
        sequence = len(self.names) == 1 and max(len(s.dims) for s in self.subject.specs) <= 3
        hull = tracer.reached.hull if tracer.reached else {}
        least = max((low for low, _ in hull.values()), default=1)
        usual = _USUAL_SEQUENCE_LIMIT if sequence else USUAL_LIMIT
        return self.budget.up_to or max(usual, 2 * least)

    # Some sizes

    def trace(
        self,
        domain: Region,
        *,
        deadline: float | None = None,
        explore: Explorer | None = None,
        **options: Any,
    ) -> Trace | Obstacle:
        """Of a finite `domain`, with `Tracer`'s options."""
        tracer = tracer_for(self.subject, **options)
        deadline = deadline or time.monotonic() + self.budget.seconds
        return _or_obstacle(
            lambda: tracer.trace(domain, limited=True, deadline=deadline, explore=explore)
        )

    def trace_at(self, point: Sequence[int], **options: Any) -> Trace | Obstacle:
        """With every step, and formulas in place of the sizes."""
        at = Region.at(self.names, point)
        return self.trace(at, record=True, keep_formulas=True, **options)

    def follow(self, point: Point) -> Path | Obstacle:
        """The path of one size, with all the sizes that share it if they can be told."""
        tracer = tracer_for(self.subject, record=True, keep_formulas=True, merge=False)

        def path(domain: Region, obstacle: str | None = None) -> Path:
            deadline, limited = time.monotonic() + self.budget.seconds, domain.finite
            trace = tracer.trace(domain, limited=limited, deadline=deadline, explore=path_of(point))
            trace.forked |= limited and bool(self.names)
            if trace.doubts or trace.assumptions:
                Validator(self.subject, trace).confirm_doubts()
            return Path(trace, tracer.reached or domain, tracer.data_test, obstacle)

        found = _or_obstacle(lambda: path(Region.box(self.names, {})))
        if isinstance(found, Obstacle) and found.traceable:
            return _or_obstacle(lambda: path(Region.at(self.names, point), found.words))
        return found

    def typical(self, region: Region | None = None) -> Point:
        """A size of the usual order, or the member of `region` nearest to that."""
        batch = batch_name(self.subject.specs)
        usual = tuple(_TYPICAL_BATCH if name == batch else _TYPICAL_SIZE for name in self.names)
        if region:
            with suppress(UndecidedError):
                nearest = (search.nearest(region, usual, upward=side) for side in (True, False))
                return next(filter(None, nearest), None) or search.member(region) or usual
        return usual

    # Real runs

    def run(self, point: Point, trace: Trace | None = None, watch: Collection[str] = ()) -> RealRun:
        """A `trace` of that size foretells the memory needed, and has seen to the random draws."""
        if trace is not None and not affords(self.subject, trace, point):
            return RealRun(OVER_MEMORY)
        return run_model(self.subject, point, watch, every_draw=trace is None)

    def confirm(self, point: Point, trace: Trace) -> RealRun | Obstacle:
        """A real run, unless it disagrees with `trace`."""
        return _or_obstacle(lambda: Validator(self.subject, trace).run(point))

    def as_trace(self, point: Point, run: RealRun) -> Trace:
        """What `run` did at `point`. A larger run shows which of a reshape's numbers are fixed."""
        runs = {point: run}
        if point and any(reshape.target[:1] == (-1,) for reshape in run.reshapes):
            larger = tuple(2 * size for size in point)
            runs[larger] = run_model(self.subject, larger, run.results)
        trace = runs_as_trace(Region.up_to(self.names, 2 * max(point, default=1)), runs)
        for found in (trace.outputs, trace.results, trace.flattens, trace.spills):
            found[:] = [item for item in found if point in item.region]  # type: ignore[misc]
        return trace
