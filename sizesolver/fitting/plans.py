"""What to pad and what to crop, worked out once for each shape of input."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

from sizesolver.errors import InputError, SizeSolverError
from sizesolver.fitting.axes import Shapes, read_sizes, shared_name, with_axes_apart
from sizesolver.fitting.cropping import WAY_OUT, Crop, Layout, trace_layout
from sizesolver.fitting.lost_formulas import (
    Sample,
    samples_of,
    with_measured_axes,
    with_solved_axes,
)
from sizesolver.fitting.padding import Targets
from sizesolver.trace.subject import Subject

if TYPE_CHECKING:
    from sizesolver.solving.answer import Answer

MOST_PLANS = 1024
_MOST_LAYOUTS = 16


@dataclass
class Plan:
    """For inputs of one shape. The crops are found when the first output is seen."""

    given: dict[str, int]
    padded: dict[str, int]
    amounts: list[tuple[int, ...]]  # for each input, by axis
    crops: tuple[Shapes, list[Crop]] | None = None


class Planner:
    """Plans for one answer, which is one mode of the model."""

    def __init__(self, model: Any, answer: Answer, growing: tuple[str, ...]) -> None:
        self.model, self.answer, self.growing = model, answer, growing
        self.specs = with_axes_apart(answer.inputs, growing)
        self.targets = Targets(answer, growing)
        self.layouts: deque[tuple[int, Layout]] = deque(maxlen=_MOST_LAYOUTS)
        self.plan = lru_cache(maxsize=MOST_PLANS)(self._plan)

    def _plan(self, shapes: Shapes) -> Plan:
        given = read_sizes(self.specs, shapes)
        needed = dict.fromkeys(self.answer.names, 1)
        for name, size in given.items():
            needed[shared_name(name)] = max(needed[shared_name(name)], size)
        target = dict(zip(needed, self.targets.next_valid(tuple(needed.values())), strict=True))
        padded = {name: target[shared_name(name)] for name in given}
        amounts = [
            tuple(padded[dim] - given[dim] if isinstance(dim, str) else 0 for dim in spec.dims)
            for spec in self.specs
        ]
        return Plan(given, padded, amounts)

    def crops(self, plan: Plan, shapes: Shapes) -> list[Crop]:
        """How to crop output tensors of these shapes."""
        known = plan.crops
        if known is None or known[0] != shapes:
            try:
                known = shapes, self._crops(plan, shapes)
            except SizeSolverError:
                if plan.given != plan.padded:
                    raise
                known = shapes, []  # no padding to take off
            plan.crops = known
        return known[1]

    def _crops(self, plan: Plan, shapes: Shapes) -> list[Crop]:
        if not self.answer.question.same_size:
            return self._layout(plan.padded, shapes).crops(shapes, plan.given, plan.padded)
        # The first output lines up with the input even where its size is a literal in the model.
        spec = self.specs[0]
        dims = {axis - len(spec.dims): spec.dims[axis] for axis in spec.spatial}
        first = tuple((axis, plan.given[d]) for axis, d in dims.items() if isinstance(d, str))
        if len(shapes) == 1:
            return [first]
        return [
            first,
            *self._layout(plan.padded, shapes).crops(shapes, plan.given, plan.padded)[1:],
        ]

    def _layout(self, padded: dict[str, int], shapes: Shapes) -> Layout:
        path = self._path(tuple(padded[name] for name in self.answer.names))
        for its_path, layout in tuple(self.layouts):
            if its_path == path and layout.gives(shapes, padded):
                return layout
        layout = self._new_layout(padded, shapes, path)
        if not layout.can_crop(shapes, padded):
            raise InputError(
                f"cannot crop outputs of shape {', '.join(str(list(s)) for s in shapes)}, which "
                f"the inputs alone do not give: bind other arguments before Fit, or {WAY_OUT}"
            )
        self.layouts.appendleft((path, layout))
        return layout

    def _new_layout(self, padded: dict[str, int], shapes: Shapes, path: int) -> Layout:
        validation = self.answer.validation
        if validation and validation.every_size:  # it cannot be traced, and was run at each size
            layout = Layout(list(shapes), [[] for _ in shapes])
        else:
            specs = [replace(spec, labels=()) for spec in self.specs]
            layout = trace_layout(Subject(self.model, specs), padded, self.growing)
        if self.answer.exact:
            solved = self.answer.narrowing.trace.outputs[path].shapes
            return with_solved_axes(layout, self.specs[0], self.growing, solved)
        return with_measured_axes(layout, self.specs[0], self.growing, self._samples)

    @cached_property
    def _samples(self) -> list[Sample]:
        return samples_of(self.answer)

    def _path(self, point: tuple[int, ...]) -> int:
        """Two paths may give the same shapes at one size, by different formulas."""
        outputs = self.answer.narrowing.trace.outputs
        if not self.answer.exact or len(outputs) == 1:
            return 0
        return next((index for index, end in enumerate(outputs) if point in end.region), 0)
