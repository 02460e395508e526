"""Holding a built model against the goal: in torch at one size, and by `solve` for all sizes."""

import math
import time
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from torch import nn

from sizesolver.budget import Budget
from sizesolver.commands.design.encoding import OUT_OF_TIME
from sizesolver.commands.design.family import Family
from sizesolver.commands.design.paths import PathFinder, Valuation
from sizesolver.commands.design.targets import Shapes, Target
from sizesolver.engine.engine import Engine, Obstacle
from sizesolver.engine.question import Question
from sizesolver.engine.where import BoundWhere, Given
from sizesolver.errors import UndecidedError
from sizesolver.frontends.python.real_run import RealRun, Sizes
from sizesolver.ir.records import Need
from sizesolver.sets.region import Region
from sizesolver.solver import search
from sizesolver.spelling import one_line


class Trial(NamedTuple):
    """`known` holds the values that `model` was built with."""

    model: nn.Module
    goal: Question
    known: Given
    budget: Budget
    deadline: float = math.inf  # for `at`

    def at(self, target: Target, *, run: bool = True) -> tuple[list[Sizes], str | None]:
        """The outputs, and the fault if any. Torch runs, unless the trace already shows one.

        Without `run`, a trace that assumes nothing is enough, and gives no outputs.
        """
        goal, spec, given = self.goal, target.specs[0], {**target.labels, **self.known}
        finder = PathFinder(Family(self.model), target, self.budget)
        engine, point = finder.engine, tuple(target.point.values())
        obstacle = finder.follow(self.deadline - self.budget.seconds, watch=goal.watched)
        if (left := self.deadline - time.monotonic()) <= 0:
            raise UndecidedError(OUT_OF_TIME)
        engine.subject.budget = replace(self.budget, seconds=min(self.budget.seconds, left))
        obstacle = obstacle or (Obstacle(finder.gap) if finder.gap else None)
        if obstacle is None:
            trace, needs = next((p for p in finder.found if p.trace.outputs), finder.found[0])
            asked = chain(goal.needs(trace, spec, given), goal.geometry_needs(trace, spec))
            if fault := _fault(chain(needs, asked), target):
                return [], fault
            if not (run or trace.assumptions or trace.doubts):
                return [], None
            if not isinstance(confirmed := engine.confirm(point, trace), Obstacle):
                return _finished(confirmed, target).outputs, None
            obstacle = confirmed
        if goal.needs_steps:
            raise UndecidedError(f"what each output sees is not known: {obstacle.words}")
        real = _finished(engine.run(point, watch=goal.watched), target)
        if real.site is not None:
            return [], f"{real.site}: {one_line(real.error)}"
        return real.outputs, _fault(goal.needs(engine.as_trace(point, real), spec, given), target)

    def everywhere(
        self, specs: Shapes, domain: Region, beyond: int
    ) -> tuple[Target | None, int | None]:
        """A size that is missed, preferably past `beyond`; or the limit, if there is no proof."""
        goal, labels = self.goal, Target.at(specs, dict.fromkeys(domain.names, 1)).labels
        fixed = {name: size for name, size in labels.items() if name not in domain.names}
        where = [BoundWhere(where, {**fixed, **self.known}) for where in goal.where]
        questions = [Question(same_size=goal.same_size, where=[*where], lossless=goal.lossless)]
        questions += [Question(flatten=goal.flatten)] if goal.flatten else []
        limits = []
        for asked in questions:
            found = Engine.of(self.model, specs, budget=self.budget).decide(asked)
            checked = domain & found.selection.trace.domain
            missed = search.pruned(checked - found.selection.sizes)
            far = missed - Region.up_to(domain.names, beyond) if beyond else missed
            if (point := search.member(search.pruned(far)) or search.member(missed)) is not None:
                return Target.at(specs, dict(zip(domain.names, point, strict=True))), None
            if found.limit is not None and search.pruned(domain - checked):
                limits.append(found.limit)
        return None, min(limits, default=None)


def _fault(needs: Iterable[Need], target: Target) -> str | None:
    at_target = Valuation(target.point)
    unmet = next((need for need in needs if not at_target(need.condition)), None)
    return unmet and f"{unmet.site}: {unmet.reason.format(*map(at_target, unmet.values))}"


def _finished(run: RealRun, target: Target) -> RealRun:
    if run.skipped:
        raise UndecidedError(f"running {target} in torch {run.skipped}")
    return run
