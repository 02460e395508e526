"""Tiles that are proved to give what the whole input gives."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice, takewhile, zip_longest

from sizesolver.algebra.evaluate import evaluate
from sizesolver.commands.fit.axes import with_any_batch
from sizesolver.commands.tile.layout import AxisLayout, Batching, least_work
from sizesolver.commands.tile.sizes import ByName, Candidates, TooSmall, input_stretches
from sizesolver.engine.engine import Engine, Obstacle, Path
from sizesolver.errors import UndecidedError
from sizesolver.geometry.tiling.lanes import Misaligned
from sizesolver.geometry.tiling.shifts import Shifts, period_of, shifts_of
from sizesolver.geometry.tiling.states import Blocked
from sizesolver.ir.call import batch_name, size_names
from sizesolver.sets.region import Region

_MOST_TO_CONFIRM = 8
_SMALL = 16


class NoExactTiles(Exception):
    """With the reason."""


class Proof:
    """The path that the whole input takes, and the tiles that take it too."""

    def __init__(self, engine: Engine, whole: ByName) -> None:
        self.engine, self.whole, self.specs = engine, whole, engine.subject.specs
        path = engine.follow(self._point(whole))
        if isinstance(path, Obstacle):
            raise NoExactTiles(f"positions cannot be followed, since {path.words}")
        if path.trace.stand_in or not path.trace.outputs:
            raise NoExactTiles(path.trace.stand_in or "the trace does not reach the output")
        self.path: Path = path
        try:
            path.trace.solver.prove()
        except UndecidedError as error:
            raise NoExactTiles(str(error)) from None
        self._confirm_one_way(whole)

    def _point(self, sizes: ByName) -> tuple[int, ...]:
        return tuple(sizes[name] for name in self.engine.names)

    def _confirm_one_way(self, sizes: ByName) -> None:
        """A check on the data is no choice: its other side raises."""
        if (site := self.path.trace.chance) is not None:
            at = Region.at(self.engine.names, self._point(sizes))
            every = self.engine.trace(at, merge=False)
            if isinstance(every, Obstacle) or len(every.outputs) != 1:
                raise NoExactTiles(f"values or random draws decide what runs, at {site}")

    def shapes_at(self, sizes: ByName) -> list[tuple[int, ...]]:
        shapes = self.path.trace.outputs[0].shapes
        return [tuple(evaluate(dim, sizes) for dim in dims) for dims in shapes]

    def layouts(self, limits: ByName) -> list[AxisLayout]:
        """For the names whose limit is below the whole's size, one after the other."""
        sizes, layouts, is_too_small = dict(self.whole), [], False
        for name, limit in limits.items():
            if limit < sizes[name]:
                layout = self._layout(name, sizes, limit)
                sizes[name] = layout.size if layout else sizes[name]
                layouts += [layout] if layout else []
                is_too_small |= sizes[name] > limit
        if is_too_small:
            raise TooSmall(sizes)
        self._confirm_one_way(sizes)
        return layouts

    def _layout(self, name: str, whole: ByName, limit: int) -> AxisLayout | None:
        """The best within `limit`; or else the least, if any tile is smaller than the whole."""
        period = period_of(self.path.trace, name)
        while True:
            try:
                return self._aligned_layout(name, whole, limit, period)
            except Misaligned as wanted:
                period = math.lcm(period, wanted.period)

    def _aligned_layout(
        self, name: str, whole: ByName, limit: int, period: int
    ) -> AxisLayout | None:
        length, candidates = whole[name], Candidates(self.path.region, name, whole, period)
        # The margins are the same at every size, and a large one is sure to have room for them.
        probe = next(candidates.down_from(length - 1), None)
        if probe is None:
            self._explain_lone_size(name, whole, period)
            return None
        shifts = self._shifts(name, whole, probe)
        layout = AxisLayout(name, length, probe, shifts)
        best = least_work(replace(layout, size=size) for size in candidates.down_from(limit))
        sizes = takewhile(length.__gt__, candidates.up_from(best.size if best else layout.overlap))
        feasible = (size for size in sizes if replace(layout, size=size).is_feasible)
        for size in islice(feasible, _MOST_TO_CONFIRM):
            if (
                found := AxisLayout(name, length, size, self._shifts(name, whole, size))
            ).is_feasible:
                return found
        return None

    def _shifts(self, name: str, whole: ByName, size: int) -> Shifts:
        found = shifts_of(self.path.trace, name, {**whole, name: size}, whole)
        if isinstance(found, Blocked):
            raise NoExactTiles(str(found))
        return found._replace(inputs=input_stretches(self.specs, name, whole, found.period))

    def _explain_lone_size(self, name: str, whole: ByName, period: int) -> None:
        """Raise, unless the whole is simply the smallest size that the model takes."""
        if larger := next(
            Candidates(self.path.region, name, whole, period).up_from(whole[name] + 1), None
        ):
            self._shifts(name, {**whole, name: larger}, whole[name])
        half = {**whole, name: whole[name] - period * max(whole[name] // period // 2, 1)}
        other = self.engine.follow(self._point(half)) if half[name] > 0 else None
        if isinstance(other, Path) and other.trace.outputs:
            sites = [[step.site for step in path.trace.steps] for path in (self.path, other)]
            parting = next((a or b for a, b in zip_longest(*sites) if a != b), None)
            where = f", from {parting} on" if parting else ""
            raise NoExactTiles(self.path.obstacle or f"a smaller {name} takes another path{where}")
        if not larger:
            raise NoExactTiles(self.path.obstacle or f"the model takes no smaller {name} alone")

    def least(self, layout: AxisLayout, sizes: ByName) -> int:
        """The smallest tile that would do."""
        candidates = Candidates(self.path.region, layout.name, sizes, layout.shifts.period)
        tiles = (replace(layout, size=size) for size in candidates.up_from(layout.overlap))
        return next((each for each in tiles if each.is_feasible), layout).size

    def smallest(self, sizes: ByName, names: Sequence[str]) -> dict[str, int]:
        """`sizes`, with each of `names` small, yet not so small that a kernel is a special case."""
        found = dict(sizes)
        for name in names:
            candidates = Candidates(self.path.region, name, found)
            found[name] = next(candidates.up_from(min(_SMALL, found[name])), found[name])
        return found

    def batching(self, tile: ByName, tiles: int, count: int) -> Batching:
        """`tiles` to a call, of `count` in all, if samples are shown not to affect each other."""
        specs = with_any_batch(self.specs)
        if (name := batch_name(specs)) is None or tiles == 1:
            return Batching()
        cut = {each for each, size in tile.items() if size != self.whole[each]}
        held_names = [set(size_names([spec])) for spec in specs if not spec.is_number]
        if any(names & cut and name not in names for names in held_names):
            return Batching()  # such as one mask for all samples: each tile has its own part of it
        own = tile.get(name) or int(self.specs[0].dims[0])
        subject = self.engine.subject
        engine = Engine.of(subject.model, specs, budget=subject.budget)
        one = {**tile, name: own}
        try:
            proof = self if name in tile else Proof(engine, {**one, name: own * tiles})
            for held in {tiles, count % tiles} - {0, 1}:
                several = {**one, name: own * held}
                if not all(proof._point(sizes) in proof.path.region for sizes in (one, several)):
                    return Batching()
                shifts = proof._shifts(name, several, own)
                ends = [end for out in shifts.outputs if out for end in out[2:]]
                if any(ends) or shifts.wraps or own % shifts.period:
                    return Batching()
        except (NoExactTiles, Misaligned):
            return Batching()
        return Batching(tiles, shifts.inputs, shifts.outputs)
