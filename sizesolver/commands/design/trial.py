"""Holding a built model against the goal: in torch at one size, and by `solve` for all sizes."""

from __future__ import annotations

import math
from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple

from torch import nn

from sizesolver.budget import Budget
from sizesolver.commands.design.family import Family
from sizesolver.commands.design.paths import PathFinder, Paths, Valuation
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


class Outcome(NamedTuple):
    outputs: list[Sizes]
    fault: str | None = None


def try_at(
    model: nn.Module, target: Target, goal: Question, known: Given, budget: Budget
) -> Outcome:
    """Run the model in torch, if its trace does not already show it to fail."""
    finder = PathFinder(Family(model), target, budget=budget, watch=goal.watched)
    engine, spec, given = finder.engine, target.specs[0], {**target.labels, **known}
    point, at_target = tuple(target.point.values()), Valuation(target.point)

    def fault(needs: Iterable[Need]) -> Outcome | None:
        unmet = (need for need in needs if not at_target(need.condition))
        words = (f"{n.site}: {n.reason.format(*map(at_target, n.values))}" for n in unmet)
        return next((Outcome([], text) for text in words), None)

    paths = finder.paths(math.inf)
    obstacle = paths if isinstance(paths, Obstacle) else Obstacle(paths.gap or "")
    if isinstance(paths, Paths) and not paths.gap:
        path = next((p for p in paths.found if p.trace.outputs), paths.found[0])
        asked = chain(goal.needs(path.trace, spec, given), goal.geometry_needs(path.trace, spec))
        if outcome := fault(chain(path.needs, asked)):
            return outcome
        if not isinstance(confirmed := engine.confirm(point, path.trace), Obstacle):
            return Outcome(_finished(confirmed, target).outputs)
        obstacle = confirmed
    if goal.needs_steps:
        raise UndecidedError(f"what each output sees is not known: {obstacle.words}")
    real = _finished(engine.run(point, watch=goal.watched), target)
    if real.site is not None:
        return Outcome([], f"{real.site}: {one_line(real.error)}")
    return fault(goal.needs(engine.as_trace(point, real), spec, given)) or Outcome(real.outputs)


def _finished(run: RealRun, target: Target) -> RealRun:
    if run.skipped:
        raise UndecidedError(f"running {target} in torch {run.skipped}")
    return run


class Coverage(NamedTuple):
    missed: Target | None  # a size that the model does not serve
    limit: int | None  # how far it was checked, where there is no proof


def try_everywhere(
    model: nn.Module,
    specs: Shapes,
    domain: Region,
    goal: Question,
    known: Given,
    budget: Budget,
    beyond: int,
) -> Coverage:
    """Of the sizes that the model misses, one past `beyond` is preferred."""
    labels = Target.at(specs, dict.fromkeys(domain.names, 1)).labels
    fixed = {name: size for name, size in labels.items() if name not in domain.names}
    where = [BoundWhere(where, {**fixed, **known}) for where in goal.where]
    questions = [Question(same_size=goal.same_size, where=[*where], lossless=goal.lossless)]
    questions += [Question(flatten=goal.flatten)] if goal.flatten else []
    limits = []
    for asked in questions:
        found = Engine.of(model, specs, budget=budget).decide(asked)
        checked = domain & found.selection.trace.domain
        missed = search.pruned(checked - found.selection.sizes)
        far = missed - Region.up_to(domain.names, beyond) if beyond else missed
        if (point := search.member(search.pruned(far)) or search.member(missed)) is not None:
            return Coverage(Target.at(specs, dict(zip(domain.names, point, strict=True))), None)
        if found.limit is not None and search.pruned(domain - checked):
            limits.append(found.limit)
    return Coverage(None, min(limits, default=None))
