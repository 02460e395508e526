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
    obstacle: str = "a real run and the trace disagree"  # why there is no trace

    @property
    def ok(self) -> bool:
        return self.failure is None

    @property
    def cut(self) -> Cut | None:
        return self.failure.cut if self.failure else None

    @property
    def steps(self) -> list[Step]:
        """Those that finished."""
        return self.trace.steps if self.trace else []

    @property
    def steps_begun(self) -> list[Step]:
        return [*self.steps, self.cut.step] if self.cut and self.cut.step else self.steps

    @property
    def outputs(self) -> list[Sizes]:
        if self.run is not None:
            return self.run.outputs
        finished = self.trace.outputs[:1] if self.trace else []
        return [self.sizes(dims) for output in finished for dims in output.shapes]

    @property
    def involved(self) -> list[str]:
        """The names that the failure is known to depend on."""
        found = getattr(self.cut and self.cut.condition, "names", ())
        return [name for name in self.call.names if name in found]

    def number(self, value: Any) -> Any:
        return evaluate(value, dict(zip(self.call.names, self.point, strict=True)))

    def sizes(self, dims: Dims) -> Sizes:
        return tuple(map(self.number, dims))

    def confirmed(self, *, always: bool = False) -> Attempt:
        """After a real run, if the call is to be verified."""
        if (always or self.call.verify) and self.run is None:
            self.ask_torch()
        return self

    def ask_torch(self) -> str | None:
        """Let torch decide; or say why it cannot."""
        run = self.call.engine.run(self.point, self.trace)
        if not run.skipped:
            self._take(run)
        return run.skipped

    def _take(self, run: RealRun) -> None:
        self.run, expected = run, self.failure
        if run.site is None:
            if expected and expected.cut and (expected.spilled or not expected.cut.certain):
                return
            if expected or not self.trace:
                self.trace, self.failure = None, self._real_spill(run)
            return
        kind = "" if self.call.subject.is_onnx else f"{type(run.error).__name__}: "
        message = abridged(f"{kind}{run.error}".removesuffix(": "))
        if expected and not expected.spilled and not run.sees_inside:
            # It fuses and reorders nodes, so it may well stop at another.
            if expected.cut and not expected.cut.certain and expected.site != run.site:
                self._look_further(run.site)
            return
        if expected is None or expected.spilled or expected.site.module != run.site.module:
            self.trace, self.failure = None, Failure(run.site, message)
        elif expected.site.op in ("raise", "") or expected.site.op != run.site.op:
            # Python code raised: it has its own words, and only a real run puts numbers in them.
            self.failure = expected._replace(site=run.site, message=message)

    def _look_further(self, site: Site) -> None:
        """Past what onnxruntime need not enforce, if that leads to the node that it has named."""
        trace = self.call.engine.trace_at(self.point, hopeful=True)
        if isinstance(trace, Trace) and trace.cuts and trace.cuts[0].site == site:
            self.trace, self.failure = trace, _traced_failure(self, trace)

    def _real_spill(self, run: RealRun) -> Failure | None:
        call, point = self.call, self.point
        if {sizes[:1] for sizes in run.outputs if sizes} <= {call.specs_at(point)[0].dims[:1]}:
            return None
        selection = Selection(call.engine.as_trace(point, run), call.subject.specs[0], Question())
        return selection.spill_site and Failure(selection.spill_site, "", spilled=True)


def attempt_at(call: NamedCall, point: Point | None = None) -> Attempt:
    """Asks torch only where it must."""
    attempt = Attempt(call, call.point if point is None else point)
    if isinstance(trace := _trace(call, attempt.point), Obstacle):
        attempt.obstacle = trace.words
    elif trace.outputs or trace.cuts:
        attempt.trace, attempt.failure = trace, _traced_failure(attempt, trace)
    in_doubt = attempt.trace is None or attempt.trace.doubts or attempt.trace.assumptions
    if in_doubt and (skipped := attempt.ask_torch()):
        raise UndecidedError(f"only a real run can tell, and that {skipped}")
    if attempt.run is None and call.rests_on_values:
        attempt.ask_torch()
    return attempt


def _trace(call: NamedCall, point: Point) -> Trace | Obstacle:
    if not call.names:
        return Obstacle("the inputs have no size to vary")
    trace = call.engine.trace_at(point)
    # The sizes after a stand-in are plain numbers, which hide a spilled batch.
    return Obstacle(trace.stand_in) if isinstance(trace, Trace) and trace.stand_in else trace


def _traced_failure(attempt: Attempt, trace: Trace) -> Failure | None:
    if trace.cuts:
        cut = trace.cuts[0]
        return Failure(cut.site, abridged(cut.reason.format(*attempt.sizes(cut.values))), cut)
    selection = Selection(trace, attempt.call.subject.specs[0], Question())
    if not selection.spilled:
        return None
    cut = selection.cuts[-1]
    step = next((step for step in reversed(trace.steps) if step.site == cut.site), None)
    return Failure(cut.site, "", replace(cut, step=step), spilled=True)


def abridged(message: str) -> str:
    """A long message starts with what was being done, and ends with what went wrong."""
    lines = [line.strip() for line in message.splitlines() if line.strip()]
    text = printable(" ".join(lines[:1] + lines[1:][-1:]))
    return text if len(text) <= _LONGEST_MESSAGE else text[: _LONGEST_MESSAGE - 3] + "..."
