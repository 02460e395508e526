"""Tiles whose overlaps are blended, laid out from the outputs' shapes alone."""

from __future__ import annotations

import math
from fractions import Fraction
from itertools import zip_longest

from sizesolver.algebra.evaluate import evaluate
from sizesolver.commands.tile.layout import AxisLayout
from sizesolver.commands.tile.sizes import ByName, Candidates, TooSmall, input_stretches, scaled_up
from sizesolver.engine.engine import Engine, Obstacle
from sizesolver.errors import InputError
from sizesolver.geometry.tiling.shifts import Shifts, Stretch, period_of
from sizesolver.ir.records import Trace
from sizesolver.sets.line import Line
from sizesolver.sets.region import Region
from sizesolver.solver import search

HALO_SHARE = 8  # of a tile, on each side
_USUAL_PERIOD = 32  # of a model that cannot be traced


def largest_tile(valid: Region, whole: ByName, limits: ByName) -> dict[str, int]:
    """The valid size that covers the whole where that is within the limit, and else fills it."""
    held = {name: Line.only(size) for name, size in whole.items() if name not in limits}
    allowed = valid.within(held)
    wanted = tuple(limits.get(name, whole[name]) for name in valid.names)
    point = search.nearest(allowed, wanted, upward=False)
    if point is None:
        least = search.nearest(allowed, (1,) * len(wanted), upward=True)
        if least is None:
            raise InputError("the model takes no tile of this input, whatever its size")
        raise TooSmall(dict(zip(valid.names, least, strict=True)))
    return dict(zip(valid.names, point, strict=True))


def measured(engine: Engine, sizes: ByName) -> tuple[Trace | None, list[tuple[int, ...]]]:
    """The trace of one size, if there is one, and the outputs' shapes."""
    point = tuple(sizes[name] for name in engine.names)
    trace = engine.trace_at(point, merge=False)
    if not isinstance(trace, Obstacle) and trace.outputs:
        shapes = trace.outputs[0].shapes
        return trace, [tuple(evaluate(dim, sizes) for dim in dims) for dims in shapes]
    run = engine.run(point)
    if run.skipped or run.error:
        raise InputError(f"a real run of one tile {run.skipped or f'raises {run.error}'}")
    return None, run.outputs


class Blender:
    def __init__(self, engine: Engine, valid: Region, tile: ByName) -> None:
        self.engine, self.valid, self.tile = engine, valid, tile
        self.trace, self.shapes = measured(engine, tile)

    def layout(self, name: str, length: int, halo: int | None) -> AxisLayout:
        size = self.tile[name]
        period = period_of(self.trace, name) if self.trace else min(_USUAL_PERIOD, size)
        stretches = self._stretches(name, Candidates(self.valid, name, self.tile, period))
        period = math.lcm(*(stretch.scale.denominator for stretch in stretches))
        if self.trace and (aligned := math.lcm(period, period_of(self.trace, name))) <= size // 2:
            period = aligned
        margin = size // HALO_SHARE if halo is None else halo
        outputs = tuple(
            each._replace(lead=(ends := scaled_up(margin, each.scale)), trail=ends)
            for each in stretches
        )
        inputs = input_stretches(self.engine.subject.specs, name, self.tile, period)
        shifts = Shifts(outputs, period, inputs=inputs)
        layout = AxisLayout(name, max(length + (size - length) % period, size), size, shifts)
        if not layout.is_feasible:
            raise InputError(f"a halo of {margin} leaves nothing of tiles of {size} along {name}")
        return layout

    def _stretches(self, name: str, candidates: Candidates) -> list[Stretch]:
        size, found = self.tile[name], []
        larger = next(candidates.up_from(size + 1), None)
        other = next(candidates.down_from(size - 1), larger)
        others = measured(self.engine, {**self.tile, name: other})[1] if other else []
        for shape, second in zip_longest(self.shapes, others[: len(self.shapes)]):
            stretch = second and other and Stretch.between(shape, second, size, other - size)
            if not (stretch := stretch or (not larger and self._by_place(name, shape))):
                raise InputError(f"no one axis of the output {list(shape)} follows {name}")
            found.append(stretch)
        return found

    def _by_place(self, name: str, shape: tuple[int, ...]) -> Stretch | None:
        """A model that takes one size can only be read by custom: its last axes stay last."""
        spec = self.engine.subject.specs[0]
        if name not in spec.dims or len(shape) != len(spec.dims):
            return None
        axis = spec.dims.index(name)
        return Stretch(axis, Fraction(shape[axis], self.tile[name]), Fraction(0))
