"""Tracing a family of models: each path through `forward`, with the conditions met on it.

A pass follows the branches that one choice of values, its guide, takes. Z3 is asked for a new
guide on the other side of each, so only the paths that some choice can take are followed.
"""

import time
from collections import deque
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from sizesolver.algebra.bounds import Interval, bounds, decide
from sizesolver.algebra.evaluate import evaluate, subexpressions
from sizesolver.algebra.expr import Dim, Expr, Node
from sizesolver.algebra.logic import All, AnyOf, Truth, eq, negate
from sizesolver.algebra.ratio import Ratio
from sizesolver.budget import Budget
from sizesolver.commands.design.encoding import Oracle, Point
from sizesolver.commands.design.family import Family
from sizesolver.commands.design.targets import Target, plain_sizes
from sizesolver.engine.engine import Engine, Obstacle
from sizesolver.frontends.python import frames
from sizesolver.frontends.python.forks import Fork, Scope
from sizesolver.frontends.python.run import Run
from sizesolver.frontends.python.sandbox import Interceptor, Sandbox
from sizesolver.frontends.python.subject import Subject
from sizesolver.frontends.python.tracer import Tracer
from sizesolver.ir.context import OutOfTime
from sizesolver.ir.ops import Concern
from sizesolver.ir.records import Cut, Need, Trace
from sizesolver.sets.line import Line
from sizesolver.sets.region import Region
from sizesolver.solver.smt import Unproved
from sizesolver.solver.solver import Solver

_MOST_PATHS = 256
_MOST_PATHS_IN_A_REPAIR = 12


class PathNeeds(NamedTuple):
    trace: Trace  # it has an output unless the path ends in an error
    needs: list[Need]


class Valuation:
    """Expressions at one point. A deep model is a deep expression, so it does not recurse."""

    def __init__(self, point: Mapping[str, int]) -> None:
        self.point = point
        self._seen: dict[Node, Any] = {}

    def __call__(self, value: Any) -> Any:
        try:
            return evaluate(value, self.point, self._seen)
        except RecursionError:
            return [evaluate(node, self.point, self._seen) for node in subexpressions(value)][-1]


class _Start(NamedTuple):
    """The other side of a branch: what leads there, and which of that are the sides taken."""

    conditions: tuple[Truth, ...] = ()
    sides: frozenset[Truth] = frozenset()
    data_choices: tuple[tuple[Any, bool], ...] = ()


class _FamilySubject(Subject):
    def __init__(self, family: Family, target: Target, budget: Budget | None) -> None:
        super().__init__(family.model, target.named, budget=budget)
        self.family = family

    def sandbox(self, intercept: Interceptor, on_hook: Any = None) -> Sandbox:
        sandbox = super().sandbox(intercept, on_hook)
        self.family.install(sandbox.modules)
        return sandbox


class PathFinder:
    """In a `repair`, two varying sizes that broadcast have to be equal."""

    def __init__(
        self, family: Family, target: Target, budget: Budget | None = None, *, repair: bool = False
    ) -> None:
        self.engine = Engine(_FamilySubject(family, target, budget))
        self.family, self.target, self.repair = family, target, repair
        self.most_paths = _MOST_PATHS_IN_A_REPAIR if repair else _MOST_PATHS
        self.sizes = {name: (size, size) for name, size in target.point.items()}
        self.hull: dict[str, Interval] = family.hull | self.sizes
        self.waiting: deque[_Start] = deque()
        self.found: list[PathNeeds] = []
        self.gap: str | None = None  # why those found may not be all

    def follow(
        self, deadline: float, *, watch: Collection[str] = (), with_ranges: bool = False
    ) -> Obstacle | None:
        """Follows at least one path, and more until `deadline`.

        `with_ranges` puts the unknowns into the records' regions, where the geometry reads them.
        """
        hull = self.hull if with_ranges else self.sizes
        lines = {name: Line.between(*ends) for name, ends in hull.items()}
        domain = Region.box(tuple(lines), lines)
        end = max(deadline, time.monotonic()) + self.engine.budget.seconds
        options: Any = {"explore": partial(self._explore, deadline), "record": True, "merge": False}
        ended = self.engine.trace(domain, deadline=end, watch=watch, **options)
        return ended if isinstance(ended, Obstacle) else None

    def _explore(self, deadline: float, tracer: Tracer, trace: Trace) -> Trace:
        self.found, self.gap, self.waiting = [], None, deque()
        self._take(tracer, trace.domain, _Start(), preferred_point(self.family))
        if not self.waiting:
            return trace
        oracle = Oracle(self.family.hull, deadline)
        oracle.script.hull |= self.sizes
        try:
            while self.waiting:
                if len(self.found) >= self.most_paths or time.monotonic() > deadline:
                    raise OutOfTime
                start = self.waiting.popleft()
                if (guide := oracle.find(start.conditions)) is not None:
                    self._take(tracer, trace.domain, start, guide)
        except (Unproved, OutOfTime):
            self.gap = "the unknowns choose among too many paths through forward"
        return trace

    def _take(self, tracer: Tracer, domain: Region, start: _Start, guide: Point) -> None:
        run = _Collector(self, tracer, Trace(domain, Solver()), start, guide | self.target.point)
        self.found.append(run.path)
        tracer.follow(run)
        if run.crashed and run.is_plausible:  # the symbols themselves may be the cause
            last = run.path.needs[-1]
            self.gap = f"{last.reason.format()}, at {last.site}"
        self.gap = self.gap or run.trace.stand_in


