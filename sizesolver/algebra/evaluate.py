"""Putting values into expressions and conditions."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any

from sizesolver.algebra.expr import (
    Arbitrary,
    Choice,
    Computed,
    Dim,
    Floor,
    Node,
    Product,
    Sum,
    Symbol,
    product,
    satisfies,
)
from sizesolver.algebra.logic import All, AnyOf, Compare, all_of, any_of, compare, either


def evaluate(value: Any, point: Mapping[str, int], seen: dict[Node, Any] | None = None) -> Any:
    """What an expression or condition comes to at `point`. `seen` keeps values between calls."""
    return _evaluate(value, point, {} if seen is None else seen)


def _evaluate(node: Any, point: Mapping[str, int], seen: dict[Node, Any]) -> Any:
    kind = type(node)
    if kind is Symbol:
        return point[node.name]
    if kind is tuple:
        return node[0](*[_evaluate(argument, point, seen) for argument in node[1:]])
    if not isinstance(node, Node):
        return node
    if node in seen:
        return seen[node]
    value: Any
    if isinstance(node, Sum):
        value = node.constant
        for term, coefficient in node.terms:
            value += coefficient * _evaluate(term, point, seen)
    elif isinstance(node, Floor):
        divisor = _evaluate(node.divisor, point, seen)
        value = _evaluate(node.dividend, point, seen) // divisor if divisor else 0
    elif isinstance(node, Product):
        value = math.prod([_evaluate(factor, point, seen) for factor in node.factors])
    elif isinstance(node, Compare):
        gap = _evaluate(node.left, point, seen) - _evaluate(node.right, point, seen)
        value = satisfies(node.operator, gap)
    elif isinstance(node, Choice):
        side = node.then if _evaluate(node.test, point, seen) else node.otherwise
        value = _evaluate(side, point, seen)
    elif isinstance(node, All | AnyOf):
        value = (all if kind is All else any)(_evaluate(m, point, seen) for m in node.members)
    elif isinstance(node, Arbitrary):  # its highest, unless `seen` gives it a value
        value = _evaluate(node.low if node.high is None else node.high, point, seen)
    else:
        assert isinstance(node, Computed)
        try:
            value = _evaluate(node.recipe, point, seen)
        except (ArithmeticError, ValueError):  # only at sizes that an earlier condition excludes
            value = 0
    seen[node] = value
    return value


def substitute(value: Any, replacements: Mapping[Any, Dim]) -> Any:
    """`value` with some of its subexpressions replaced, in normal form again."""
    names = frozenset[str]().union(*[node.names for node in replacements])
    done: dict[Node, Any] = dict(replacements)

    def visit(node: Any) -> Any:
        if type(node) is tuple:
            return tuple(map(visit, node))
        if not isinstance(node, Node) or not node.names & names:
            return node
        if node not in done:
            done[node] = rebuild(node)
        return done[node]

    def rebuild(node: Node) -> Any:
        if isinstance(node, Sum):
            return sum((coefficient * visit(t) for t, coefficient in node.terms), node.constant)
        if isinstance(node, Floor):
            divisor = visit(node.divisor)
            return 0 if divisor == 0 else visit(node.dividend) // divisor
        if isinstance(node, Product):
            return product(visit(node.factors))
        if isinstance(node, Compare):
            return compare(node.operator, visit(node.left), visit(node.right))
        if isinstance(node, Choice):
            return either(visit(node.test), visit(node.then), visit(node.otherwise))
        if isinstance(node, All | AnyOf):
            return (all_of if isinstance(node, All) else any_of)(*visit(node.members))
        if isinstance(node, Computed):
            changed = Computed(visit(node.recipe), node.low, node.high)
            return changed if changed.names else evaluate(changed, {})
        if isinstance(node, Arbitrary):
            return Arbitrary(node.label, visit(node.low), visit(node.high), node.reach)
        return node

    return visit(value)


def subexpressions(root: Node) -> Iterator[Node]:
    """Every node below and including `root`, once each, children first."""
    seen = {root}
    stack = [(root, iter(root.parts))]
    while stack:
        node, parts = stack[-1]
        part = next(parts, None)
        if part is None:
            yield node
            stack.pop()
        elif part not in seen:
            seen.add(part)
            stack.append((part, iter(part.parts)))


def is_opaque(value: Any) -> bool:
    """Whether part of `value` is known only by its bounds."""
    nodes = subexpressions(value) if isinstance(value, Node) and not value.linear else ()
    return any(isinstance(node, Arbitrary | Computed) for node in nodes)
