"""The verdict on one size: from a trace of its one path, and from torch where that is in doubt."""

from __future__ import annotations

import time
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from sizesolver.algebra.evaluate import evaluate
from sizesolver.checking.reading import Reading
from sizesolver.errors import InputError, UndecidedError
from sizesolver.sets.pattern import TooIntricate
from sizesolver.sets.region import Point, Region
from sizesolver.solver.smt import Unproved
from sizesolver.solving.budget import Budget
from sizesolver.solving.fallbacks import runs_as_trace
from sizesolver.solving.question import Narrowing, Question
from sizesolver.solving.validation import Validator
from sizesolver.spelling import printable
from sizesolver.trace.context import Signal
from sizesolver.trace.real_run import OVER_MEMORY, RealRun, Sizes, run_model
from sizesolver.trace.records import Cut, Dims, Site, Step, Trace
from sizesolver.trace.tracer import Tracer

OBSTACLES = (Signal, TooIntricate, Unproved)
_LONGEST_MESSAGE = 220


class Failure(NamedTuple):
    site: Site
    message: str
    cut: Cut | None = None  # None where only a real run saw it
    spilled: bool = False


@dataclass
class Attempt:
    """`trace` is None if there is none to trust, and `run` if torch was not asked."""

    reading: Reading
    point: Point
    trace: Trace | None = None
    run: RealRun | None = None
    failure: Failure | None = None
    obstacle: str = "torch and the trace disagree"  # why there is no trace

    @property
    def ok(self) -> bool:
        return self.failure is None

    @property
    def steps(self) -> list[Step]:
        """Those that finished."""
        return self.trace.steps if self.trace else []

    @property
    def steps_begun(self) -> list[Step]:
        cut = self.failure and self.failure.cut
        return [*self.steps, cut.step] if cut and cut.step else self.steps

    @property
    def outputs(self) -> list[Sizes]:
        if self.run is not None:
            return self.run.outputs
        finished = self.trace.outputs[:1] if self.trace else []
        return [self.sizes(dims) for output in finished for dims in output.shapes]

    @property
    def involved(self) -> list[str]:
        """The names that the failure is known to depend on."""
        cut = self.failure and self.failure.cut
        found: frozenset[str] = getattr(cut and cut.condition, "names", frozenset())
        return [name for name in self.reading.names if name in found]

    def number(self, value: Any) -> Any:
        return evaluate(value, dict(zip(self.reading.names, self.point, strict=True)))

    def sizes(self, dims: Dims) -> Sizes:
        return tuple(map(self.number, dims))

    def words_of(self, cut: Cut) -> str:
        return one_line(cut.reason.format(*map(self.number, cut.values)))


@dataclass(frozen=True)
class Judge:
    verify: bool
    budget: Budget

    @property
    def quick(self) -> Judge:
        """One that asks torch only where it must."""
        return replace(self, verify=False)

    def attempt(self, reading: Reading, point: Point | None = None) -> Attempt:
        attempt = Attempt(reading, reading.point if point is None else point)
        attempt.trace = trace = self._trace(attempt)
        if trace is not None:
            attempt.failure = _traced_failure(attempt, trace)
        in_doubt = trace is None or trace.doubts or trace.assumptions
        if in_doubt and (skipped := self._run(attempt)):
            raise UndecidedError(f"only a real run can tell, and that {skipped}")
        return self.confirm(attempt)

    def confirm(self, attempt: Attempt) -> Attempt:
        if self.verify and attempt.run is None:
            self._run(attempt)
        return attempt

    def _trace(self, attempt: Attempt) -> Trace | None:
        reading = attempt.reading
        if not reading.names:
            attempt.obstacle = "the inputs have no size to vary"
            return None
        tracer = Tracer(reading.subject, record=True, keep_formulas=True)
        deadline = time.monotonic() + self.budget.seconds
        try:
            region = Region.at(reading.names, attempt.point)
            trace = tracer.trace(region, limited=True, deadline=deadline)
        except OBSTACLES as obstacle:
            attempt.obstacle = obstacle_words(obstacle)
            return None
        if trace.stand_in:  # the sizes after it are plain numbers, which hide a spilled batch
            attempt.obstacle = trace.stand_in
            return None
        return trace if trace.outputs or trace.cuts else None

    def _run(self, attempt: Attempt) -> str | None:
        """Let torch decide; or say why it cannot."""
        run = self._real_run(attempt.reading, attempt.point, attempt.trace)
        if not run.skipped:
            self._take(attempt, run)
        return run.skipped

    def _take(self, attempt: Attempt, run: RealRun) -> None:
        attempt.run, expected = run, attempt.failure
        if run.site is None:
            if expected and expected.cut and (expected.spilled or not expected.cut.certain):
                return
            if expected or not attempt.trace:
                attempt.trace, attempt.failure = None, self._real_spill(attempt, run)
            return
        if isinstance(run.error, TypeError) and not run.site.source and not run.site.op:
            raise InputError(f"the inputs do not suit the model: {run.error}")
        message = one_line(f"{type(run.error).__name__}: {run.error}".removesuffix(": "))
        if expected is None or expected.spilled or expected.site.module != run.site.module:
            attempt.trace, attempt.failure = None, Failure(run.site, message)
        elif expected.site.op in ("raise", "") or expected.site.op != run.site.op:
            # Python code raised: it has its own words, and only a real run puts numbers in them.
            attempt.failure = expected._replace(site=run.site, message=message)

    def _real_run(self, reading: Reading, point: Point, trace: Trace | None) -> RealRun:
        if trace and not Validator(reading.subject, trace, self.budget).affords(point):
            return RealRun(OVER_MEMORY)
        return run_model(reading.subject, point, every_draw=trace is None)

    def _real_spill(self, attempt: Attempt, run: RealRun) -> Failure | None:
        """A second run, at another size, shows which numbers in a reshape are fixed."""
        reading, point = attempt.reading, attempt.point
        kept = {sizes[:1] for sizes in run.outputs if sizes} <= {
            reading.specs_at(point)[0].dims[:1]
        }
        if kept or not point or all(reshape.target[:1] != (-1,) for reshape in run.reshapes):
            return None
        larger = tuple(2 * size for size in point)
        other = self._real_run(reading, larger, None)
        if not other.reshapes:
            return None
        trace = runs_as_trace(reading.names, {point: run, larger: other}, max(larger))
        narrowing = Narrowing(trace, reading.subject.specs[0], Question())
        spills = (cut for cut in narrowing.cuts[narrowing.model_cuts :] if point in cut.lost)
        return next((Failure(cut.site, "", spilled=True) for cut in spills), None)


def _traced_failure(attempt: Attempt, trace: Trace) -> Failure | None:
    if trace.cuts:
        cut = trace.cuts[0]
        return Failure(cut.site, attempt.words_of(cut), cut)
    narrowing = Narrowing(trace, attempt.reading.subject.specs[0], Question())
    if not narrowing.spilled:
        return None
    cut = narrowing.cuts[-1]
    step = next((step for step in reversed(trace.steps) if step.site == cut.site), None)
    return Failure(cut.site, "", replace(cut, step=step), spilled=True)


def obstacle_words(obstacle: BaseException) -> str:
    return str(obstacle) or "the model has too many paths to follow in time"


def one_line(message: str) -> str:
    """A long message starts with what was being done, and ends with what went wrong."""
    lines = [line.strip() for line in message.splitlines() if line.strip()]
    text = printable(" ".join(lines[:1] + lines[1:][-1:]))
    return text if len(text) <= _LONGEST_MESSAGE else text[: _LONGEST_MESSAGE - 3] + "..."
