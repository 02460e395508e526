"""Holding a built model against the goal: in torch at one size, and by `solve` for all sizes."""

from __future__ import annotations

import math
from typing import NamedTuple

from torch import nn

from sizesolver.designing.family import Family
from sizesolver.designing.goal import BoundWhere, Goal, Known
from sizesolver.designing.paths import PathTracer, Valuation
from sizesolver.designing.targets import Shapes, Target
from sizesolver.errors import UndecidedError
from sizesolver.sets.region import Region
from sizesolver.solver import search
from sizesolver.solving.budget import Budget
from sizesolver.solving.fallbacks import runs_as_trace
from sizesolver.solving.question import Question
from sizesolver.solving.solve import answer
from sizesolver.solving.validation import Validator
from sizesolver.trace.context import NeedsLimit, OutOfTime, Untraceable
from sizesolver.trace.real_run import Sizes, run_model
from sizesolver.trace.records import Trace
from sizesolver.trace.subject import Subject


class Outcome(NamedTuple):
    outputs: list[Sizes]
    fault: str | None = None


def try_at(model: nn.Module, target: Target, goal: Goal, known: Known, budget: Budget) -> Outcome:
    """Run the model in torch, if its trace does not already show it to fail."""
    tracer = PathTracer(Family(model), target, watch=goal.watched)
    subject = Subject(model, tracer.subject.specs, budget=budget)
    point, at_target = tuple(target.point.values()), Valuation(target.point)
    try:
        paths = tracer.paths(math.inf)
        path = next((p for p in paths.found if p.trace.outputs), paths.found[0])
        if paths.gap or path.trace.stand_in:
            raise Untraceable(paths.gap or path.trace.stand_in)
        trace, needs = path.trace, path.needs
        if trace.outputs and all(at_target(need.condition) for need in needs):
            needs += (*goal.needs(trace, target, known), *goal.geometry_needs(trace, target))
        if all(at_target(need.condition) for need in needs):
            run = Validator(subject, trace, budget).run(point)
            if run.skipped:
                raise UndecidedError(f"running {target} in torch {run.skipped}")
            return Outcome(run.outputs)
    except (Untraceable, NeedsLimit, OutOfTime) as signal:
        if goal.needs_steps:
            raise UndecidedError(f"what each output sees is not known: {signal}") from None
        trace = _real_trace(subject, point, goal)
        if not trace.outputs:
            return Outcome([], f"{trace.cuts[0].site}: {trace.cuts[0].reason.format()}")
        needs = list(goal.needs(trace, target, known))
    for need in needs:
        if not at_target(need.condition):
            return Outcome([], f"{need.site}: {need.reason.format(*map(at_target, need.values))}")
    return Outcome(trace.outputs[0].shapes)  # type: ignore[arg-type]


def _real_trace(subject: Subject, point: tuple[int, ...], goal: Goal) -> Trace:
    """A second, larger run shows which of a reshape's sizes follow the input."""
    runs = {point: run_model(subject, point, goal.watched, every_draw=True)}
    runs[point].refuse_unsuitable_inputs()
    if runs[point].skipped:
        raise UndecidedError(f"a run in torch {runs[point].skipped}")
    if any(reshape.target[:1] == (-1,) for reshape in runs[point].reshapes):
        larger = tuple(2 * size for size in point)
        runs[larger] = run_model(subject, larger, goal.watched)
    trace = runs_as_trace(subject.names, runs, 2 * max(point, default=1))
    for name in ("outputs", "results", "flattens", "spills"):
        setattr(trace, name, [item for item in getattr(trace, name) if point in item.region])
    return trace


class Coverage(NamedTuple):
    missed: Target | None  # a size that the model does not serve
    limit: int | None  # how far it was checked, where there is no proof


def try_everywhere(
    model: nn.Module,
    specs: Shapes,
    domain: Region,
    goal: Goal,
    known: Known,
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
        found = answer(Subject(model, specs), asked, False, budget)
        checked = domain & found.narrowing.trace.domain
        missed = search.pruned(checked - found.sizes.region)
        far = missed - Region.up_to(domain.names, beyond) if beyond else missed
        if (point := search.member(search.pruned(far)) or search.member(missed)) is not None:
            return Coverage(Target.at(specs, dict(zip(domain.names, point, strict=True))), None)
        if found.limit is not None and search.pruned(domain - checked):
            limits.append(found.limit)
    return Coverage(None, min(limits, default=None))
