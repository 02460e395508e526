"""Narrowing a region of sizes by a condition."""

import math
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import reduce
from itertools import islice, product
from typing import Any

from sizesolver.algebra.bounds import bounds, decide
from sizesolver.algebra.evaluate import evaluate, subexpressions, substitute
from sizesolver.algebra.expr import (
    Choice,
    Computed,
    Dim,
    Expr,
    Floor,
    Node,
    Symbol,
    factorise,
    is_arbitrary,
    summands,
)
from sizesolver.algebra.logic import All, AnyOf, Compare, Condition, Truth, all_of, at_least, eq
from sizesolver.algebra.normal import normalise
from sizesolver.algebra.recipes import as_power, is_logarithm, is_root, power
from sizesolver.sets.line import Line
from sizesolver.sets.pattern import TooIntricate
from sizesolver.sets.region import UNRELATED, Region
from sizesolver.solver import search, smt
from sizesolver.solver.lemmas import Lemma
from sizesolver.solver.one_name import solve_one_name
from sizesolver.solver.products import lower

_LONGEST_MIXED_PERIOD = 60
_MOST_POINTS = 1000
_MOST_QUOTIENTS = 16
_MOST_STAIRS = {">=": 24, "==": 256, "!=": 256}


class Solver:
    """Solves conditions by arithmetic, and keeps each step as a lemma to prove."""

    def __init__(self, deadline: float = math.inf) -> None:
        self.deadline = deadline  # on the monotonic clock
        self.lemmas: list[Lemma] = []
        self._within_step = False
        self._on_axis: dict[tuple[Line, Condition], Line] = {}
        self._solved: dict[Condition, tuple[Region, Region]] = {}
        self._lines: dict[Compare, list[tuple[int, float, Line]]] = {}  # each for a range of sizes

    def restrict(self, region: Region, truth: Truth) -> Region:
        """The sizes in `region` that satisfy `truth`: the very same object if all do.

        Raises TooIntricate if they have no closed form.
        """
        verdict = decide(truth, region.hull, region.known_bounds)
        if verdict is not None or not region:
            return region if verdict else Region(region.names, [])
        assert isinstance(truth, Condition)
        if is_arbitrary(truth):
            raise TooIntricate("the question is about a count that the data decides")
        before, after = self._solved.get(truth, (None, region))
        if before is region:
            return after
        if before is not None and not before.related and not region - before:
            narrowed = region if after is before else region & after
        else:
            before, narrowed = None, self._narrow(region, truth)
        if narrowed.related and narrowed != region:
            narrowed = search.pruned(narrowed)
            if not search.pruned(region - narrowed):
                narrowed = region
        if narrowed == region:
            narrowed = region
        if before is None:
            self._solved[truth] = region, narrowed
        return narrowed

    def outside(self, region: Region, part: Region) -> Region:
        """`region` without `part`."""
        return search.pruned(region - part)

    def resolve(self, region: Region) -> Region:
        """The same set, with its relations solved again now that the grids are smaller."""
        parts = [
            self._narrow(Region(region.names, [(UNRELATED, grid)]), all_of(*relations))
            for relations, grid in region.cases.items()
        ]
        return search.pruned(Region.union(region.names, parts))

    def rebuilt(
        self, region: Region, values: Mapping[Any, Dim], axes: Sequence[str], names: tuple[str, ...]
    ) -> Region:
        """Over `names`, with `values` put into the relations, and each box's lines on `axes`."""
        parts = []
        for relations, box in region.boxes():
            whole = Region.box(names, dict(zip(axes, box, strict=True)))
            parts.append(reduce(self.restrict, [substitute(r, values) for r in relations], whole))
        return Region.union(names, parts)

    def holds(self, region: Region, truth: Truth) -> bool:
        """Whether all of `region` is known to satisfy `truth`."""
        verdict = decide(truth, region.hull, region.known_bounds)
        if verdict is not None:
            return verdict
        if not all(evaluate(truth, point) for point in search.samples(region)):
            return False
        with suppress(TooIntricate):
            return self.restrict(region, truth) is region
        return False

    def prove(self) -> None:
        """Confirm every step so far. Raises Unproved."""
        lemmas, self.lemmas = self.lemmas, []
        smt.prove(lemmas, self.deadline)

    def _narrow(self, region: Region, truth: Truth) -> Region:
        verdict = decide(truth, region.hull, region.known_bounds)
        if verdict is not None or not region:
            return region if verdict else Region(region.names, [])
        assert isinstance(truth, Condition)
        if len(truth.names) > 1 or not truth.linear or self._within_step:
            return self._narrow_by_kind(region, truth)
        (name,) = truth.names
        before = region.axis(name)
        if _mixes_moduli(truth, before):  # Z3 is given one comparison at a time, on an interval
            if not isinstance(truth, Compare):
                return self._narrow_by_kind(region, truth)
            before = Line.between(*before.ends)
        after = self._solve_on_axis(name, region.names[0], before, truth)
        return region if after == before else region.within({name: after})

    def _solve_on_axis(self, name: str, axis: str, before: Line, condition: Condition) -> Line:
        """Under the name `axis` for all axes, so that H and W share their work and their lemmas."""
        if name != axis:
            condition = substitute(condition, {Symbol(name): Symbol(axis)})
        key = before, condition
        if key not in self._on_axis:
            region = Region.box((axis,), {axis: before})
            self._within_step = True  # its lemma covers the sub-steps
            try:
                after = self._narrow_by_kind(region, condition)
            finally:
                self._within_step = False
            self.lemmas.append(Lemma(region, condition, after))
            self._on_axis[key] = after.axis(axis)
        return self._on_axis[key]

    def _narrow_by_kind(self, region: Region, condition: Condition) -> Region:
        if isinstance(condition, All):
            return reduce(self._narrow, condition.members, region)
        if isinstance(condition, AnyOf):
            parts, rest = [], region
            for member in condition.members:
                parts.append(self._narrow(rest, member))
                if parts[-1] and not parts[-1].related and not condition.linear:
                    rest -= parts[-1]
            return Region.union(region.names, parts)
        assert isinstance(condition, Compare)
        if time.monotonic() > self.deadline:
            raise TooIntricate("solving takes longer than the time budget")
        try:
            return self._narrow_simplified(region, condition)
        except TooIntricate:
            # Such as H*W % isqrt(H*W) == 0, which has no pattern even along one axis.
            unknown = [node for node in subexpressions(condition) if isinstance(node, Computed)]
            is_relation = len(condition.names) > 1 and normalise(condition) is condition
            if not (is_relation and unknown and all(map(is_root, unknown))):
                raise
            return region.subject_to(condition)

    def _narrow_simplified(self, region: Region, condition: Compare) -> Region:
        fixed = {Symbol(name): low for name, (low, high) in region.hull.items() if low == high}
        simpler = substitute(condition, fixed) if fixed else condition
        if simpler is condition:
            simpler = normalise(condition)
        if simpler is not condition:
            return self._narrow(region, simpler)
        return self._narrow_by_comparison(region, condition)

    def _narrow_by_comparison(self, region: Region, comparison: Compare) -> Region:
        if not comparison.linear and len(comparison.names) > 1 and _has_few_points(region):
            return _point_by_point(region, comparison)
        for node in subexpressions(comparison):
            cases = self._cases_of(region, node)
            if cases is None and isinstance(node, Computed):
                cases = self._computed_cases(region, node, comparison)
            if cases is not None:
                parts = [self._narrow(p, substitute(comparison, {node: v})) for p, v in cases]
                return Region.union(region.names, parts)
        if not comparison.linear:
            lowered = lower(comparison, lambda truth: self.holds(region, truth))
            if lowered is not None:
                return self._narrow(region, lowered)
        if len(comparison.names) == 1:
            (name,) = comparison.names
            return region.within({name: self._line_of(comparison, *region.hull[name])})
        if len(boxes := region.split()) > 1:
            return Region.union(region.names, [self._narrow(box, comparison) for box in boxes])
        stairs = self._stairs(region, comparison)
        return region.subject_to(comparison) if stairs is None else stairs

    def _line_of(self, comparison: Compare, low: int, high: float) -> Line:
        """Bisecting a logarithm or a root is slow, and each path asks the same of fewer sizes."""
        if comparison.linear:
            return solve_one_name(comparison, low, high)
        known = self._lines.setdefault(comparison, [])
        for least, most, line in known:
            if least <= low and high <= most:
                return line
        known.append((low, high, line := solve_one_name(comparison, low, high)))
        return line

    def _cases_of(self, region: Region, node: Node) -> list[tuple[Region, Dim]] | None:
        """The parts of `region` on which a choice, or a quotient of two sizes, is simpler."""
        if isinstance(node, Choice):
            chosen = self._narrow(region, node.test)
            cases = [(chosen, node.then), (region - chosen, node.otherwise)]
            return [(part, value) for part, value in cases if part]
        if not isinstance(node, Floor) or isinstance(node.divisor, int):
            return None
        far = evaluate(node, {name: min(high, 10**9) for name, (_, high) in region.hull.items()})
        if abs(far) > 10**4 or not self.holds(region, at_least(node.divisor, 1)):
            return None
        cases = []
        for _ in range(_MOST_QUOTIENTS):
            if not (points := search.samples(region)):
                break
            quotient = evaluate(node, points[0])
            rest = node.dividend - quotient * node.divisor
            part = self._narrow(region, all_of(at_least(rest, 0), at_least(node.divisor - 1, rest)))
            if part.cases.keys() - region.cases.keys():  # one relation would turn into many
                return None
            cases.append((part, quotient))
            region -= part
        return None if region else cases

    def _computed_cases(
        self, region: Region, node: Computed, comparison: Compare
    ) -> list[tuple[Region, Dim]] | None:
        """Its one value, each of a logarithm that meets another, or a divided power's lowest."""
        cases: list[tuple[Truth, Dim]]
        terms = [term for term, _ in summands(comparison.gap)[1]]
        low, high = bounds(node, region.hull)
        if low == high:
            return [(region, low)]
        if len(terms) > 1 and all(is_logarithm(term) and len(term.names) == 1 for term in terms):
            if node not in terms or high - low == math.inf:
                return None
            cases = [(eq(node, value), value) for value in range(low, high + 1)]
        elif (found := as_power(node)) and (count := _factors_wanted(comparison, node, found.base)):
            base, exponent = found.base, found.exponent
            if not self.holds(region, exponent >= 0):
                return None
            cases = [(eq(exponent, value), base**value) for value in range(count)]
            cases += [(exponent >= count, base**count * power(base, exponent - count))]  # type: ignore[operator]
        else:
            return None
        return [(part, value) for test, value in cases if (part := self._narrow(region, test))]

    def _stairs(self, box: Region, comparison: Compare) -> Region | None:
        """Solve `h*w > 1` or `h + w == 9` value by value, if a few values of one part settle it."""
        most = _MOST_STAIRS[comparison.operator]
        for part in _one_name_parts(comparison):
            low, high = bounds(part, box.hull)
            if low == -math.inf:
                continue
            top = min(high, low + most)
            beyond = self._narrow(box, at_least(part, top + 1))
            verdict = decide(comparison, beyond.hull) if beyond else False
            if verdict is None or (not beyond and high - low > 8):
                continue
            steps, rest = [], box
            for value in range(low, top + 1):
                if not rest or decide(comparison, rest.hull) is not None:
                    break
                step = self._narrow(rest, eq(part, value))
                steps.append(self._narrow(step, substitute(comparison, {part: value})))
                rest -= step
            return Region.union(box.names, [*steps, self._narrow(rest, comparison)])
        return None


