"""`while` loops over a size, which are proved as the `for` loops that they amount to.

Such a loop goes on while a gap, as `n - at - 1` in `while at < n`, is not negative. If each turn
takes the same step off the gap, the number of turns is known.
"""

from collections.abc import Iterator
from types import FrameType

from sizesolver.algebra.expr import Dim
from sizesolver.algebra.logic import at_least, eq
from sizesolver.frontends.python import code_flow, frames, loops
from sizesolver.frontends.python.running import current


class WhileLoops:
    """Those in progress in one pass."""

    def __init__(self) -> None:
        self._loops: dict[tuple[FrameType, int], _Loop] = {}

    def test(self, gap: Dim) -> bool:
        """The outcome of a comparison, which is true where `gap` is not negative."""
        run, frame = current(), next(frames.foreign_frames(), None)
        repeats = frame and code_flow.outcome_that_repeats(frame.f_code, frame.f_lasti)
        if frame is None or repeats is None or not run.lessons.generalises:
            return run.branch(at_least(gap, 0))
        place = frame, frame.f_lasti
        loop = self._loops.setdefault(place, _Loop(frame))
        if loop.is_proved_to_go_on(gap if repeats else -gap - 1):
            return repeats
        outcome = run.branch(at_least(gap, 0))
        if outcome != repeats:
            del self._loops[place]
        return outcome


class _Loop:
    def __init__(self, frame: FrameType) -> None:
        self.frame = frame
        self.gap: Dim | None = None  # as the latest turn began
        self.step = 0
        self.gaps: Iterator[Dim] | None = None  # of the turns to come, in an induction
        self.outer_loops = len(current().open_loops)

    def is_proved_to_go_on(self, gap: Dim) -> bool:
        """False leaves it to the test itself."""
        run, earlier, self.gap = current(), self.gap, gap
        if earlier is None:
            return False
        if self.gaps is None:
            self.gaps = self._induction(gap, earlier - gap)
        elif not run.holds(eq(gap, earlier - self.step)):
            if len(run.open_loops) > self.outer_loops:
                raise run.lessons.unroll_further(run.open_loops[-1])
            self.gaps = iter(())
        if self.gaps is None or (assumed := next(self.gaps, None)) is None:
            return False
        self.gap = assumed
        return True

    def _induction(self, gap: Dim, step: Dim) -> Iterator[Dim] | None:
        if not isinstance(step, int) or step < 1 or frames.may_catch(self.frame.f_code):
            return None
        self.step, length = step, gap // step + 1
        if not loops.are_many(length) or not loops.shows_all_state(self.frame):
            return None
        return loops.by_induction(self.frame, length, lambda turn: gap - turn * step)
