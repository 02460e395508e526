"""Floor-expressions over size names, normalised and interned as they are built.

Interning makes `a is b` (and `==`) mean "the same formula", so most shape checks cost a pointer
comparison. A constant is always a plain `int`. Use `logic.eq` to ask whether two values agree.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable
from enum import Enum
from functools import lru_cache
from typing import Any, Literal, Self, TypeAlias, cast
from weakref import WeakValueDictionary

Dim: TypeAlias = "int | Expr"
Terms: TypeAlias = "tuple[tuple[Expr, int], ...]"
Truth: TypeAlias = "bool | Condition"
Operator: TypeAlias = Literal["==", "!=", ">="]

memoised = lru_cache(maxsize=8192)

_interned: WeakValueDictionary[tuple[Any, ...], Any] = WeakValueDictionary()
_serials = itertools.count()
_ARBITRARY = "?"  # among a node's names, where no size can be called so


class Node:
    """An immutable, interned tree node. Subclasses list their fields in `__slots__`."""

    __slots__ = ("__weakref__", "linear", "names", "parts", "serial")
    parts: tuple[Node, ...]  # the children that are not constants
    names: frozenset[str]
    linear: bool  # within Presburger arithmetic, which Z3 decides
    serial: int

    def __new__(cls, *fields: Any) -> Self:
        key = (cls, *fields)
        node: Self | None = _interned.get(key)
        if node is None:
            node = object.__new__(cls)
            for slot, value in zip(cls.__slots__, fields, strict=True):
                setattr(node, slot, value)
            node.parts = parts = tuple(_nodes_in(fields, []))
            if len(parts) == 1:
                node.names, node.linear = parts[0].names, parts[0].linear
            else:
                node.names = frozenset().union(*[part.names for part in parts])
                node.linear = all(part.linear for part in parts)
            node.serial = next(_serials)
            node._finish()
            _interned[key] = node
        return node

    def _finish(self) -> None:
        """Correct the derived fields, where the children do not settle them."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(getattr(self, slot) for slot in type(self).__slots__)

    def __bool__(self) -> bool:
        raise TypeError(f"{self} has no truth value; use holds() or branch()")


def _nodes_in(fields: tuple[Any, ...], found: list[Node]) -> list[Node]:
    for field in fields:
        if type(field) is tuple:
            _nodes_in(field, found)
        elif isinstance(field, Node):
            found.append(field)
    return found


