"""Rewriting comparisons of products into conditions on their factors, which Z3 can decide."""

from __future__ import annotations

from collections.abc import Callable
from fractions import Fraction

from sizesolver.algebra.expr import (
    Dim,
    Expr,
    Floor,
    Product,
    Sum,
    factorise,
    from_factors,
    from_summands,
    memoised,
    summands,
)
from sizesolver.algebra.logic import (
    Compare,
    Truth,
    all_of,
    any_of,
    at_least,
    compare,
    divides,
    eq,
    negate,
)
from sizesolver.algebra.proportions import growth_ratio
from sizesolver.sets.pattern import divisors

Holds = Callable[[Truth], bool]

_LARGEST_NUMBER_TO_FACTOR = 10**12


def lower(comparison: Compare, holds: Holds) -> Truth | None:
    """An equivalent condition with smaller products, where `holds` tells what is known."""
    gap = comparison.gap
    if isinstance(expanded := _expand(gap), int) or expanded.linear:
        return compare(comparison.operator, expanded, 0)
    if comparison.operator == ">=":
        number, factors = factorise(gap)
        for index, factor in enumerate(factors if len(factors) > 1 else ()):
            if holds(at_least(factor, 1)):
                return at_least(from_factors(number, factors[:index] + factors[index + 1 :]), 0)
        return _empty_product(gap, holds)
    for rewrite in (_zero_product, _fixed_product, _divisible_product, _paired_products):
        if (lowered := rewrite(gap, holds)) is not None:
            return lowered if comparison.operator == "==" else negate(lowered)
    return None


@memoised
def _expand(value: Dim) -> Dim:
    """`value` with its products multiplied out, so that identities cancel."""
    constant, terms = summands(value)
    total: Dim = constant
    for term, coefficient in terms:
        pieces: list[Dim] = [coefficient]
        for factor in term.factors if isinstance(term, Product) else [term]:
            number, parts = summands(_expand(factor) if isinstance(factor, Sum) else factor)
            addends = [number, *(part * weight for part, weight in parts)]
            pieces = [piece * addend for piece in pieces for addend in addends if addend != 0]
        if len(pieces) > 256:
            return value
        total = sum(pieces, total)
    return total


def _zero_product(gap: Expr, holds: Holds) -> Truth | None:
    """a*b == 0 when a == 0 or b == 0."""
    _, factors = factorise(gap)
    return any_of(*[eq(factor, 0) for factor in factors]) if len(factors) > 1 else None


def _empty_product(gap: Expr, holds: Holds) -> Truth | None:
    """With a, b >= 0, a*b >= 1 when both are, and -a*b >= 0 when either is 0."""
    constant, ((term, coefficient), *others) = summands(gap)
    if others or not isinstance(term, Product) or (coefficient, constant) not in ((1, -1), (-1, 0)):
        return None
    if not all(holds(at_least(factor, 0)) for factor in term.factors):
        return None
    filled = all_of(*[at_least(factor, 1) for factor in term.factors])
    return filled if coefficient > 0 else negate(filled)


def _split_off(factors: tuple[Expr, ...]) -> tuple[Expr, int, Dim]:
    """The first factor, its power, and the product of the others."""
    first = factors[0]
    return first, factors.count(first), from_factors(1, [f for f in factors if f is not first])


def _fixed_product(gap: Expr, holds: Holds) -> Truth | None:
    """a*b == 36 when (a, b) is a pair of divisors of 36."""
    constant, terms = summands(gap)
    term, coefficient = terms[0]
    if len(terms) > 1 or not isinstance(term, Product) or constant % coefficient:
        return None
    target = -constant // coefficient
    if abs(target) > _LARGEST_NUMBER_TO_FACTOR:
        return None
    first, power, rest = _split_off(term.factors)
    values = divisors(abs(target))
    if not holds(at_least(first, 0)):
        values += [-value for value in values]
    pairs = [(value, target // value**power) for value in values if target % value**power == 0]
    return any_of(*[all_of(eq(first, value), eq(rest, other)) for value, other in pairs])


def _divisible_product(gap: Expr, holds: Holds) -> Truth | None:
    """72 divides a*b when some divisor d of 72 divides a, and 72/d divides b."""
    for term, coefficient in summands(gap)[1]:
        if not (isinstance(term, Floor) and isinstance(term.divisor, int)):
            continue
        modulus = term.divisor
        _, factors = factorise(term.dividend)  # its number is coprime to the modulus
        remainder = term.dividend - modulus * term
        if len(factors) < 2 or gap * -modulus != remainder * coefficient:
            continue
        if modulus > _LARGEST_NUMBER_TO_FACTOR:
            return None
        first, power, rest = _split_off(factors)
        least: dict[int, int] = {}  # what is left for the rest -> the least divisor that does it
        for divisor in divisors(modulus):
            least.setdefault(Fraction(modulus, divisor**power).numerator, divisor)
        return any_of(*[all_of(divides(d, first), divides(m, rest)) for m, d in least.items()])
    return None


def _paired_products(gap: Expr, holds: Holds) -> Truth | None:
    """With 1 <= a <= c and 1 <= b <= d, a*b == c*d only when a == c and b == d."""
    constant, terms = summands(gap)
    if constant or len(terms) != 2:
        return None
    number, left = factorise(from_summands(0, terms[:1]))
    other_number, right = factorise(-from_summands(0, terms[1:]))
    if len(left) != len(right) or len(left) < 2:
        return None
    unpaired = list(right)
    pairs: list[tuple[Dim, Dim]] = []
    for factor in left:
        for partner in unpaired:
            if ratio := growth_ratio(factor, partner):
                pairs.append((factor * ratio.denominator, partner * ratio.numerator))
                number, other_number = number * ratio.numerator, other_number * ratio.denominator
                unpaired.remove(partner)
                break
    if unpaired or number != other_number:
        return None
    for oriented in (pairs, [(b, a) for a, b in pairs]):
        if all(holds(at_least(a, 0)) and holds(at_least(b, a)) for a, b in oriented):
            vanishes = any_of(*[eq(b, 0) for _, b in oriented])
            return any_of(all_of(*[eq(a, b) for a, b in pairs]), vanishes)
    return None
