"""The result of `tile`."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

from sizesolver.commands.fit.axes import Shapes
from sizesolver.commands.solve.answer import Answer
from sizesolver.commands.tile.layout import AxisLayout, Tiling


@dataclass
class Axis:
    """One spatial axis, in positions of the first input that has it."""

    name: str
    length: int  # once padded
    size: int
    halo: tuple[int, int] = (0, 0)
    alignment: int = 1
    layout: AxisLayout | None = None  # None if one tile covers it
    least: int | None = None  # the smallest tile, if it and each aligned size above it are exact

    @property
    def step(self) -> int:
        return self.size - sum(self.halo)

    @property
    def count(self) -> int:
        return self.layout.count if self.layout else 1


@dataclass(repr=False, eq=False)
class PlanFacts:
    """The facts of a plan, from which its report, picture and recipes are made."""

    answer: Answer
    shapes: Shapes  # of the inputs, as given
    axes: list[Axis] = field(default_factory=list)
    tiling: Tiling | None = None
    obstacle: str | None = None
    remedy: str | None = None  # a `where` under which there are exact tiles
    unblendable: str | None = None  # why there is no approximate plan either
    validated: bool = False
    memory: int | None = None
    shape_assumed: bool = False

    @property
    def exact(self) -> bool:
        return self.obstacle is None

    def _each(self, name: str) -> tuple[Any, ...] | None:
        return None if self.tiling is None else tuple(getattr(axis, name) for axis in self.axes)

    size = property(lambda self: self._each("size"))
    halo = property(lambda self: self._each("halo"))
    step = property(lambda self: self._each("step"))
    alignment = property(lambda self: self._each("alignment"))

    @property
    def count(self) -> int | None:
        return self.tiling.count if self.tiling else None

    @property
    def outputs(self) -> Shapes | None:
        return self.tiling.outputs if self.tiling else None

    @property
    def overhead(self) -> float | None:
        computed = math.prod(axis.count * axis.size / axis.length for axis in self.axes)
        return computed if self.tiling else None
