"""Deciding some sizes where there is no proof for all: by tracing, or else by real runs."""

import itertools
import math
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection, Mapping
from functools import partial

from sizesolver.engine.frontend import run_model
from sizesolver.engine.validation import Validator
from sizesolver.errors import UndecidedError
from sizesolver.frontends.python.draws import TRIALS
from sizesolver.frontends.python.real_run import RealRun
from sizesolver.frontends.python.subject import Subject
from sizesolver.frontends.python.tracer import Tracer
from sizesolver.ir import reshapes
from sizesolver.ir.context import NeedsLimit, OverBudget
from sizesolver.ir.records import Cut, Flatten, Reshape, Result, Site, Trace
from sizesolver.sets.line import Line
from sizesolver.sets.pattern import TooIntricate
from sizesolver.sets.region import Point, Region
from sizesolver.solver.smt import Unproved
from sizesolver.solver.solver import Solver

_FEW_PASSES = 8


class SizeBySize(ABC):
    """A growing region of decided sizes. Only the `limited` names are bounded in it."""

    def __init__(self, subject: Subject, limited: Collection[str] = ()) -> None:
        self.subject, self.limited = subject, frozenset(limited or subject.names)
        self.decided = Region(subject.names, [])
        self.working = self.decided  # those at which the model runs
        self.setback: BaseException | None = None  # why the latest box was given up
        self.is_sweeping = False  # in the latest box, each pass decided several sizes

    def missing(self, box: Mapping[str, Line]) -> Region:
        lines = {name: box[name] for name in self.limited}
        return Region.box(self.subject.names, lines) - self.decided

    @abstractmethod
    def decide(self, box: Mapping[str, Line], deadline: float) -> bool:
        """Add all of `box`, or else none of it and return False."""

    @abstractmethod
    def trace(self) -> Trace:
        """Of the sizes decided so far."""


class ByTracing(SizeBySize):
    """Raises Untraceable where only real runs can decide."""

    def __init__(self, tracer: Tracer, limited: Collection[str] = ()) -> None:
        super().__init__(tracer.subject, limited)
        self.tracer, self._solver = tracer, Solver()
        self._trace = Trace(self.decided, Solver())
        self._confirmed: set[tuple[Site, type]] = set()

    def decide(self, box: Mapping[str, Line], deadline: float) -> bool:
        everything = frozenset(self.subject.names)
        while region := self.missing(box):
            try:
                self._add(region, deadline)
            except (NeedsLimit, OverBudget, TooIntricate, UndecidedError, Unproved) as setback:
                self.setback, self._solver = setback, Solver()  # its lemmas may be unproved
                is_spent = isinstance(setback, OverBudget | UndecidedError)
                if is_spent or time.monotonic() > deadline or self.limited == everything:
                    return False
                wanted = setback.names if isinstance(setback, NeedsLimit) else everything
                self.limited |= wanted - self.limited or everything
        return True

    def _add(self, region: Region, deadline: float) -> None:
        self.tracer.unlimited = unlimited = frozenset(region.names) - self.limited
        solver = self._solver if unlimited else Solver()  # the boxes share most of their lemmas
        solver.deadline = deadline if unlimited else math.inf
        trace = self.tracer.trace(region, limited=True, deadline=deadline, solver=solver)
        if unlimited:
            solver.prove()
        doubts = trace.doubts.items()
        trace.doubts = {site: d for site, d in doubts if (site, d[0]) not in self._confirmed}
        Validator(self.subject, trace).confirm_doubts()
        self._confirmed.update((site, kind) for site, (kind, _) in doubts)
        trace.doubts, trace.assumptions, solver.deadline = {}, {}, math.inf
        for place, output in enumerate(trace.outputs):
            if output.region.related:  # pinning may since have settled its relations
                trace.outputs[place] = output._replace(region=solver.resolve(output.region))
        sizes = math.prod(region.axis(name).count() for name in self.limited)
        self.is_sweeping = len(trace.tensors) <= min(_FEW_PASSES, sizes / 2)
        self._trace.extend(trace)
        self.decided, self.working = self._trace.domain, self.working | trace.runs

    def trace(self) -> Trace:
        copy = Trace(self.decided, Solver())
        copy.extend(self._trace)
        return copy