class Expr(Node):
    """An integer that depends on size names. Operators follow Python's integers."""

    __slots__ = ()

    def __add__(self, other: Dim) -> Dim:
        return add(self, other, 1)

    __radd__ = __add__

    def __sub__(self, other: Dim) -> Dim:
        return add(self, other, -1)

    def __rsub__(self, other: Dim) -> Dim:
        return add(other, self, -1)

    def __neg__(self) -> Dim:
        return add(0, self, -1)

    def __mul__(self, other: Dim) -> Dim:
        return multiply(self, other)

    __rmul__ = __mul__

    def __floordiv__(self, other: Dim) -> Dim:
        return divide(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return divide(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return self - divide(self, other) * other

    def __rmod__(self, other: Dim) -> Dim:
        return other - divide(other, self) * self

    def __pow__(self, exponent: int) -> Dim:
        return product([self] * exponent)

    def __ge__(self, other: Dim) -> Truth:
        return at_least(self, other)

    def __le__(self, other: Dim) -> Truth:
        return at_least(other, self)

    def __gt__(self, other: Dim) -> Truth:
        return at_least(self, other + 1)

    def __lt__(self, other: Dim) -> Truth:
        return at_least(other - 1, self)


class Symbol(Expr):
    """A size name."""

    __slots__ = ("name",)
    name: str

    def _finish(self) -> None:
        self.names = frozenset([self.name])


class Sum(Expr):
    """`constant + sum(coefficient * term)`; no term is itself a Sum."""

    __slots__ = ("constant", "terms")
    constant: int
    terms: Terms


class Product(Expr):
    """Two or more factors, left unexpanded so that they can cancel."""

    __slots__ = ("factors",)
    factors: tuple[Expr, ...]

    def _finish(self) -> None:
        self.linear = False


class Floor(Expr):
    """`dividend // divisor`, taken as 0 where the divisor is 0. A constant divisor is above 1."""

    __slots__ = ("dividend", "divisor")
    dividend: Dim
    divisor: Dim

    def _finish(self) -> None:
        self.linear = self.linear and isinstance(self.divisor, int)


class Choice(Expr):
    """`then if test else otherwise`."""

    __slots__ = ("test", "then", "otherwise")  # noqa: RUF023 - the constructor's order
    test: Condition
    then: Dim
    otherwise: Dim


class Computed(Expr):
    """An integer that only running `recipe`, a tree `(function, *arguments)`, can give.

    It lies in `low..high`. Square roots and the rounding of floats end up here.
    """

    __slots__ = ("recipe", "low", "high")  # noqa: RUF023 - the constructor's order
    recipe: tuple[Any, ...]
    low: float
    high: float

    def _finish(self) -> None:
        self.linear = False


class Reach(Enum):
    """Which values of an `Arbitrary` are known to come up."""

    UNKNOWN = "its bounds only enclose them"
    ONE = "the sizes decide it, by no formula that is known"
    HIGHEST = "some data gives the highest"
    ALL = "each in turn"


class Arbitrary(Expr):
    """Any integer from `low` to `high`: a count that the data decides, or some turn of a loop.

    No region holds it. What is said of it has to be true for each of its values.
    """

    __slots__ = ("label", "low", "high", "reach")  # noqa: RUF023 - the constructor's order
    label: Any
    low: Dim
    high: Dim | None  # None if it has no bound
    reach: Reach

    def _finish(self) -> None:
        self.names, self.linear = self.names | {_ARBITRARY}, False


def is_arbitrary(value: Any) -> bool:
    """Whether an expression or a condition holds an `Arbitrary`."""
    return isinstance(value, Node) and _ARBITRARY in value.names


def summands(value: Dim) -> tuple[int, Terms]:
    """The constant and the weighted terms of any value."""
    if isinstance(value, int):
        return value, ()
    if isinstance(value, Sum):
        return value.constant, value.terms
    return 0, ((value, 1),)


def from_summands(constant: int, terms: Iterable[tuple[Expr, int]]) -> Dim:
    kept = sorted([pair for pair in terms if pair[1]], key=lambda pair: pair[0].serial)
    if not kept:
        return constant
    if constant == 0 and len(kept) == 1 and kept[0][1] == 1:
        return kept[0][0]
    return Sum(constant, tuple(kept))


@memoised
def add(left: Dim, right: Dim, weight: int) -> Dim:
    """`left + weight * right`"""
    if not isinstance(left, int | Expr) or not isinstance(right, int | Expr):
        return NotImplemented
    constant, terms = summands(left)
    other_constant, other_terms = summands(right)
    if terms and not other_terms and (total := constant + weight * other_constant):
        return Sum(total, terms)
    merged = dict(terms)
    for term, coefficient in other_terms:
        merged[term] = merged.get(term, 0) + weight * coefficient
    return from_summands(constant + weight * other_constant, merged.items())


@memoised
def factorise(value: Dim) -> tuple[int, tuple[Expr, ...]]:
    """A number and factors whose product is `value`, as far as can be read off its terms."""
    constant, terms = summands(value)
    if not terms:
        return constant, ()
    content = math.gcd(constant, *[coefficient for _, coefficient in terms])
    if terms[0][1] < 0:
        content = -content
    common = list(_factors_of(terms[0][0])) if constant == 0 else []
    for term, _ in terms[1:]:
        common = _without(common, _without(common, _factors_of(term)))
    rest: Dim = constant // content
    for term, coefficient in terms:
        rest += from_factors(coefficient // content, _without(_factors_of(term), common))
    if not common:
        assert isinstance(rest, Expr)
        return content, (rest,)
    number, factors = factorise(rest)
    return content * number, (*common, *factors)


def _factors_of(term: Expr) -> tuple[Expr, ...]:
    return term.factors if isinstance(term, Product) else (term,)


def _without(factors: Iterable[Expr], removed: Iterable[Expr]) -> list[Expr]:
    kept = list(factors)
    for factor in removed:
        if factor in kept:
            kept.remove(factor)
    return kept


def from_factors(number: int, factors: Iterable[Expr]) -> Dim:
    ordered = tuple(sorted(factors, key=lambda factor: factor.serial))
    if not ordered:
        return number
    return add(0, ordered[0] if len(ordered) == 1 else Product(ordered), number)


@memoised
def multiply(left: Expr, right: Dim) -> Dim:
    if isinstance(right, int):
        return add(0, left, right)
    if not isinstance(right, Expr):
        return NotImplemented
    number, factors = factorise(left)
    other_number, other_factors = factorise(right)
    return from_factors(number * other_number, factors + other_factors)


def product(values: Iterable[Dim]) -> Dim:
    """The product of sizes, such as a tensor's element count."""
    number = 1
    factors: list[Expr] = []
    for value in values:
        if isinstance(value, int):
            number *= value
        else:
            content, more = factorise(value)
            number *= content
            factors += more
    return from_factors(number, factors)


@memoised
def degree(value: Node | int) -> int:
    """At most which power of the sizes `value` grows with."""
    if isinstance(value, int):
        return 0
    degrees = [degree(part) for part in value.parts]
    return sum(degrees) if isinstance(value, Product) else max(degrees, default=1)


def cancel(left: Dim, right: Dim) -> tuple[Dim, Dim]:
    """Both values without their common factors: the same ratio wherever those are not 0."""
    number, factors = factorise(left)
    other_number, other_factors = factorise(right)
    shared = math.gcd(number, other_number) or 1
    return (
        from_factors(number // shared, _without(factors, other_factors)),
        from_factors(other_number // shared, _without(other_factors, factors)),
    )


@memoised
def divide(dividend: Dim, divisor: Dim) -> Dim:
    """`dividend // divisor`, for use where the divisor is not 0."""
    if isinstance(divisor, int):
        return with_ceilings(_divide_by_number(with_ceilings(dividend), divisor))
    dividend, divisor = cancel(dividend, divisor)
    if isinstance(divisor, int):
        return _divide_by_number(dividend, divisor)
    return 0 if dividend == 0 else Floor(dividend, divisor)


def with_ceilings(value: Dim) -> Dim:
    """x - x//2 == (x + 1)//2: as one floor, it merges into the next division."""
    terms = dict(summands(value)[1])
    for term, coefficient in terms.items() if len(terms) > 1 else ():
        if isinstance(term, Floor) and isinstance(term.divisor, int) and term.divisor % 2 == 0:
            whole = divide(term.dividend, term.divisor // 2)
            if all(terms.get(t) == -coefficient * c for t, c in summands(whole)[1]):
                return value + coefficient * (whole - term - divide(whole + 1, 2))
    return value


def _divide_by_number(dividend: Dim, divisor: int) -> Dim:
    if isinstance(dividend, int) or divisor == 0:
        return dividend // divisor if divisor else 0
    if divisor < 0:
        return divide(-dividend, -divisor)
    # (d*q + r)//d == q + r//d
    constant, terms = summands(dividend)
    whole = from_summands(
        constant // divisor, [(t, c // divisor) for t, c in terms if c % divisor == 0]
    )
    terms = tuple((t, c) for t, c in terms if c % divisor)
    if not terms:
        return whole
    # (g*x + c)//(g*d) == (x + c//g)//d
    shared = math.gcd(divisor, *[coefficient for _, coefficient in terms])
    rest = from_summands(constant % divisor // shared, [(t, c // shared) for t, c in terms])
    divisor //= shared
    if terms[0][1] < 0:  # (-x)//d == -((x + d - 1)//d)
        return whole - divide(divisor - 1 - rest, divisor)
    for term, coefficient in terms:
        if coefficient == shared and isinstance(term, Floor) and isinstance(term.divisor, int):
            # (a//b + k)//d == (a + k*b)//(b*d)
            merged = term.dividend + (rest - term) * term.divisor
            return whole + divide(merged, term.divisor * divisor)
    return whole + Floor(rest, divisor)


class Condition(Node):
    """A statement about size names that holds for some sizes and not for others."""

    __slots__ = ()


class Compare(Condition):
    """`left <operator> right`, with both sides as the rule wrote them."""

    __slots__ = ("operator", "left", "right")  # noqa: RUF023 - the constructor's order
    operator: Operator
    left: Dim
    right: Dim

    @property
    def gap(self) -> Expr:
        """`left - right`; never a constant, or the comparison would be a bool."""
        return cast(Expr, self.left - self.right)


def satisfies(operator: Operator, gap: int) -> bool:
    """Whether `gap <operator> 0`."""
    return gap >= 0 if operator == ">=" else (gap == 0) == (operator == "==")


@memoised
def compare(operator: Operator, left: Dim, right: Dim) -> Truth:
    gap = left - right
    return satisfies(operator, gap) if isinstance(gap, int) else Compare(operator, left, right)


def at_least(left: Dim, right: Dim) -> Truth:
    return compare(">=", left, right)
