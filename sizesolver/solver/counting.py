"""Counting the members of a finite region without listing them."""

import math
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import product

from sizesolver.algebra.bounds import decide
from sizesolver.algebra.evaluate import evaluate, substitute
from sizesolver.algebra.expr import Dim, Product, Sum, Symbol
from sizesolver.algebra.logic import All, Compare, Condition, Truth, all_of, any_of
from sizesolver.errors import UndecidedError
from sizesolver.sets.grid import Box
from sizesolver.sets.line import Line
from sizesolver.sets.pattern import TooIntricate
from sizesolver.sets.region import UNRELATED, Region
from sizesolver.solver.search import LARGEST_FINITE
from sizesolver.solver.solver import Solver

_FEW_POINTS = 24
_FEW_ROWS = 1024


def count(region: Region, seconds: float) -> int:
    """Boxes are halved until bounds settle their relations, or one row is left to solve."""
    names, deadline = region.names, time.monotonic() + seconds
    if not region.finite:
        region &= Region.up_to(names, LARGEST_FINITE)
    total, pending = 0, list(_disjoint_boxes(region))
    while pending:
        box, truth = pending.pop()
        if (found := _at_once(names, box, truth, deadline)) is not None:
            total += found
        elif time.monotonic() > deadline:
            raise UndecidedError(f"counting these sizes takes over {seconds:g} s, the time budget")
        else:
            pending += [(half, truth) for half in _halves(names, box, truth)]
    return total


def _disjoint_boxes(region: Region) -> Iterator[tuple[Box, Truth]]:
    """The cases of a region may overlap. These do not: each has what its members satisfy."""
    cells: list[tuple[Region, Truth]] = []
    for relations, grid in region.cases.items():
        new, holds = Region(region.names, [(UNRELATED, grid)]), all_of(*relations)
        parts = [(new - Region.union(region.names, [cell for cell, _ in cells]), holds)]
        for cell, truth in cells:
            parts += [(cell & new, any_of(truth, holds)), (cell - new, truth)]
        cells = [part for part in parts if part[0]]
    return ((box, truth) for cell, truth in cells for _, box in cell.boxes())


def _at_once(names: tuple[str, ...], box: Box, truth: Truth, deadline: float) -> int | None:
    lines = dict(zip(names, box, strict=True))
    verdict = decide(truth, {name: line.ends for name, line in lines.items()})
    if verdict is not None:
        return _points(*box) * verdict
    assert isinstance(truth, Condition)
    related = {name: lines.pop(name) for name in names if name in truth.names}
    copies = _points(*lines.values())
    if _points(*related.values()) <= _FEW_POINTS:
        return copies * sum(evaluate(truth, point) for point in _each_point(related))
    longest = max(related, key=lambda name: related[name].count())
    others = {name: line for name, line in related.items() if name != longest}
    if _points(*others.values()) <= _FEW_ROWS and (gaps := _straight_gaps(truth, longest)):
        rows = _each_point(others)
        return copies * sum(_on_row(gaps, row, longest, related[longest]) for row in rows)
    fixed = {name: line.ends[0] for name, line in related.items() if line.ends[0] == line.ends[1]}
    if len(related) - len(fixed) == 1:
        (name,) = related.keys() - fixed.keys()
        simpler = substitute(truth, {Symbol(other): size for other, size in fixed.items()})
        with suppress(TooIntricate):
            row = Solver(deadline).restrict(Region.box((name,), {name: related[name]}), simpler)
            return copies * _points(row.axis(name))
    return None


def _straight_gaps(truth: Truth, name: str) -> list[Dim] | None:
    """Values `a*name + b` that are all 0 or more just where `truth` holds, if there are such."""
    gaps: list[Dim] = []
    for part in truth.members if isinstance(truth, All) else [truth]:
        if not isinstance(part, Compare) or part.operator == "!=":
            return None
        gap = part.left - part.right
        gaps += [gap, -gap] if part.operator == "==" else [gap]
    return gaps if all(_degree_in(name, gap) <= 1 for gap in gaps) else None


def _degree_in(name: str, value: Dim) -> float:
    if isinstance(value, int) or name not in value.names:
        return 0
    if isinstance(value, Sum):
        return max(_degree_in(name, term) for term, _ in value.terms)
    if isinstance(value, Product):
        return sum(_degree_in(name, factor) for factor in value.factors)
    return 1 if isinstance(value, Symbol) else math.inf


def _on_row(gaps: list[Dim], row: dict[str, int], name: str, line: Line) -> int:
    low, high = map(int, line.ends)
    for gap in gaps:
        offset = evaluate(gap, row | {name: 0})
        slope = evaluate(gap, row | {name: 1}) - offset
        if slope > 0:
            low = max(low, -(offset // slope))
        elif slope < 0:
            high = min(high, offset // -slope)
        elif offset < 0:
            return 0
    if low > high:
        return 0
    return high - low + 1 if line.solid else _points(line & Line.between(low, high))


def _each_point(lines: dict[str, Line]) -> Iterator[dict[str, int]]:
    return (dict(zip(lines, sizes, strict=True)) for sizes in product(*lines.values()))


def _points(*lines: Line) -> int:
    return math.prod(int(line.count()) for line in lines)


def _halves(names: tuple[str, ...], box: Box, truth: Truth) -> Iterator[Box]:
    """Bounds on products are tight once each axis spans a factor of two; then rows are cut out."""
    assert isinstance(truth, Condition)
    ends = {i: line.ends for i, line in enumerate(box) if names[i] in truth.names}
    ends = {i: (low, high) for i, (low, high) in ends.items() if low < high}
    axis = max(ends, key=lambda i: ends[i][1] / ends[i][0])
    low, high = ends[axis]
    middle = math.isqrt(low * int(high))
    if high <= 2 * low:
        axis = min(ends, key=lambda i: ends[i][1] - ends[i][0])
        low, high = ends[axis]
        middle = (low + int(high)) // 2
    for half in (Line.between(low, middle), Line.between(middle + 1, high)):
        yield *box[:axis], box[axis] & half, *box[axis + 1 :]
