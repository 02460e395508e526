"""The normal form of comparisons, so that equal ones are the same node."""

from __future__ import annotations

import math

from sizesolver.algebra.expr import Floor, from_summands, memoised, summands
from sizesolver.algebra.logic import Compare, Truth, all_of, at_least, compare, negate


@memoised
def normalise(comparison: Compare) -> Truth:
    """An equivalent condition: common divisors gone, a lone floor undone, no negative terms."""
    operator = comparison.operator
    constant, terms = summands(comparison.gap)
    shared = math.gcd(*[coefficient for _, coefficient in terms])
    if operator != ">=":
        if constant % shared:
            return operator == "!="
        if terms[0][1] < 0:
            shared = -shared
    constant //= shared
    terms = tuple((term, coefficient // shared) for term, coefficient in terms)
    term, sign = terms[0]
    if len(terms) == 1 and isinstance(term, Floor) and isinstance(term.divisor, int):
        # a//d == k exactly when k*d <= a <= k*d + d - 1
        first = -sign * constant * term.divisor
        low, high = (
            at_least(term.dividend, first),
            at_least(first + term.divisor - 1, term.dividend),
        )
        if operator == ">=":
            return low if sign > 0 else high
        return all_of(low, high) if operator == "==" else negate(all_of(low, high))
    left = from_summands(0, [(t, c) for t, c in terms if c > 0])
    right = from_summands(0, [(t, -c) for t, c in terms if c < 0])
    if isinstance(left, int):
        return compare(operator, constant, right)
    return compare(operator, left, right - constant)


@memoised
def opposite(relation: Compare) -> Compare:
    """The negation of a comparison in normal form, in normal form."""
    negated = normalise(negate(relation))
    assert isinstance(negated, Compare)
    return negated
