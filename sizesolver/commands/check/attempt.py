"""The verdict on one size: from a trace of its one path, and from torch where that is in doubt."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from sizesolver.algebra.evaluate import evaluate
from sizesolver.commands.check.named_call import NamedCall
from sizesolver.engine.engine import Obstacle
from sizesolver.engine.question import Question
from sizesolver.engine.selection import Selection
from sizesolver.errors import UndecidedError
from sizesolver.frontends.python.real_run import RealRun, Sizes
from sizesolver.ir.records import Cut, Dims, Site, Step, Trace
from sizesolver.sets.region import Point
from sizesolver.spelling import printable

_LONGEST_MESSAGE = 220


class Failure(NamedTuple):
    site: Site
    message: str
    cut: Cut | None = None  # None where only a real run saw it
    spilled: bool = False


@dataclass
class Attempt:
    """`trace` is None if there is none to trust, and `run` if torch was not asked."""

    call: NamedCall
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
        return [name for name in self.call.names if name in found]

    def number(self, value: Any) -> Any:
        return evaluate(value, dict(zip(self.call.names, self.point, strict=True)))

    def sizes(self, dims: Dims) -> Sizes:
        return tuple(map(self.number, dims))

    def words_of(self, cut: Cut) -> str:
        return one_line(cut.reason.format(*map(self.number, cut.values)))


@dataclass(frozen=True)
class Checker:
    """Gives the verdict on single sizes."""

    verify: bool

    @property
    def quick(self) -> Checker:
        """One that asks torch only where it must."""
        return replace(self, verify=False)

    def attempt(self, call: NamedCall, point: Point | None = None) -> Attempt:
        attempt = Attempt(call, call.point if point is None else point)
        attempt.trace = trace = self._trace(attempt)
        if trace is not None:
            attempt.failure = _traced_failure(attempt, trace)
        in_doubt = trace is None or trace.doubts or trace.assumptions
        if in_doubt and (skipped := self._run(attempt)):
            raise UndecidedError(f"only a real run can tell, and that {skipped}")
        if attempt.run is None and attempt.call.rests_on_values:
            self._run(attempt)
        return self.confirm(attempt)

    def confirm(self, attempt: Attempt) -> Attempt:
        if self.verify and attempt.run is None:
            self._run(attempt)
        return attempt

    def _trace(self, attempt: Attempt) -> Trace | None:
        call = attempt.call
        if not call.names:
            attempt.obstacle = "the inputs have no size to vary"
            return None
        trace = call.engine.trace_at(attempt.point)
        if isinstance(trace, Obstacle):
            attempt.obstacle = trace.words
            return None
        if trace.stand_in:  # the sizes after it are plain numbers, which hide a spilled batch
            attempt.obstacle = trace.stand_in
            return None
        return trace if trace.outputs or trace.cuts else None

    def _run(self, attempt: Attempt) -> str | None:
        """Let torch decide; or say why it cannot."""
        run = attempt.call.engine.run(attempt.point, attempt.trace)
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
        message = one_line(f"{type(run.error).__name__}: {run.error}".removesuffix(": "))
        if expected is None or expected.spilled or expected.site.module != run.site.module:
            attempt.trace, attempt.failure = None, Failure(run.site, message)
        elif expected.site.op in ("raise", "") or expected.site.op != run.site.op:
            # Python code raised: it has its own words, and only a real run puts numbers in them.
            attempt.failure = expected._replace(site=run.site, message=message)

    def _real_spill(self, attempt: Attempt, run: RealRun) -> Failure | None:
        call, point = attempt.call, attempt.point
        if {sizes[:1] for sizes in run.outputs if sizes} <= {call.specs_at(point)[0].dims[:1]}:
            return None
        selection = Selection(call.engine.as_trace(point, run), call.subject.specs[0], Question())
        return selection.spill_site and Failure(selection.spill_site, "", spilled=True)


def _traced_failure(attempt: Attempt, trace: Trace) -> Failure | None:
    if trace.cuts:
        cut = trace.cuts[0]
        return Failure(cut.site, attempt.words_of(cut), cut)
    selection = Selection(trace, attempt.call.subject.specs[0], Question())
    if not selection.spilled:
        return None
    cut = selection.cuts[-1]
    step = next((step for step in reversed(trace.steps) if step.site == cut.site), None)
    return Failure(cut.site, "", replace(cut, step=step), spilled=True)


def one_line(message: str) -> str:
    """A long message starts with what was being done, and ends with what went wrong."""
    lines = [line.strip() for line in message.splitlines() if line.strip()]
    text = printable(" ".join(lines[:1] + lines[1:][-1:]))
    return text if len(text) <= _LONGEST_MESSAGE else text[: _LONGEST_MESSAGE - 3] + "..."
