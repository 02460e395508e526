"""The facts of a comparison."""

import time
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

from sizesolver.commands.solve.against.outputs import OutputDifference
from sizesolver.commands.solve.against.pairing import Pairing
from sizesolver.commands.solve.against.parting import (
    Shape,
    Stage,
    parting_sites,
    shapes_at,
    stages_to,
)
from sizesolver.commands.solve.answer import Answer
from sizesolver.commands.solve.reasons import Reason, reasons_against
from sizesolver.engine.engine import Obstacle
from sizesolver.errors import UndecidedError
from sizesolver.ir.records import Site
from sizesolver.sets.region import Point, Region
from sizesolver.sets.tried import describe_tried
from sizesolver.solver import search
from sizesolver.solver.size_set import SizeSet
from sizesolver.solver.solver import Solver

Shapes = list[Shape]


class Outcome(NamedTuple):
    """What one model returns at one size."""

    shapes: Shapes
    site: Site | None  # where its way to the tensor that differs parts from the other model's


class Differences:
    def __init__(
        self, answers: Sequence[Answer], labels: Sequence[str], pairing: Pairing, *, verify: bool
    ) -> None:
        self.first, self.second = self._answers = answers
        self.labels, self.names = tuple(labels), self.first.names
        self.declared_by, self.shape_assumed = pairing.declared_by, pairing.assumed
        self._seconds = self.first.subject.budget.seconds
        self.tried = self.first.runs.tried & self._aligned(self.second.runs.tried)
        own = [self._aligned(answer.sizes.region) & self.tried for answer in answers]
        # A spill is told from the ops, which differ between formats; the outputs show it alike.
        runs = [r | self._aligned(a.spilled.region) for r, a in zip(own, answers, strict=True)]
        both = (own[0] & runs[1]) | (own[1] & runs[0])
        outputs = [
            [each._replace(region=self._aligned(each.region)) for each in a.selection.trace.outputs]
            for a in answers
        ]
        deadline = time.monotonic() + self._seconds
        finished = both & self.first.runs.region & self._aligned(self.second.runs.region)
        self._outputs = OutputDifference(outputs[0], outputs[1], search.pruned(finished), deadline)
        alone = own[0] - runs[1], own[1] - runs[0]
        # What a model leaves out with a note, it has not refused.
        open_sizes = [self._left_out_by(answer) for answer in answers]
        unsure = alone[0] & open_sizes[1], alone[1] & open_sizes[0]
        self.only_first = self._set(alone[0] - open_sizes[1])
        self.only_second = self._set(alone[1] - open_sizes[0])
        self.unsure = self._set(search.pruned(unsure[0] | unsure[1]))
        self._unsure_at = self._sites(reversed(unsure))
        self.passed_over_at = self._sites(each - runs[0] - runs[1] for each in open_sizes)
        self.exact = not self.obstacles
        self.both, self.other_outputs = self._set(both), self._set(self._outputs.region)
        if self._outputs.obstacle is not None:
            decided = (self.tried - both.enclosure) | self._outputs.region
            self.other_outputs = SizeSet(self._outputs.region, decided, self._seconds)
        self.examples = [_example(each.region) for each in self._kinds]
        self.confirmed = [p for p in self.examples if p is not None and verify and self._confirm(p)]

    @property
    def _kinds(self) -> tuple[SizeSet, ...]:
        return self.only_first, self.only_second, self.other_outputs

    def _aligned(self, region: Region, names: tuple[str, ...] | None = None) -> Region:
        """Inputs that are matched by name may bring the names in another order."""
        names = names or self.names
        return (
            region if region.names == names else Solver().rebuilt(region, {}, region.names, names)
        )

    def _set(self, region: Region) -> SizeSet:
        is_proved = self.first.exact and self.second.exact
        return SizeSet(Solver().resolve(region), None if is_proved else self.tried, self._seconds)

    def _left_out_by(self, answer: Answer) -> Region:
        lost = (cut.lost for cut in answer.selection.cuts if not cut.certain)
        return self._aligned(Region.union(answer.names, lost))

    def _sites(self, regions: Iterable[Region]) -> dict[str, Site]:
        """By letter, where each model leaves out some of the sizes that are given for it."""
        return {
            letter: cut.site
            for letter, answer, region in zip("AB", self._answers, regions, strict=True)
            for cut in reversed(answer.selection.cuts)
            if not cut.certain and search.pruned(self._aligned(cut.lost) & region)
        }

    def _point_for(self, answer: Answer, point: Point) -> Point:
        return tuple(point[self.names.index(name)] for name in answer.names)

    def _confirm(self, point: Point) -> bool:
        """Whether both models were really run there, and did as their answers say."""
        for answer in self._answers:
            if answer.validation is None or not answer.validation.every_size:
                run = answer.engine.confirm(self._point_for(answer, point), answer.selection.trace)
                if isinstance(run, Obstacle):
                    raise UndecidedError(f"the models cannot be compared: {run.words}")
                if run.skipped:
                    return False
        return True

    @property
    def differ(self) -> bool:
        """Whether a difference was found."""
        return any(point is not None for point in self.examples)

    @property
    def same(self) -> bool:
        """Raises UndecidedError if no difference was found and there is no proof."""
        if not self.differ and not self.exact:
            raise UndecidedError(f"no difference was found {self.checked}, but there is no proof")
        return not self.differ

    @property
    def checked(self) -> str:
        if not (self.first.exact and self.second.exact):
            return describe_tried(self.tried, named=True)
        return "outside the unsure sizes" if self._unsure_at else "in the sizes taken"

    @property
    def obstacles(self) -> list[str]:
        pairs = zip("AB", self._answers, strict=True)
        own = [f"in {letter}, {answer.obstacle}" for letter, answer in pairs if not answer.exact]
        own += [
            f"{letter} may or may not run the unsure sizes, depending on data, draws or backends,"
            f" at {site}"
            for letter, site in self._unsure_at.items()
        ]
        return [*own, *filter(None, [self._outputs.obstacle])]

    @property
    def has_counts(self) -> bool:
        return self._outputs.has_counts

    @cached_property
    def reasons(self) -> tuple[list[Reason], list[Reason]]:
        """Why the second model refuses `only_first`, and why the first refuses `only_second`."""

        def against(answer: Answer, sizes: SizeSet) -> list[Reason]:
            return reasons_against(answer.selection, self._aligned(sizes.region, answer.names))

        return against(self.second, self.only_first), against(self.first, self.only_second)

    @cached_property
    def outcomes(self) -> list[Outcome]:
        """Of both models, at the example of `other_outputs`."""
        if (point := self.examples[2]) is None:
            return []
        first, second = (self._shapes(answer, point) for answer in self._answers)
        pairs = [(one, two) for one in first for two in second if one != two]
        pairs.sort(key=lambda pair: pair[0] in second and pair[1] in first)
        one, two = pairs[0]
        index = next((i for i, (a, b) in enumerate(zip(one, two, strict=False)) if a != b), None)
        sides = zip(self._answers, (one, two), strict=True)
        stages = [self._stages(answer, point, shapes, index) for answer, shapes in sides]
        return list(map(Outcome, (one, two), parting_sites(*stages)))

    def _shapes(self, answer: Answer, point: Point) -> list[Shapes]:
        own, sizes = self._point_for(answer, point), dict(zip(self.names, point, strict=True))
        outputs = answer.selection.trace.outputs
        return [shapes_at(each.shapes, sizes) for each in outputs if own in each.region]

    def _stages(
        self, answer: Answer, point: Point, shapes: Shapes, index: int | None
    ) -> list[Stage]:
        """Of the output with that index, on the path that gives `shapes`."""
        trace = answer.engine.trace_at(self._point_for(answer, point), merge=False)
        if index is None or isinstance(trace, Obstacle):
            return []
        sizes = dict(zip(self.names, point, strict=True))
        outputs = [each for each in trace.outputs if shapes_at(each.shapes, sizes) == shapes]
        return stages_to(shapes[index], outputs[0].steps[index], sizes) if outputs else []


def _example(region: Region) -> Point | None:
    return search.member(region) if region else None
