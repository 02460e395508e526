"""Conditions on sizes. One that is settled as it is built is a plain `bool`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from sizesolver.algebra.expr import (
    Choice,
    Compare,
    Condition,
    Dim,
    Truth,
    at_least,
    compare,
    memoised,
)


class All(Condition):
    __slots__ = ("members",)
    members: tuple[Condition, ...]


class AnyOf(Condition):
    __slots__ = ("members",)
    members: tuple[Condition, ...]


def eq(left: Dim, right: Dim) -> Truth:
    return left == right or compare("==", left, right)


def ne(left: Dim, right: Dim) -> Truth:
    return compare("!=", left, right)


def divides(divisor: Dim, value: Dim) -> Truth:
    return eq(value % divisor, 0)


def _join(kind: type[All | AnyOf], members: tuple[Truth, ...]) -> Truth:
    neutral = kind is All
    kept: dict[Condition, None] = {}
    for member in members:
        if isinstance(member, kind):
            kept.update(dict.fromkeys(member.members))
        elif isinstance(member, Condition):
            kept[member] = None
        elif member != neutral:
            return not neutral
    return kind(tuple(kept)) if len(kept) > 1 else next(iter(kept), neutral)


def all_of(*members: Truth) -> Truth:
    return _join(All, members)


def any_of(*members: Truth) -> Truth:
    return _join(AnyOf, members)


@memoised
def negate(truth: Truth) -> Truth:
    if isinstance(truth, Compare):
        if truth.operator == ">=":
            if isinstance(truth.left, int):
                return at_least(truth.right, truth.left + 1)
            return at_least(truth.right - 1, truth.left)
        return compare("==" if truth.operator == "!=" else "!=", truth.left, truth.right)
    if isinstance(truth, All | AnyOf):
        return _join(AnyOf if isinstance(truth, All) else All, tuple(map(negate, truth.members)))
    return not truth


def either(test: Truth, then: Dim, otherwise: Dim) -> Dim:
    """`then if test else otherwise`, as an expression."""
    if test is True or then == otherwise:
        return then
    return otherwise if test is False else Choice(test, then, otherwise)


def extremum(choice: Choice) -> Callable[..., Any] | None:
    """`max` or `min`, if that is what `choice` takes of its two sides."""
    if isinstance(choice.test, Compare) and choice.test.operator == ">=":
        gap, step = choice.test.gap, choice.then - choice.otherwise
        return max if step == gap else min if step == -gap else None
    return None
