"""Making a plan for each shape of input."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property, lru_cache
from typing import NamedTuple

import torch

from sizesolver.algebra.evaluate import evaluate
from sizesolver.commands.fit.axes import Shapes, read_sizes, shared_name
from sizesolver.commands.fit.cropping import Crop
from sizesolver.commands.fit.plans import MOST_PLANS, Plan, Planner
from sizesolver.commands.tile.blending import Blender, largest_tile, measured
from sizesolver.commands.tile.exact import NoExactTiles, Proof
from sizesolver.commands.tile.layout import AxisLayout, Batching, Tiling
from sizesolver.commands.tile.plan import Axis
from sizesolver.commands.tile.report import TilePlan
from sizesolver.commands.tile.sizes import (
    ByName,
    Candidates,
    TooSmall,
    axes_of,
    extent,
    read_size,
    within,
)
from sizesolver.commands.tile.trial import confirm_stateless, confirmed
from sizesolver.engine.cost import cost_of
from sizesolver.engine.engine import Engine
from sizesolver.engine.quantities import budget_for, bytes_text, read_bytes, usable
from sizesolver.engine.question import Question
from sizesolver.errors import InputError, SizeSolverError, whole_number
from sizesolver.geometry.tiling.shifts import period_of
from sizesolver.limits import MAX_INTEGER
from sizesolver.sets.region import Region

_WORTH_A_CALL = 512 * 512  # positions; smaller tiles are batched up to that
_MOST_BATCHED = 16


class Limits(NamedTuple):
    """What the user asks of the tiles."""

    size: tuple[int, ...] | None
    memory: int | None
    batch: int | None
    halo: int | None

    @staticmethod
    def read(size: object, memory: object, batch: object = None, halo: object = None) -> Limits:
        if size is None and memory is None:
            raise InputError("give the largest size of a tile, or the memory that one may take")
        return Limits(
            read_size(size),
            None if memory is None else read_bytes(memory),
            whole_number("batch", batch),
            0 if halo == 0 else whole_number("halo", halo),
        )


class _Input(NamedTuple):
    shapes: Shapes
    given: ByName
    whole: ByName  # as `Fit` would pad it
    obstacle: str | None = None  # why it would not


class Tiler:
    """Plans for one answer, which is one mode of the model."""

    def __init__(
        self, planner: Planner, limits: Limits, *, verify: bool, crops: bool = True
    ) -> None:
        self.planner, self.limits, self.verify, self.crops = planner, limits, verify, crops
        answer = planner.answer
        specs = answer.inputs if planner.formulas else planner.specs
        self.specs = tuple(replace(spec, labels=()) for spec in specs)
        self.engine = Engine.of(planner.model, self.specs, budget=answer.engine.budget)
        self.dtypes = list(map(self.engine.subject.dtype_of, self.specs))
        self.names = [name for name in self.engine.names if shared_name(name) in planner.growing]
        size = limits.size or (MAX_INTEGER,)
        if len(size) not in (1, len(self.names)):
            raise InputError(f"size has {len(size)} numbers, for {len(self.names)} axes")
        self._edges = dict(zip(self.names, size * len(self.names), strict=False))
        self._cost = cache(lambda point: cost_of(self.engine.subject, point))
        self.plan = lru_cache(maxsize=MOST_PLANS)(self._plan)

    @cached_property
    def _valid(self) -> Region:
        answer = self.planner.answer
        if answer.names == self.engine.names and not answer.question.words():
            return answer.sizes.region
        return self.engine.decide(Question()).selection.sizes

    def _plan(self, shapes: Shapes) -> TilePlan:
        task = self._padded(shapes)
        edge = self._largest_edge(task.whole)
        while True:
            try:
                plan, tile = self._planned(task, edge)
            except TooSmall as small:
                raise InputError(self._least_that_would_do(small.least, task.whole)) from None
            if self.limits.memory is None or plan.tiling is None:
                return plan
            plan.memory = self._memory(tile)
            if plan.memory <= usable(self.limits.memory):
                return plan
            edge = max(extent(self.specs, name, tile) for name in self.names) - 1

    def _padded(self, shapes: Shapes) -> _Input:
        answer, (given, _) = self.planner.answer, self.planner.given(shapes)
        fits = all(extent(self.specs, name, given) <= edge for name, edge in self._edges.items())
        fits &= self.limits.memory is None
        if not fits and answer.validation and answer.validation.every_size:
            return _Input(shapes, given, given, f"positions cannot be followed: {answer.obstacle}")
        try:
            return _Input(shapes, given, self.planner.plan(shapes).padded)
        except SizeSolverError as error:
            if fits or not answer.sizes.region:
                raise
            causes = "; ".join(f"{reason.site} needs {reason.text}" for reason in answer.reasons)
            refusal = f"the model does not take the whole input, as {causes}"
            return _Input(
                shapes,
                given,
                given,
                refusal if answer.exact and causes else answer.obstacle or str(error),
            )

    # The limits

    def _caps(self, whole: ByName, edge: int) -> dict[str, int]:
        """The largest value of each name at which no axis is longer than `edge` or its limit."""
        return {n: within(self.specs, n, whole, min(edge, own)) for n, own in self._edges.items()}

    def _memory(self, tile: ByName) -> int:
        cost = self._cost(tuple(tile[name] for name in self.engine.names))
        shared = cost.parts.get("weights", 0)
        return shared + (cost.memory - shared) * (self.limits.batch or 1)

    def _memory_within(self, whole: ByName, edge: int) -> int:
        caps = {name: min(cap, whole[name]) for name, cap in self._caps(whole, edge).items()}
        try:
            return self._memory(largest_tile(self._valid, whole, caps))
        except TooSmall:
            return 0

    def _largest_edge(self, whole: ByName) -> int:
        if self.limits.memory is None:
            return MAX_INTEGER
        room, longest = (
            usable(self.limits.memory),
            max(extent(self.specs, n, whole) for n in self.names),
        )
        edge = 64
        while edge < longest and self._memory_within(whole, edge) <= room:
            edge *= 2
        return bisect_right(range(1, edge + 1), room, key=lambda e: self._memory_within(whole, e))

    def _least_that_would_do(self, least: ByName, whole: ByName) -> str:
        edges = {name: extent(self.specs, name, least) for name in self.names}
        if any(edges[name] > own for name, own in self._edges.items()):
            assert self.limits.size is not None
            sizes = [max(edges[name], own) for name, own in self._edges.items()]
            asked, needed = self.limits.size, sizes if len(self.limits.size) > 1 else [max(sizes)]
            asked_text, needed_text = ("x".join(map(str, each)) for each in (asked, needed))
            return (
                f"tiles of {asked_text} are too small for this model; "
                f"the least size that would do is {needed_text}"
            )
        assert self.limits.memory is not None
        peak = max(self._memory(least), self._memory_within(whole, max(edges.values())))
        return (
            f"{bytes_text(self.limits.memory)} is too little for a tile of "
            f"{'x'.join(map(str, edges.values()))}; the least memory that would do is "
            f"{bytes_text(budget_for(peak), round_up=True)}"
        )

    # The tiles

    def _planned(self, task: _Input, edge: int) -> tuple[TilePlan, ByName]:
        """With the size of a tile."""
        plan, caps = TilePlan(self.planner.answer, task.shapes), self._caps(task.whole, edge)
        plan.obstacle = task.obstacle
        try:
            if plan.exact:
                return plan, self._cut_exactly(plan, task, caps)
        except NoExactTiles as error:
            plan.obstacle, plan.remedy = str(error), self._remedy(task.whole, caps)
        try:
            return plan, self._blend(plan, task, caps)
        except SizeSolverError as error:
            plan.unblendable = str(error)
        except TooSmall as small:
            plan.unblendable = self._least_that_would_do(small.least, task.whole)
        return plan, task.whole

    def _remedy(self, whole: ByName, caps: ByName) -> str | None:
        """A `where` under which there are exact tiles. Resizing to a skip's size needs one."""
        with suppress(NoExactTiles, TooSmall):
            trace = Proof(self.engine, whole).path.trace
            periods = {
                name: period_of(trace, name) for name in self.names if caps[name] < whole[name]
            }
            rounded = {name: whole[name] + -whole[name] % n for name, n in periods.items()}
            if rounded.items() - whole.items():
                Proof(self.engine, {**whole, **rounded}).layouts(caps)
                return " and ".join(
                    f"{shared_name(name)} % {n} == 0" for name, n in periods.items()
                )
        return None

    def _cut_exactly(self, plan: TilePlan, task: _Input, caps: ByName) -> ByName:
        whole = task.whole
        if all(cap >= whole[name] for name, cap in caps.items()):
            self._lay_out(plan, task, whole, [], measured(self.engine, whole)[1])
            return whole
        proof = Proof(self.engine, whole)
        layouts = proof.layouts(caps)
        tile = {**whole, **{layout.name: layout.size for layout in layouts}}
        confirm_stateless(proof, tile, self.names)
        plan.validated = self.verify and confirmed(proof, layouts, tile, self.names)
        count = math.prod(layout.count for layout in layouts)
        batching = proof.batching(tile, min(self._tiles_per_call(tile), count), count)
        self._lay_out(plan, task, tile, layouts, proof.shapes_at(tile), batching)
        for axis in plan.axes:
            if axis.layout:
                least = {**tile, axis.layout.name: proof.least(axis.layout, tile)}
                axis.least = self._length(axis.layout.name, least)
        return tile

    def _tiles_per_call(self, tile: ByName) -> int:
        if self.limits.batch or self.limits.memory:
            return self.limits.batch or 1
        positions = math.prod(extent(self.specs, name, tile) for name in self.names)
        return min(max(_WORTH_A_CALL // positions, 1), _MOST_BATCHED)

    def _blend(self, plan: TilePlan, task: _Input, caps: ByName) -> ByName:
        tile, whole = largest_tile(self._valid, task.whole, caps), task.whole
        for name in self.names:  # an axis that one tile covers needs no more than that
            if tile[name] > whole[name]:
                tile[name] = next(Candidates(self._valid, name, tile).up_from(whole[name]))
        blender = Blender(self.engine, self._valid, tile)
        cut = [name for name in self.names if tile[name] < whole[name]]
        layouts = [blender.layout(name, whole[name], self.limits.halo) for name in cut]
        self._lay_out(plan, task, tile, layouts, blender.shapes)
        return tile

    def _lay_out(
        self,
        plan: TilePlan,
        task: _Input,
        tile: ByName,
        layouts: Sequence[AxisLayout],
        shapes: Sequence[tuple[int, ...]],
        batching: Batching = Batching(),  # noqa: B008 - it is a tuple
    ) -> None:
        whole = {**tile, **{layout.name: layout.length for layout in layouts}}
        outputs = [list(shape) for shape in shapes]
        crops = self._crops(task.given, whole, tile, layouts, shapes) if self.crops else ()
        for output, crop in zip(outputs, crops, strict=False):
            for axis, length in crop:
                output[axis] = min(length, output[axis])
        for layout in layouts:
            for output, stretch in zip(outputs, layout.shifts.outputs, strict=True):
                if stretch:
                    output[stretch.axis] += stretch.at(layout.length) - stretch.at(layout.size)
        padded = tuple(spec.at(whole) for spec in self.specs)
        results = tuple(map(tuple, outputs)), tuple(shapes)
        plan.tiling = Tiling(tuple(layouts), padded, *results, not plan.exact, batching)
        by_name = {layout.name: layout for layout in layouts}
        plan.axes = [self._axis(name, whole, tile, by_name.get(name)) for name in self.names]

    def _length(self, name: str, sizes: ByName) -> int:
        return int(evaluate(axes_of(self.specs, name)[0], sizes))

    def _axis(self, name: str, whole: ByName, tile: ByName, layout: AxisLayout | None) -> Axis:
        axis = Axis(name, self._length(name, whole), self._length(name, tile))
        if layout is None:
            return axis
        along = next(filter(None, layout.shifts.inputs))
        alignment = int(layout.shifts.period * along.scale)
        return replace(axis, halo=layout.halo(along), alignment=alignment, layout=layout)

    def _crops(
        self,
        given: ByName,
        whole: ByName,
        tile: ByName,
        layouts: Sequence[AxisLayout],
        shapes: Sequence[tuple[int, ...]],
    ) -> list[Crop]:
        """What `Fit` would keep of the last tile's outputs, which end where the whole's do."""
        whole, tile = (
            {**sizes, **read_sizes(self.planner.specs, tuple(s.at(sizes) for s in self.specs))}
            for sizes in (whole, tile)
        )
        last = {name: given[name] - whole[name] + tile[name] for name in given}
        try:
            if min(last.values()) < 1:
                raise InputError("the padding is longer than a tile")
            tensors = [torch.empty(shape, device="meta") for shape in shapes]
            return self.planner.crops(Plan(last, dict(tile), []), tensors)
        except SizeSolverError:
            uncut = set(self.names) - {layout.name for layout in layouts}
            if any(last[name] != tile[name] for name in uncut):
                raise
        return [
            tuple(
                (
                    out.axis,
                    shape[out.axis] - math.floor((each.length - given[each.name]) * out.scale),
                )
                for each in layouts
                if (out := each.shifts.outputs[number])
            )
            for number, shape in enumerate(shapes)
        ]