def preferred_point(family: Family) -> Point:
    """The values nearest to those that the model has now."""
    return {
        name: min(max(value, unknown.values[0]), unknown.values[-1]) - unknown.shift
        for unknown in family.unknowns
        for name, value in zip(unknown.symbols, unknown.preferred, strict=True)
    }


class _Collector(Run):
    """Writes down what the rules require, where its base class would solve it."""

    def __init__(
        self, finder: PathFinder, tracer: Tracer, trace: Trace, start: _Start, guide: Point
    ) -> None:
        fork = Fork(trace.domain, True, start.data_choices)
        super().__init__(tracer, trace, Scope(""), fork)
        self.path, self.start, self.at_guide = PathNeeds(trace, []), start, Valuation(guide)
        self.finder, self.crashed = finder, False
        self._sides = set(start.sides)
        self._facts: dict[Truth, None] = {}
        self._bounds: dict[Expr, Interval] = {}  # these hold only where the facts do
        self._steps_read = 0

    @property
    def is_plausible(self) -> bool:
        """Whether the guide itself got this far."""
        return all(map(self.at_guide, self._facts))

    def _ends(self, value: Dim) -> Interval:
        self._read_steps()
        return bounds(value, self.finder.hull, self._bounds)

    def _read_steps(self) -> None:
        """No size is negative, and a sliding window has a position: intervals cannot see that."""
        steps = self.trace.steps
        for step in steps[self._steps_read :]:
            for axis, size in enumerate(step.outputs[0]):
                if isinstance(size, Expr):
                    low, high = bounds(size, self.finder.hull, self._bounds)
                    self._bounds[size] = min(max(low, int(axis in step.windows)), high), high
        self._steps_read = len(steps)

    def _known(self, condition: Truth) -> bool | None:
        if isinstance(condition, bool):
            return condition
        if condition in self._facts:
            return True
        if isinstance(condition, All | AnyOf):
            decisive = isinstance(condition, AnyOf)
            verdicts = [self._known(member) for member in condition.members]
            return decisive if decisive in verdicts else None if None in verdicts else not decisive
        if negate(condition) in self._facts:
            return False
        self._read_steps()
        return decide(condition, self.finder.hull, self._bounds)

    def _learn(self, need: Need) -> None:
        self.path.needs.append(need)
        self._facts[need.condition] = None
        if isinstance(need.condition, All):
            self._facts |= dict.fromkeys(need.condition.members)

    def holds(self, condition: Truth) -> bool:
        return self._known(condition) is True

    def settled(self, value: Expr) -> Dim:
        return value

    def example_of(self, value: Expr | Ratio) -> Any:
        return self.at_guide(value.recipe if isinstance(value, Ratio) else value)

    def require(
        self,
        condition: Truth,
        reason: str,
        values: Any,
        axis: int | None,
        certain: bool,
        concern: Concern,
    ) -> None:
        if self.finder.repair and isinstance(condition, AnyOf) and len(values) == 2:
            varying = all(isinstance(value, Expr) for value in values)
            condition = eq(*values) if varying and eq(*values) in condition.members else condition
        known = self.branch(condition) if frames.inside_try() else self._known(condition)
        if known is None:
            self._learn(Need(condition, self.site(), reason, values))
        elif not known:
            cut = Cut(condition, reason, values, self.site(), self.region, axis, certain)
            raise self.rejection(replace(cut, step=self.step, concern=concern))

    def branch(self, condition: Truth) -> bool:
        taken = self._known(condition)
        if taken is None:
            taken = bool(self.at_guide(condition))
            side = condition if taken else negate(condition)
            if side not in self._sides:
                self._leave(negate(side), self.data_choices)
                self._sides.add(side)
            self._learn(Need(side, self.site("")))
        self.last_test, self.after_data_test = condition if taken else negate(condition), False
        return taken

    def _leave(self, side: Truth, data_choices: Any) -> None:
        conditions = tuple({**dict.fromkeys(self.start.conditions), **self._facts, side: None})
        sides = frozenset({*self._sides, side})
        self.finder.waiting.append(_Start(conditions, sides, data_choices))

    def postpone(self, fork: Fork) -> None:
        self._leave(True, fork.data_choices)

    def pin(self, value: Dim, reason: str = "") -> int:
        number = int(self.at_guide(value))
        self.branch(eq(value, number))
        return number

    def died(self, error: BaseException) -> None:
        self.crashed = not self.is_failure(error) and not frames.origin_of(error)[1]
        self.on_stand_in = False
        super().died(error)
        cut = self.trace.cuts[-1] if self.trace.cuts else None
        reason = plain_sizes(cut.reason) if cut else "a check on the data fails"
        site, values = (cut.site, cut.values) if cut else (self.site(""), ())
        self.path.needs.append(Need(False, site, reason, values))

    def is_fixed(self, dim: Dim) -> bool:
        return isinstance(dim, int) or not dim.names & self.finder.sizes.keys()
