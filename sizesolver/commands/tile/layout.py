"""Where the tiles lie along one axis, and which part of each one's output is kept."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from itertools import takewhile
from typing import NamedTuple

from sizesolver.geometry.tiling.shifts import Shifts, Stretch

_MORE_TILES = Fraction(9, 8)  # than the largest size gives; past that, calls cost what is saved


class Piece(NamedTuple):
    """A part of a tile that is one run of the input: all of it, unless the model wraps around."""

    shift: int  # position i of the tile is position `shift + i` of the input
    start: int  # within the tile
    stop: int | None  # None at the tile's end
    kept: tuple[int | None, int | None]  # from and to where a tile at these shifts is last right


@dataclass(frozen=True)
class AxisLayout:
    """Tiles of `size` along a name that is `length` in the whole input, once that is padded."""

    name: str
    length: int
    size: int
    shifts: Shifts

    @cached_property
    def _margins(self) -> tuple[Fraction, Fraction]:
        """The input before and after the part that every output has right."""
        fineness = next(filter(None, self.shifts.inputs)).scale

        def margin(out: Stretch, wrong: int) -> Fraction:
            """In whole positions of the input, where each of them has its own outputs."""
            exact = (wrong - out.extra / 2) / out.scale
            return exact if out.extra else math.ceil(exact * fineness) / fineness

        found = [(margin(o, o.lead), margin(o, o.trail)) for o in self.shifts.outputs if o]
        before, after = (max([Fraction(0), *(pair[side] for pair in found)]) for side in range(2))
        return before, after

    @property
    def overlap(self) -> int:
        """A tile has to be longer than this."""
        return math.floor(sum(self._margins))

    @cached_property
    def step(self) -> int:
        return self._aligned(self.size - sum(self._margins))

    def _aligned(self, count: int | Fraction) -> int:
        return count // self.shifts.period * self.shifts.period

    def halo(self, along: Stretch) -> tuple[int, int]:
        """The margins on an input's axis, widened so that they and the step make up a tile."""
        before, after = (margin * along.scale for margin in self._margins)
        overlap = along.at(self.size) - int(self.step * along.scale)
        scales = [out.scale / along.scale for out in self.shifts.outputs if out]
        unit = math.lcm(*(scale.denominator for scale in scales))
        share = overlap * before / (before + after) if before else 0
        first = max(math.ceil(before), min(share // unit * unit, math.floor(overlap - after)))
        return first, overlap - first

    @cached_property
    def _ends(self) -> tuple[int, int]:
        """What the first and the last piece lack of a tile. Wrapping ends share one tile."""
        if not self.shifts.wraps:
            return 0, 0
        half = self._aligned(self.size // 2)
        return -self._aligned(half - self.size), half

    @property
    def is_feasible(self) -> bool:
        lacking = max(self._ends)
        return self.step >= max(lacking, 1) and self.size - lacking >= self.shifts.least

    @property
    def count(self) -> int:
        steps = -(-(self.length - self.size + sum(self._ends)) // self.step)
        return steps + (not self.shifts.wraps)

    def tile(self, index: int) -> list[Piece]:
        last_shift, (lacking, half) = self.length - self.size, self._ends
        wraps = self.shifts.wraps
        if wraps and not index:
            before_last = min((self.count - 1) * self.step - lacking, last_shift)
            return [
                Piece(0, 0, half, (None, -lacking)),
                Piece(last_shift, half, None, (before_last, None)),
            ]
        shift = min(index * self.step - lacking, last_shift)
        earlier = index * self.step - lacking - self.step if index else None
        is_last = index == self.count - 1 and not wraps
        return [Piece(shift, 0, None, (earlier, None if is_last else shift))]

    def read(self, piece: Piece, stretch: Stretch) -> range:
        """The positions of a padded input that a piece holds."""
        start = int((piece.shift + piece.start) * stretch.scale)
        if piece.stop is None:
            return range(start, stretch.at(piece.shift + self.size))
        return range(start, int((piece.shift + piece.stop) * stretch.scale))

    def kept(self, piece: Piece, stretch: Stretch) -> range:
        """The positions of the whole output that come from a piece."""
        start, stop = (
            None if shift is None else self._right_until(shift, stretch) for shift in piece.kept
        )
        return range(start or 0, stretch.at(self.length) if stop is None else stop)

    def _right_until(self, shift: int, stretch: Stretch) -> int:
        return stretch.at(shift + self.size) - stretch.trail

    def near(self, index: int) -> Iterator[Piece]:
        """Of the tiles that may overlap this one."""
        reach = self.size // self.step + 1
        for other in range(max(index - reach, 0), min(index + reach + 1, self.count)):
            yield from self.tile(other)


def least_work(largest_first: Iterable[AxisLayout]) -> AxisLayout | None:
    layouts = takewhile(lambda layout: layout.is_feasible, largest_first)
    if (best := next(layouts, None)) is None:
        return None
    most = best.count * _MORE_TILES
    others = takewhile(lambda layout: layout.count <= most, layouts)
    return min([best, *others], key=lambda layout: layout.count * layout.size)


class Batching(NamedTuple):
    """How many tiles go into one call, and along which axis of each input and output."""

    tiles: int = 1
    inputs: tuple[Stretch | None, ...] = ()
    outputs: tuple[Stretch | None, ...] = ()


@dataclass(frozen=True)
class Tiling:
    """All that is needed to run. Shapes are by input or by output tensor."""

    axes: tuple[AxisLayout, ...]  # those that are cut
    padded: tuple[tuple[int, ...], ...]
    outputs: tuple[tuple[int, ...], ...]  # as they are returned
    tile_outputs: tuple[tuple[int, ...], ...]
    blends: bool = False
    batching: Batching = Batching()  # noqa: RUF009 - it is a tuple

    @property
    def count(self) -> int:
        return math.prod(axis.count for axis in self.axes)
