"""For an equation that no size meets, the nearest values that can be had."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

from sizesolver.algebra.evaluate import evaluate
from sizesolver.algebra.expr import Dim
from sizesolver.algebra.logic import Truth, all_of, at_least, eq
from sizesolver.engine.question import Question
from sizesolver.engine.selection import Selection
from sizesolver.engine.where import Where
from sizesolver.errors import UndecidedError
from sizesolver.ir.call import InputSpec
from sizesolver.sets.region import Region
from sizesolver.solver import search
from sizesolver.solver.solver import Solver


def nearest_for(
    where: Where, question: Question, selection: Selection, spec: InputSpec
) -> dict[int, Region]:
    """Among the sizes that meet the rest of the question. `where` has to be an equation."""
    assert where.equation is not None
    rest = replace(question, where=[other for other in question.where if other is not where])
    cases = Selection(selection.trace, spec, rest).axes_for(where)
    return nearest_values([(region, where.side(axes)) for region, axes in cases], where.equation[1])


def nearest_values(values: list[tuple[Region, Dim]], wanted: int) -> dict[int, Region]:
    """The nearest values below and above `wanted` that some size gives, with those sizes."""
    solver, found = Solver(), {}
    for sign in (-1, 1):
        with suppress(UndecidedError):
            gaps = [_least(solver, region, sign * (value - wanted)) for region, value in values]
            if any(gaps):
                best = wanted + sign * min(filter(None, gaps))
                parts = [solver.restrict(region, eq(value, best)) for region, value in values]
                found[best] = Region.union(parts[0].names, parts)
    return found


def _least(solver: Solver, region: Region, gap: Dim) -> int | None:
    """The least positive value of `gap` in `region`, by bisection."""

    def some(condition: Truth) -> int | None:
        point = search.member(solver.restrict(region, condition))
        return point and evaluate(gap, dict(zip(region.names, point, strict=True)))  # type: ignore[return-value]

    best = some(at_least(gap, 1))
    return best and search.lowest(
        lambda n: some(all_of(at_least(gap, 1), at_least(n, gap))), 1, best
    )
