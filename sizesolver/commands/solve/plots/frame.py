"""Which part of a set of sizes a picture shows."""

import math
import time
from collections.abc import Mapping, Sequence
from itertools import islice

from sizesolver.algebra.expr import Symbol
from sizesolver.commands.solve.verdict import Verdict
from sizesolver.errors import InputError, UndecidedError
from sizesolver.ir.call import spatial_names
from sizesolver.sets.line import Line
from sizesolver.sets.region import Region
from sizesolver.solver import search
from sizesolver.solver.solver import Solver
from sizesolver.spelling import did_you_mean, quoted

MOST_SIZES = 10**9

_LEAST_REACH = 24
_PERIODS_SHOWN = 5


class TooDense(InputError):
    """A picture that reaches this far would hold too much."""


class Frame:
    """The names that vary in a picture, how far, and the sizes at which the others are held."""

    def __init__(self, answer: Verdict, up_to: int | None, at: Mapping[str, int] | None) -> None:
        self.answer, self.up_to = answer, up_to
        self.deadline = time.monotonic() + answer.sizes.seconds
        self.zoomed = False  # on the first few periods, where the whole is too dense
        if not isinstance(at, Mapping | None):
            raise InputError(f"at maps names to sizes, as in {{'N': 2}}, not {at!r}")
        self.held = dict(at or {})
        for name, size in [*self.held.items(), *[("up_to", up_to)] * (up_to is not None)]:
            if type(size) is not int or not 1 <= size <= MOST_SIZES:
                raise InputError(f"{name} must be a whole number in 1..{MOST_SIZES}, not {size!r}")
        for name in self.held.keys() - answer.names:
            hint = did_you_mean(str(name), answer.names)
            raise InputError(f"no axis is named {quoted(name)}{hint}")
        free = [name for name in answer.names if name not in self.held]
        if not free:
            raise InputError("at holds every name, which leaves nothing to plot")
        if not answer.runs.tried.within(_lines(self.held)):
            raise UndecidedError(f"cannot plot there: sizes were checked only {answer.checked}")
        self.names = [name for name in free if name in spatial_names(answer.inputs)] or free
        self.anchor = self._anchor()

    def _anchor(self) -> dict[str, int]:
        """A valid size for each name, to hold it at while others vary."""
        names, region = self.answer.names, self.answer.sizes.region.within(_lines(self.held))
        # The most even block, and past sizes of 1, which are often special.
        corners = [search.member(block) for block in islice(region.split(), 200)]
        larger = region.within(dict.fromkeys(self.names, Line.between(2)))
        corners = [search.member(block) for block in islice(larger.split(), 200)] or corners
        point = min(filter(None, corners), key=max, default=(1,) * len(names))
        return dict(zip(names, point, strict=True)) | self.held

    def check_time(self) -> None:
        if time.monotonic() > self.deadline:
            raise UndecidedError("the plot takes longer than the time budget; lower up_to")

    def others(self, varying: Sequence[str]) -> dict[str, int]:
        return {name: size for name, size in self.anchor.items() if name not in varying}

    def cut(self, region: Region, varying: Sequence[str]) -> Region:
        """The part of `region` in which the other names are at their anchors."""
        others = self.others(varying)
        numbers = {Symbol(name): size for name, size in others.items()}
        held = region.within(_lines(others))
        return Solver().rebuilt(held, numbers, region.names, region.names)

    def reach(self, name: str) -> int:
        """The largest size shown: enough for every irregular part, and a few periods."""
        if self.up_to is not None:
            return self.up_to
        answer, last = self.answer, self.last_decided(name)
        valid = self._telling_size(answer.sizes.region, name, last)
        spilled = min(
            self._telling_size(answer.spilled.region, name, last), 2 * valid or MOST_SIZES
        )
        reach = min(max(valid, spilled, _LEAST_REACH), last or MOST_SIZES)
        return min(reach + reach // 8 + 1, MOST_SIZES)

    def last_decided(self, name: str) -> int | None:
        """Where the sizes that are decided around the anchor end, if they do."""
        gap = self.cut(self.answer.sizes.undecided, [name]).axis(name).above(self.anchor[name])
        return gap and max(gap - 1, 1)

    def _telling_size(self, region: Region, name: str, limit: int | None) -> int:
        if not (line := region.axis(name) & Line.between(1, limit or math.inf)):
            return 0
        start, stop, pattern = list(line.pieces())[-1]
        first = pattern.above(start)
        periodic = max(first + _PERIODS_SHOWN * pattern.period, 2 * first)
        if stop == math.inf or self.zoomed:
            return periodic * (2 if region.related else 1)
        return int(line.ends[1]) if limit is None or stop <= limit else min(periodic, limit)


def _lines(sizes: Mapping[str, int]) -> dict[str, Line]:
    return {name: Line.only(size) for name, size in sizes.items()}
