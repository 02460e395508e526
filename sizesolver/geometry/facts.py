"""What can be shown about the sizes of a path, and so about the moves on it."""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction
from functools import cache, cached_property

from sizesolver.algebra.bounds import decide
from sizesolver.algebra.evaluate import evaluate
from sizesolver.algebra.expr import Dim, Expr, cancel, degree, factorise, product
from sizesolver.algebra.logic import Truth, all_of, either, eq, negate
from sizesolver.ir.moves import Axes, Link, Move, Plain, Slide, Taps, Whole
from sizesolver.sets.region import Region
from sizesolver.solver import search
from sizesolver.solver.solver import Solver

_MOST_NAMES_TO_SOLVE = 2


class Facts:
    """What is true of every size in `region`. A False from `holds` also means "not shown".

    Whoever reports what follows from them calls `confirm` first.
    """

    def __init__(self, region: Region, deadline: float = math.inf) -> None:
        self.region, self.solver = region, Solver(deadline)
        self._proved: Callable[[Truth], bool] = cache(self._prove)
        self.quotient: Callable[[Dim, Dim], Dim | None] = cache(self._quotient)

    def confirm(self) -> None:
        """Prove all that was shown so far. Raises UndecidedError."""
        self.solver.prove()

    def holds(self, truth: Truth) -> bool:
        return truth if isinstance(truth, bool) else self._proved(truth)

    def _prove(self, truth: Truth) -> bool:
        if isinstance(truth, bool) or len(truth.names) > _MOST_NAMES_TO_SOLVE:
            return bool(decide(truth, self.region.hull, self.region.known_bounds))
        return self.solver.holds(self.region, truth)

    def same(self, left: Dim, right: Dim) -> bool:
        if left == right or (degree(left) > 1 and self.quotient(left, right) == 1):
            return True
        return self.holds(eq(left, right))

    def _quotient(self, dividend: Dim, divisor: Dim) -> Dim | None:
        """None unless it is shown to be whole. Factor by factor, the proofs stay linear."""
        dividend, divisor = cancel(dividend, divisor)
        if divisor in (0, 1):
            return dividend if divisor == 1 else None
        (above, factors), (below, others) = factorise(dividend), factorise(divisor)
        number, left = Fraction(above, below), list(factors)
        for other in others:
            ratios = ((factor, self._ratio(factor, other)) for factor in left)
            if (match := next(((f, ratio) for f, ratio in ratios if ratio), None)) is None:
                return None
            left.remove(match[0])
            number *= match[1]
        parts: list[Dim] = []
        for factor in left:
            shared = math.gcd(number.denominator, *self._examples(factor))
            shared = shared if self.holds(eq(factor % shared, 0)) else 1
            parts.append(factor // shared)
            number *= shared
        return product([number.numerator, *parts]) if number.denominator == 1 else None

    def _ratio(self, left: Expr, right: Expr) -> Fraction | None:
        """The one number that `left / right` is at every size."""
        if left.names != right.names:
            return None
        pairs = zip(self._examples(left), self._examples(right), strict=True)
        ratio = next((Fraction(above, below) for above, below in pairs if below), None)
        holds = ratio and self.holds(eq(left * ratio.denominator, right * ratio.numerator))
        return ratio if holds else None

    def _examples(self, value: Expr) -> list[int]:
        return [int(evaluate(value, point)) for point in self._samples]

    @cached_property
    def _samples(self) -> list[dict[str, int]]:
        return search.samples(self.region)

    def settled(self, truth: Truth) -> Truth:
        return self.holds(truth) or (not self.holds(negate(truth)) and truth)

    def larger(self, left: Dim, right: Dim) -> Dim:
        if self.holds(left >= right):
            return left
        return right if self.holds(right >= left) else either(left >= right, left, right)

    def smaller(self, left: Dim, right: Dim) -> Dim:
        if self.holds(left <= right):
            return left
        return right if self.holds(right <= left) else either(left <= right, left, right)


def link_keeps_all(link: Link, facts: Facts) -> bool:
    """Whether every element of the input is shown to reach the output."""
    if isinstance(link, Axes):
        return all(keeps_all(move, facts) for _, move in link.moves)
    return link is not Whole.OPAQUE


def keeps_all(move: Move, facts: Facts) -> bool:
    """Whether every position is shown to reach the output."""
    if isinstance(move, Slide):
        return move.rolls or _covers(move, facts)
    if isinstance(move, Taps):
        return len({tap for taps in move.taps for tap in taps}) == move.size
    return move is not Plain.PICK


def _covers(slide: Slide, facts: Facts) -> bool:
    window, size, count, _ = slide
    kernel, stride, dilation, before = window[:4]
    if dilation == 1 or kernel == 1:
        if window.transposed:
            return facts.holds(all_of(before < kernel, (size - 1) * stride - before < count))
        end = (count - 1) * stride - before + kernel
        return all(map(facts.holds, (stride <= kernel, before >= 0, end >= size)))
    if window.transposed or stride != 1 or not isinstance(kernel, int):
        return False
    starts = (tap * dilation - before for tap in range(kernel))
    return any(facts.holds(all_of(start <= 0, start + count >= size)) for start in starts)
