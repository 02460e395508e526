"""A condition as it is shown to people: in its simplest form, and only where it is true."""

import math
import operator
from collections import defaultdict
from contextlib import suppress

from sizesolver.algebra.evaluate import subexpressions, substitute
from sizesolver.algebra.expr import Computed, Condition, Dim, Expr, summands
from sizesolver.algebra.logic import (
    All,
    AnyOf,
    Compare,
    Truth,
    all_of,
    any_of,
    compare,
)
from sizesolver.algebra.normal import normalise
from sizesolver.algebra.printing import shortest
from sizesolver.errors import UndecidedError
from sizesolver.sets.membership import line_condition
from sizesolver.sets.region import Region
from sizesolver.solver.solver import Solver

_MOST_RUNS_TO_RESTATE = 8


def always(region: Region, condition: Truth) -> bool:
    """Whether every size in `region` is known to meet `condition`."""
    with suppress(UndecidedError):
        return not region or Solver().holds(region, condition)
    return False


def simplest(condition: Truth) -> Truth:
    """An equivalent that is no longer. An equation in products, as for a flatten, stays."""
    if not isinstance(condition, Condition):
        return condition
    if len(condition.names) == 1 and condition.linear:
        return shortest(_solved(condition), condition)
    if isinstance(condition, All | AnyOf):
        join = all_of if isinstance(condition, All) else any_of
        alike: dict[object, list[Condition]] = defaultdict(list)
        for member in condition.members:
            alike[member.names if len(member.names) == 1 and member.linear else member] += [member]
        return join(*(simplest(join(*members)) for members in alike.values()))
    assert isinstance(condition, Compare)
    if condition.linear:
        return shortest(condition, _gathered(condition), normalise(condition))
    return shortest(condition, _gathered(_without_corrections(condition)))


def _solved(condition: Condition) -> Truth:
    (name,) = condition.names
    with suppress(UndecidedError):
        line = Solver().restrict(Region.box((name,), {}), condition).axis(name)
        few = all(len(pattern.runs) <= _MOST_RUNS_TO_RESTATE for pattern in line.patterns)
        if few and isinstance(solved := line_condition(name, line), Condition):
            return solved
    return condition


def _without_corrections(comparison: Compare) -> Truth:
    """A rounded float is kept as `exact - (exact - rounded)`, which reads better as `rounded`."""
    opened: dict[Expr, Dim] = {}
    for node in subexpressions(comparison):
        match node:
            case Computed(recipe=(operator.sub, int() | Expr() as exact, tuple() as rounded)):
                opened[node] = exact - Computed(rounded, -math.inf, math.inf)
    return substitute(comparison, opened) if opened else comparison


def _gathered(condition: Truth) -> Truth:
    """With its numbers on one side."""
    if not isinstance(condition, Compare):
        return condition
    stray = summands(condition.right if isinstance(condition.left, int) else condition.left)[0]
    return compare(condition.operator, condition.left - stray, condition.right - stray)
