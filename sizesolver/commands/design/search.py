"""Searching one family of models for the values that meet a goal."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial

from torch import nn

from sizesolver.algebra.expr import Dim, Symbol
from sizesolver.algebra.logic import Truth, any_of, ne, negate
from sizesolver.budget import Budget
from sizesolver.commands.design import ranking
from sizesolver.commands.design.conflicts import Clash, Group, explain
from sizesolver.commands.design.conventions import unusualness
from sizesolver.commands.design.encoding import OUT_OF_TIME, Oracle, Point, check_time
from sizesolver.commands.design.family import (
    Family,
    UncopyableError,
    Values,
    parameter_count,
    weight_shapes,
)
from sizesolver.commands.design.paths import PathFinder, Valuation
from sizesolver.commands.design.solutions import Solution
from sizesolver.commands.design.targets import Shapes, Target
from sizesolver.commands.design.trial import Trial
from sizesolver.engine.question import Question
from sizesolver.errors import InputError, UndecidedError
from sizesolver.ir.records import Need, Site
from sizesolver.limits import MAX_BUILT_MODELS, MAX_UNKNOWNS
from sizesolver.sets.region import Region
from sizesolver.solver import search
from sizesolver.solver.smt import Unproved

PARAMETERS = "params"
_LARGEST_LEAP = 128


@dataclass(frozen=True)
class Problem:
    """Meet `goal` at each of `targets`, and throughout each of the `everywhere` regions."""

    goal: Question
    targets: Sequence[Target]
    everywhere: Sequence[tuple[Shapes, Region]] = ()
    budget: Budget = field(default_factory=Budget)
    deadline: float = math.inf
    counts_parameters: bool = False  # a condition names them


class Search:
    """`gap` says why the search may have missed values, once it has ended.

    In a `repair` a solution holds only its edits, and rules out every other with those edits.
    """

    def __init__(self, family: Family, problem: Problem, *, repair: bool = False) -> None:
        self.family, self.problem, self.repair = family, problem, repair
        self.oracle = Oracle(family.hull, problem.deadline)
        self.gap: str | None = None
        self.targets: list[Target] = []
        self.groups: list[Group] = []
        self.rejections: list[Clash] = []  # of the values that only a trial ruled out
        self._required: list[Truth] = []
        self._known = {**family.chosen, **{u.name: u.setting for u in family.unknowns}}
        if problem.counts_parameters:
            self._known[PARAMETERS] = family.parameters

    @cached_property
    def costs(self) -> list[Dim]:
        costs = ranking.costs(self.family)
        if self.repair:  # the widths there follow from the rest
            costs[-1] = ranking.lateness(self.family)
        else:
            costs.insert(2, unusualness(self.family))
        return costs

    def can_go_on(self) -> bool:
        """Whether there is time, and not too much to search. If not, `gap` says so."""
        if (count := len(self.family.unknowns)) > MAX_UNKNOWNS:
            self.gap = f"{count:,} settings could change, and the limit is {MAX_UNKNOWNS:,}"
        elif time.monotonic() > self.problem.deadline:
            self.gap = OUT_OF_TIME
        else:
            return True
        return False

    def solutions(self, given: Sequence[Truth] = ()) -> Iterator[Solution]:
        """Best first, each one run in torch."""
        if not self.can_go_on():
            return
        try:
            if not self.groups:
                self._begin()
            for point in ranking.best_first(self.oracle, self.costs, given):
                if (solution := self._try(point)) is not None:
                    yield solution
        except Unproved as error:  # the best so far is still worth having
            self.gap, best = str(error), self.oracle.latest
            with suppress(UndecidedError):
                if best is not None and (solution := self._try(best)) is not None:
                    yield solution
        except UndecidedError as error:
            self.gap = str(error)

    def has_more(self) -> bool:
        """Whether there is a solution that `solutions` has not given yet."""
        try:
            return any(self._try(p) is not None for p in iter(partial(self.oracle.find, []), None))
        except UndecidedError:
            return True

    def conflict(self) -> list[Clash]:
        """Why there is no solution, once `solutions` has found none."""
        try:
            return explain(self.family, self.groups, self.problem.deadline) or self.rejections[:3]
        except Unproved:
            return []

    def _begin(self) -> None:
        family = self.family
        reason = "its channels do not split into its groups"
        needs = [Need(t, Site("", path, None), reason) for path, t in family.constructible.items()]
        reason = "is off its range"
        needs += [Need(u.on_step, Site(u.name, "", None), reason) for u in family.unknowns]
        self._require(Group(None, [needs]))
        samples = [
            Target.at(specs, dict(zip(region.names, point, strict=True)))
            for specs, region in self.problem.everywhere
            if (point := search.member(region)) is not None
        ]
        for target in (*self.problem.targets, *samples):
            self._serve(target)

    def _require(self, group: Group) -> None:
        self.groups.append(group)
        self._required.append(group.truth)
        self.oracle.add(group.truth)

    def _serve(self, target: Target) -> None:
        """Add the conditions under which the model works at one more size."""
        self.targets.append(target)
        if not self.family.unknowns:
            return None
        check_time(self.problem.deadline)
        goal, now = self.problem.goal, time.monotonic()
        finder = PathFinder(self.family, target, budget=self.problem.budget, repair=self.repair)
        until = now + (self.problem.deadline - now) / (6 if self.repair else 2)
        if obstacle := finder.follow(until, with_ranges=goal.needs_steps):
            return self._leave_to_trials(obstacle.words)
        if finder.gap and not self.repair and self._size() <= MAX_BUILT_MODELS:
            return self._leave_to_trials(finder.gap)
        self.gap = self.gap or finder.gap
        for trace, needs in finder.found:
            if trace.outputs:
                needs.extend(goal.needs(trace, target.specs[0], {**target.labels, **self._known}))
                with suppress(UndecidedError):  # then it is left to each trial, which has numbers
                    needs.extend(goal.geometry_needs(trace, target.specs[0]))
        self.oracle.script.hull |= finder.sizes
        return self._require(Group(target, [path.needs for path in finder.found]))

    def _size(self) -> int:
        return math.prod(len(unknown.values) ** unknown.axes for unknown in self.family.unknowns)

    def _leave_to_trials(self, obstacle: str) -> None:
        """Without conditions, each choice of values is simply tried, in the order of its cost."""
        if self._size() > MAX_BUILT_MODELS and not self.repair:
            raise UndecidedError(f"{obstacle}; with narrower ranges each value could be tried")
        self.oracle.add(self.problem.goal.on_values({**self.targets[-1].labels, **self._known}))

    def _try(self, point: Point) -> Solution | None:
        """Rule `point` out of the search, and see whether the model that it gives works."""
        family, problem = self.family, self.problem
        self.oracle.latest = None
        self._rule_out(any_of(*[ne(Symbol(name), number) for name, number in point.items()]))
        at_point = Valuation(point | {n: s for t in self.targets for n, s in t.point.items()})
        if not all(map(at_point, self._required)):  # Z3 knows only the bounds of a float's rounding
            return None
        values = {unknown.name: unknown.value_at(point) for unknown in family.unknowns}
        known = {**family.chosen, **values}
        try:
            model = family.build(values, outline=True)
        except UncopyableError:
            raise
        except InputError as error:
            self._reject(None, str(error), known)
            return None
        counted = {PARAMETERS: parameter_count(model)} if problem.counts_parameters else {}
        trial, outputs, limits = Trial(model, problem.goal, known | counted, problem.budget), {}, []
        for target in self.targets:
            outputs[str(target)], fault = trial.at(target)
            if fault is not None:
                self._reject(target, fault, known)
                return None
        for specs, region in problem.everywhere:
            missed, limit = trial.everywhere(specs, region, self._far_size())
            if missed is not None:
                if missed not in self.targets:
                    self._serve(missed)
                self._reject(missed, "does not work", known)
                return None
            limits += [] if limit is None else [limit]
        solution = self._describe(model, values, at_point)
        solution.outputs, solution.limit = outputs, min(limits, default=None)
        return solution

    def _rule_out(self, condition: Truth) -> None:
        with suppress(Unproved):  # past the deadline nothing more is found, but this point counts
            self.oracle.add(condition)

    def _far_size(self) -> int:
        """Neighbours make the plainest conflict; where they do not settle it, a leap may."""
        largest = max(size for target in self.targets for size in (1, *target.point.values()))
        return 2 * largest if len(self.targets) > 2 and largest < _LARGEST_LEAP else 0

    def _describe(self, model: nn.Module, values: Values, at_point: Valuation) -> Solution:
        family = self.family
        edited = [u for u in family.settings if not u.is_now(values[u.name])]
        if self.repair:
            values = {unknown.name: values[unknown.name] for unknown in edited}
            self._rule_out(any_of(*[negate(ranking.is_edited(unknown)) for unknown in edited]))
        moved = {name: now for name, now in family.defaults.items() if family.chosen[name] != now}
        solution = Solution(
            {**family.chosen, **values},
            partial(family.build, values),
            outline=model,
            cost=tuple(map(at_point, self.costs)),
            before=moved | {u.name: u.shown(u.now) for u in edited if u.now},
            unchanged=[u.name for u in family.settings if u.name in values and u not in edited],
            parameters=parameter_count(model),
            oddities=[words for words, truth in family.oddities.items() if at_point(truth)],
            notes=list(family.notes),
        )
        if family.original is not None or not (family.names or family.chosen):
            original = family.model if family.original is None else family.original
            solution.added_parameters = solution.parameters - parameter_count(original)
            solution.keeps_weights = weight_shapes(model) == weight_shapes(original)
        return solution

    def _reject(self, target: Target | None, fault: str, values: Values) -> None:
        self.rejections.append(Clash(str(target or ""), fault, dict(values)))