def _factors_wanted(comparison: Compare, node: Computed, base: int) -> int:
    """How many factors `base` of the power `node` would let some division come out even."""
    for floor in subexpressions(comparison):
        if isinstance(floor, Floor) and isinstance(divisor := floor.divisor, int):
            terms = [term for term, _ in summands(floor.dividend)[1]]
            if any(node in factorise(term)[1] for term in terms):
                counts = range(1, divisor.bit_length() + 1)
                if count := next((n for n in counts if base**n % divisor == 0), 0):
                    return count
    return 0


def _has_few_points(region: Region) -> bool:
    counts = (math.prod(line.count() for line in box) for _, box in region.boxes())
    return region.finite and sum(counts) <= _MOST_POINTS


def _point_by_point(region: Region, comparison: Compare) -> Region:
    """The sizes that satisfy `comparison`, with no relation left between the names."""
    names, rows = region.names, []
    for relations, box in region.boxes():
        condition = all_of(*relations, comparison)
        for start in product(*box[:-1]):
            points = (dict(zip(names, (*start, size), strict=True)) for size in box[-1])
            kept = [point[names[-1]] for point in points if evaluate(condition, point)]
            lines = [Line.only(size) for size in start]
            lines.append(Line.of_runs((size, size + 1) for size in kept))
            rows.append(Region.box(names, dict(zip(names, lines, strict=True))))
    return Region.union(names, rows)


def _mixes_moduli(condition: Condition, line: Line) -> bool:
    """Whether a proof must combine remainders by unlike numbers, which takes Z3 minutes."""
    floors = [node for node in subexpressions(condition) if isinstance(node, Floor)]
    moduli = [floor.divisor for floor in floors if isinstance(floor.divisor, int)]
    common = math.lcm(line.tail.period, *moduli)
    return common > _LONGEST_MIXED_PERIOD and common & (common - 1) > 0


def _one_name_parts(node: Any) -> list[Expr]:
    """The largest subexpressions that each depend on one name."""
    if len(node.names) == 1:
        return [node] if node.linear and isinstance(node, Expr) else []
    return list(islice((found for part in node.parts for found in _one_name_parts(part)), 4))
