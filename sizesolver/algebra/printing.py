"""Expressions as sympy objects, and as the text that sympy reads back."""

from __future__ import annotations

import math
from typing import Any

from sizesolver.algebra.expr import (
    Choice,
    Computed,
    Dim,
    Floor,
    Node,
    Product,
    Sum,
    Symbol,
    summands,
)
from sizesolver.algebra.logic import All, AnyOf, Compare, extremum

_SIGNS = {"add": "+", "sub": "-", "mul": "*", "truediv": "/", "pow": "**"}


def to_sympy(value: Any) -> Any:
    """A size as an ordinary sympy floor-expression, or a condition as a sympy relation."""
    import sympy

    if isinstance(value, Symbol):
        return sympy.Symbol(value.name, integer=True, positive=True)
    if isinstance(value, Sum):
        return sympy.Add(value.constant, *[weight * to_sympy(term) for term, weight in value.terms])
    if isinstance(value, Product):
        return sympy.Mul(*map(to_sympy, value.factors))
    if isinstance(value, Floor):
        return sympy.floor(to_sympy(value.dividend) / to_sympy(value.divisor))
    if isinstance(value, Choice):
        sides = to_sympy(value.then), to_sympy(value.otherwise)
        if pick := extremum(value):
            return (sympy.Max if pick is max else sympy.Min)(*sides)
        return sympy.Piecewise((sides[0], to_sympy(value.test)), (sides[1], True))
    if isinstance(value, Compare):
        return sympy.Rel(to_sympy(value.left), to_sympy(value.right), value.operator)
    if isinstance(value, All | AnyOf):
        return (sympy.And if isinstance(value, All) else sympy.Or)(*map(to_sympy, value.members))
    if isinstance(value, Computed):
        return to_sympy(value.recipe)
    if isinstance(value, tuple):
        name, arguments = value[0].__name__, [to_sympy(part) for part in value[1:]]
        if name == "isqrt":
            return sympy.floor(sympy.sqrt(*arguments))
        if name in _SIGNS or name == "neg":
            return value[0](*arguments)
        return getattr(sympy, name, sympy.Function(name))(*arguments)
    return sympy.sympify(value)


def formula(value: Any) -> str:
    """Text such as `16*(floor((H + 2)/4) - 2)**2`. It spares the command line importing sympy."""
    if isinstance(value, Symbol):
        return value.name
    if isinstance(value, Sum):
        return _remainder(value) or _sum(value)
    if isinstance(value, Product):
        powers = {factor: value.factors.count(factor) for factor in value.factors}
        texts = [_operand(f) + (f"**{n}" if n > 1 else "") for f, n in powers.items()]
        return "*".join(sorted(texts))
    if isinstance(value, Floor):
        top = formula(value.dividend) if _is_one_term(value.dividend) else _operand(value.dividend)
        return f"floor({top}/{_operand(value.divisor)})"
    if isinstance(value, Choice):
        then, otherwise = formula(value.then), formula(value.otherwise)
        if pick := extremum(value):
            return f"{pick.__name__.title()}({then}, {otherwise})"
        return f"({then} if {formula(value.test)} else {otherwise})"
    if isinstance(value, Compare):
        left, operator, right = value.left, str(value.operator), value.right
        if isinstance(left, int):
            left, operator, right = right, operator.replace(">", "<"), left
        return f"{formula(left)} {'=' if operator == '==' else operator} {formula(right)}"
    if isinstance(value, All | AnyOf):
        texts = [formula(m) if isinstance(m, Compare) else f"({formula(m)})" for m in value.members]
        return (" and " if isinstance(value, All) else " or ").join(texts)
    if isinstance(value, Computed):
        return _operand(value.recipe)
    if isinstance(value, tuple):
        name = value[0].__name__
        if name in _SIGNS:
            return f"{_operand(value[1])} {_SIGNS[name]} {_operand(value[2])}"
        arguments = ", ".join(map(formula, value[1:]))
        if value[0] is math.isqrt:
            return f"floor(sqrt({arguments}))"
        return f"{'-' if name == 'neg' else name}({arguments})"
    return str(value)


def _is_one_term(value: Dim) -> bool:
    constant, terms = summands(value)
    return constant == 0 and len(terms) == 1


def _operand(value: Any) -> str:
    compound = isinstance(value, Sum | Product) or (
        isinstance(value, tuple) and value[0].__name__ in _SIGNS
    )
    return f"({formula(value)})" if compound else formula(value)


def _remainder(value: Sum) -> str | None:
    for term, _ in value.terms:
        if isinstance(term, Floor) and value == term.dividend - term.divisor * term:
            return f"{_operand(term.dividend)} % {_operand(term.divisor)}"
    return None


def _sum(value: Sum) -> str:
    parts = [
        (weight < 0, formula(term) if abs(weight) == 1 else f"{abs(weight)}*{formula(term)}")
        for term, weight in value.terms
    ]
    if value.constant:
        parts.append((value.constant < 0, str(abs(value.constant))))
    text = " ".join(f"{'-' if minus else '+'} {part}" for minus, part in sorted(parts, key=_sign))
    return text[2:] if text[0] == "+" else "-" + text[2:]


def _sign(part: tuple[bool, str]) -> tuple[bool, bool, str]:
    return part[0], part[1].isdigit(), part[1]


Node.__repr__ = formula  # type: ignore[assignment, method-assign]
Node._sympy_ = to_sympy  # type: ignore[attr-defined]