class ByRunning(SizeBySize):
    """Runs the real model at each size, and writes down what it did as a trace."""

    def __init__(self, subject: Subject, watch: Collection[str]) -> None:
        super().__init__(subject)
        self.watch = watch
        self._runs: dict[Point, RealRun] = {}
        self._seconds: dict[Point, float] = {}  # for each, with all sets of draws

    def decide(self, box: Mapping[str, Line], deadline: float) -> bool:
        region, runs = self.missing(box), {}
        is_alone = all(line.count() == 1 for line in box.values())
        run_at = partial(run_model, deadline=deadline, every_draw=True, hurried=is_alone)
        if not is_alone and time.monotonic() + self._least_seconds(region) > deadline:
            return False
        for point in (p for _, lines in region.boxes() for p in itertools.product(*lines)):
            start = time.thread_time()
            run = run_at(self.subject, point, self.watch)
            self._seconds[point] = (time.thread_time() - start) * TRIALS / run.trials
            if run.skipped:
                words = f"no size could be decided: the first real run {run.skipped}"
                self.setback = UndecidedError(words)
                return False
            runs[point] = run
        self._runs |= runs
        self.decided |= region
        working = [Region.at(region.names, p) for p, run in runs.items() if run.site is None]
        self.working |= Region.union(region.names, working)
        return True

    def _least_seconds(self, region: Region) -> float:
        """At the pace of the quickest smaller size. A box that is cut short would be lost."""
        boxes = [lines for _, lines in region.boxes()]
        least = min((math.prod(line.ends[0] for line in box) for box in boxes), default=0)
        pace = min((s for p, s in self._seconds.items() if math.prod(p) <= least), default=0)
        return pace and pace * sum(math.prod(line.count() for line in box) for box in boxes)

    def trace(self) -> Trace:
        if all(run.error is not None for run in self._runs.values()):
            self._runs[max(self._runs)].refuse_wrong_call()
        return runs_as_trace(self.decided, self._runs)


def runs_as_trace(domain: Region, runs: dict[Point, RealRun]) -> Trace:
    trace = Trace(domain, Solver())
    feeding: dict[int, tuple[int, int | None]] = {}
    for point, run in runs.items():
        region = Region.at(domain.names, point)
        if run.site is None:
            trace.outputs.append(Result("", region, list(run.outputs), []))
        else:
            reason = str(run.error).partition("\n")[0].replace("{", "{{").replace("}", "}}")
            trace.cuts.append(Cut(False, reason, (), run.site, region))
        trace.results += [Result(m, region, list(shapes), []) for m, shapes in run.results.items()]
        trace.reshapes.append([Reshape(r.site, r.before, r.target, region) for r in run.reshapes])
        for position, made in enumerate(trace.reshapes[-1]):
            feeding[id(made)] = position, run.reshapes[position].features
    flattens: dict[Region, list[tuple[Flatten, int | None]]] = defaultdict(list)
    for reshape, fixed in reshapes.across_paths(trace.reshapes):
        site, dims, target, region = reshape
        position, features = feeding[id(reshape)]
        flatten, spill = reshapes.classify(dims, target, fixed, site, region, position)
        if flatten:
            trace.flattens.append(flatten)
            flattens[region].append((flatten, features))
        trace.spills += [spill] if spill else []
    for found in flattens.values():
        waiting: list[Flatten] = []
        for flatten, features in sorted(found, key=lambda pair: pair[0].position):
            waiting.append(flatten)
            if features is not None:
                reshapes.fed_to_head(waiting, features).head, waiting = flatten.site, []
    trace.sampled_draws = min((run.trials for run in runs.values() if run.drew), default=0)
    return trace
