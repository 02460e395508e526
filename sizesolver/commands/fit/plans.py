"""What to pad and what to crop, worked out once for each shape of input."""

from bisect import bisect_left
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

from torch import Tensor

from sizesolver.algebra.evaluate import evaluate
from sizesolver.algebra.expr import Expr
from sizesolver.commands.fit.axes import Shapes, read_sizes, shapes_of, shared_name, with_axes_apart
from sizesolver.commands.fit.cropping import WAY_OUT, Crop, Doubt, Output, Solved, follow_outputs
from sizesolver.commands.fit.lengths import ByName, kept_by_formula
from sizesolver.commands.fit.padding import Targets
from sizesolver.commands.solve.answer import Answer
from sizesolver.engine.engine import Engine, Obstacle
from sizesolver.errors import InputError, SizeSolverError
from sizesolver.ir.call import Formula
from sizesolver.ir.records import Result, Trace
from sizesolver.limits import MAX_INTEGER
from sizesolver.sets.region import Region

MOST_PLANS = 1024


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
        self.model = model
        dims = [dim for spec in answer.inputs for dim in spec.dims]
        self.formulas = {str(dim): dim.value for dim in dims if isinstance(dim, Formula)}
        self.growing = (*growing, *[t for t, f in self.formulas.items() if f.names & {*growing}])
        self.specs = with_axes_apart(answer.inputs, self.growing)
        self.targets = Targets(answer, growing)
        self.outputs = lru_cache(maxsize=MOST_PLANS)(self._outputs)
        self.plan = lru_cache(maxsize=MOST_PLANS)(self._plan)

    @property
    def answer(self) -> Answer:
        return self.targets.answer

    def given(self, shapes: Shapes) -> tuple[dict[str, int], dict[str, int]]:
        """The size of each axis, and the least value of each name that reaches its axes."""
        given = read_sizes(self.specs, shapes)
        needed = dict.fromkeys(self.answer.names, 1)
        for name, size in given.items():
            if shared_name(name) in needed:
                needed[shared_name(name)] = max(needed[shared_name(name)], size)
        for name, size in given.items():
            if (formula := self.formulas.get(shared_name(name))) is not None:
                needed |= _reaching(formula, size, needed, self.growing)
        return needed | given, needed

    def _plan(self, shapes: Shapes) -> Plan:
        given, needed = self.given(shapes)
        target = dict(zip(needed, self.targets.next_valid(tuple(needed.values())), strict=True))
        target |= {text: evaluate(formula, target) for text, formula in self.formulas.items()}
        padded = {name: target[shared_name(name)] for name in given}
        for name, size in given.items():
            may_grow = shared_name(name) in self.growing
            if padded[name] < size or (padded[name] > size and not may_grow):
                raise InputError(f"an axis of {size} cannot be padded to {shared_name(name)}")
        amounts = [
            tuple(padded[dim] - given[dim] if isinstance(dim, str) else 0 for dim in spec.dims)
            for spec in self.specs
        ]
        return Plan(given, padded, amounts)

    def crops(self, plan: Plan, tensors: list[Tensor]) -> list[Crop]:
        """How to crop these output tensors."""
        shapes, known = shapes_of(tensors), plan.crops
        if known is None or known[0] != shapes:
            try:
                plan.crops = known = shapes, self._crops(plan, shapes)
            except SizeSolverError:
                if plan.given != plan.padded:
                    raise
                plan.crops = known = shapes, []  # no padding to take off
        return known[1]

    def _crops(self, plan: Plan, shapes: Shapes) -> list[Crop]:
        crops: list[Crop] = []
        if self.answer.question.same_size:  # the user's word that the first output lines up
            spec = self.specs[0]
            dims = {axis - len(spec.dims): spec.dims[axis] for axis in spec.spatial}
            crops = [tuple((axis, plan.given[d]) for axis, d in dims.items() if isinstance(d, str))]
        if len(crops) == len(shapes) or self._is_already_right(plan):
            return crops
        outputs = self.outputs(tuple(plan.padded.items()), shapes)
        return crops + [output.crop(plan.given, plan.padded) for output in outputs[len(crops) :]]

    def _is_already_right(self, plan: Plan) -> bool:
        """Whether the answer's formulas show, without a trace, that there is nothing to crop."""
        if not self.answer.exact:
            return False
        dims = {dim for end in self._ends(plan.padded) for dims in end.shapes for dim in dims}
        formulas = [dim for dim in dims if isinstance(dim, Expr) and len(dim.names) == 1]
        return plan.given == plan.padded and all(
            kept_by_formula(dim, min(dim.names), plan.given, plan.padded)
            >= evaluate(dim, plan.padded)
            for dim in formulas
        )

    def _outputs(self, padded: tuple[tuple[str, int], ...], shapes: Shapes) -> list[Output]:
        """What each axis of outputs with these shapes is, for an input of the `padded` size."""
        sizes = dict(padded)
        names = [name for name in sizes if shared_name(name) in self.growing]
        solved = partial(self._solved, self._ends(sizes))
        if isinstance(trace := self._trace_at(sizes), str):
            return [
                self._untraced(shape, solved(index, len(shape)), sizes, names, trace)
                for index, shape in enumerate(shapes)
            ]
        outputs = follow_outputs(trace, sizes, names, solved)
        if any(output.followers for output in outputs) and not _match(outputs, shapes):
            raise InputError(
                f"cannot crop outputs of shape {', '.join(str(list(s)) for s in shapes)}, which "
                f"the inputs alone do not give: bind other arguments before Fit, or {WAY_OUT}"
            )
        return outputs

    def _trace_at(self, sizes: ByName) -> Trace | str:
        """The one path that `sizes` take, with formulas and steps; or why there is none."""
        if (validation := self.answer.validation) and validation.every_size:
            return str(self.answer.obstacle)
        specs = [replace(spec, labels=()) for spec in self.specs]
        engine = Engine.of(self.model, specs, budget=self.answer.engine.budget)
        trace = engine.trace_at([sizes[name] for name in engine.names], merge=False)
        if isinstance(trace, Obstacle):
            return trace.words
        return trace if trace.outputs else "the trace does not reach the output"

    @staticmethod
    def _untraced(
        shape: tuple[int, ...], solved: Solved, sizes: ByName, names: list[str], obstacle: str
    ) -> Output:
        """Only an axis whose length ignores the input's is shown not to follow it."""
        doubts = [
            Doubt(axis, name, f"positions cannot be followed, since {obstacle}")
            for axis, length in enumerate(shape)
            for name in names
            if axis in solved.varying
            or (shared_name(name) not in solved.free and len(shape) > 2 and axis > 1 and length > 1)
        ]
        return Output(shape, [], doubts)

    def _ends(self, sizes: ByName) -> list[Result]:
        """The outputs of the answer's trace: with a proof, those on the path that `sizes` take."""
        ends = self.answer.selection.trace.outputs
        point = tuple(sizes[name] for name in self.answer.names)
        return [end for end in ends if point in end.region] if self.answer.exact else ends

    def _solved(self, ends: list[Result], index: int, rank: int) -> Solved:
        ends = [end for end in ends if end.region & self.answer.sizes.region]
        alike = [end.shapes[index] for end in ends if index < len(end.shapes)]
        columns = [{dims[axis] for dims in alike if len(dims) == rank} for axis in range(rank)]
        varying = [
            axis
            for axis, column in enumerate(columns)
            if len(column) > 1
            or any(isinstance(d, Expr) and d.names & {*self.growing} for d in column)
        ]
        region = Region.union(self.answer.names, [end.region for end in ends])
        hull = (region & self.answer.sizes.region).hull
        free = [name for name, (low, high) in hull.items() if low < high]
        return Solved(varying, free, bool(self.answer.selection.trace.stand_in))


def _reaching(formula: Expr, size: int, sizes: ByName, growing: tuple[str, ...]) -> dict[str, int]:
    """The least value of one of its names at which `formula` is `size` or more."""
    name = min(formula.names, key=lambda name: (name not in growing, sizes[name], name))
    values = range(sizes[name], MAX_INTEGER)
    place = bisect_left(values, size, key=lambda value: evaluate(formula, {**sizes, name: value}))
    return {name: values[place]} if place < len(values) else {}


def _match(outputs: list[Output], shapes: Shapes) -> bool:
    """Whether the trace gives the axes to be cropped. Others may depend on the data."""
    return [len(output.shape) for output in outputs] == list(map(len, shapes)) and all(
        shape[follower.axis] == output.shape[follower.axis]
        for shape, output in zip(shapes, outputs, strict=True)
        for follower in output.followers
    )
