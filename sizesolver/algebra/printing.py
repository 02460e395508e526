"""Expressions as sympy objects, as the text that sympy reads back, and as LaTeX."""

import math
import operator
import re
from collections import Counter
from itertools import starmap
from typing import Any, ClassVar

from sizesolver.algebra.expr import (
    Arbitrary,
    Choice,
    Computed,
    Floor,
    Node,
    Product,
    Sum,
    Symbol,
    summands,
)
from sizesolver.algebra.logic import All, AnyOf, Compare, Truth, extremum

SIGNS = {"add": "+", "sub": "-", "mul": "*", "truediv": "/", "pow": "**"}
_LONGEST_FORMULA = 120
GAP = " [...] "


class _Text:
    """How a notation writes each kind of node."""

    name, word, group = "{}", " {} ", "({})"
    times, power, remainder = "*", "{}**{}", "{} % {}"
    quotient, in_quotient = "floor({}/{})", "({})"
    call = "{}({})"
    calls: ClassVar = {"isqrt": "floor(sqrt({}))", "neg": "-({})"}
    signs: ClassVar = {"==": "="}


class _Latex(_Text):
    name, word, group = r"\mathit{{{}}}", r" \;\text{{ {} }}\; ", r"\left({}\right)"
    times, power, remainder = r" \cdot ", "{}^{{{}}}", r"{} \bmod {}"
    quotient, in_quotient = r"\left\lfloor \frac{{{}}}{{{}}} \right\rfloor", "{}"
    call = r"\operatorname{{{}}}\left({}\right)"
    calls: ClassVar = {
        "isqrt": r"\left\lfloor \sqrt{{{}}} \right\rfloor",
        "neg": r"-\left({}\right)",
        "sqrt": r"\sqrt{{{}}}",
        "floor": r"\left\lfloor {} \right\rfloor",
        "ceil": r"\left\lceil {} \right\rceil",
        "abs": r"\left| {} \right|",
    }
    signs: ClassVar = {"==": "=", "!=": r"\ne", ">=": r"\ge", "<=": r"\le", "*": r"\cdot"}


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
        if name in SIGNS or name == "neg":
            return value[0](*arguments)
        return getattr(sympy, name, sympy.Function(name))(*arguments)
    return sympy.sympify(value)


def latex(value: Any) -> str:
    return formula(value, _Latex).replace("_", r"\_")


def shortest(*forms: Truth) -> Truth:
    """The first of those that are shortest as text."""
    return min(forms, key=lambda form: len(formula(form)))


def shortened(text: str, most: int = _LONGEST_FORMULA) -> str:
    """`text`, or its two ends if it is longer than `most`."""
    if len(text) <= most:
        return text
    room = most - len(GAP)
    start, end = text[: room - room // 3], text[-(room // 3) :]
    return re.sub(r" ?\w*$", "", start) + GAP + re.sub(r"^\w* ?", "", end)  # whole numbers only


def formula(value: Any, form: type[_Text] = _Text) -> str:
    """Text such as `16*(floor((H + 2)/4) - 2)**2`. It spares the command line importing sympy."""
    match value:
        case Symbol(name=name):
            return form.name.format(name) if name[1:] else name
        case Sum():
            return _remainder(value, form) or _sum(value, form)
        case Product(factors=factors):
            powers = [(_operand(factor, form), n) for factor, n in Counter(factors).items()]
            texts = [form.power.format(text, n) if n > 1 else text for text, n in powers]
            return form.times.join(sorted(texts))
        case Floor(dividend=top, divisor=bottom):
            constant, terms = summands(top)
            group = "{}" if constant == 0 and len(terms) == 1 else form.in_quotient
            sides = _operand(top, form, group), _operand(bottom, form, form.in_quotient)
            return form.quotient.format(*sides)
        case Choice():
            then, otherwise = formula(value.then, form), formula(value.otherwise, form)
            if pick := extremum(value):
                return form.call.format(pick.__name__.title(), f"{then}, {otherwise}")
            test = form.word.format("if") + formula(value.test, form) + form.word.format("else")
            return form.group.format(then + test + otherwise)
        case Compare(left=left, right=right):
            sign = str(value.operator)
            if isinstance(left, int):
                left, sign, right = right, sign.replace(">", "<"), left
            return f"{formula(left, form)} {form.signs.get(sign, sign)} {formula(right, form)}"
        case All(members=(Compare() as low, Compare() as high)) if _is_interval(low, high):
            sign = form.signs.get("<=", "<=")
            return f"{low.right} {sign} {formula(low.left, form)} {sign} {high.left}"
        case All(members=members) | AnyOf(members=members):
            word = form.word.format("and" if isinstance(value, All) else "or")
            return word.join(_operand(member, form) for member in members)
        case Computed(recipe=recipe):
            return _operand(recipe, form)
        case Arbitrary():
            return "?"
        case tuple():
            return _call(value[0].__name__, value[1:], form)
    return str(value)


def _is_interval(low: Compare, high: Compare) -> bool:
    are_numbers = isinstance(low.right, int) and isinstance(high.left, int)
    return are_numbers and low.operator == high.operator == ">=" and low.left is high.right


def _call(name: str, arguments: tuple[Any, ...], form: type[_Text]) -> str:
    if sign := SIGNS.get(name):
        left, right = (_operand(argument, form) for argument in arguments)
        if sign == "**" and form is _Latex:
            return form.power.format(left, right)
        return f"{left} {form.signs.get(sign, sign)} {right}"
    text = ", ".join(formula(argument, form) for argument in arguments)
    return form.calls[name].format(text) if name in form.calls else form.call.format(name, text)


def _operand(value: Any, form: type[_Text], group: str | None = None) -> str:
    signed = isinstance(value, tuple) and value[0].__name__ in SIGNS
    compound = signed or isinstance(value, Sum | Product | All | AnyOf)
    return (group or form.group).format(formula(value, form)) if compound else formula(value, form)


def _remainder(value: Sum, form: type[_Text]) -> str | None:
    for term, _ in value.terms:
        for part in term.factors if isinstance(term, Product) else [term]:
            if isinstance(part, Floor) and value == part.dividend - part.divisor * part:
                sides = (_operand(side, form) for side in (part.dividend, part.divisor))
                return form.remainder.format(*sides)
    return None


def _with_ceiling(term: Any, weight: int) -> tuple[Any, int]:
    """-floor(-x) is ceil(x)."""
    match term:
        case Computed(recipe=(math.floor, (operator.neg, inner))) if weight < 0:
            return (math.ceil, inner), -weight
    return term, weight


def _sum(value: Sum, form: type[_Text]) -> str:
    parts = [
        (weight < 0, f"{abs(weight)}{form.times}" * (abs(weight) != 1) + formula(term, form))
        for term, weight in starmap(_with_ceiling, value.terms)
    ]
    if value.constant:
        parts.append((value.constant < 0, str(abs(value.constant))))
    parts.sort(key=lambda part: (part[0], part[1].isdigit(), part[1]))
    text = " ".join(f"{'-' if minus else '+'} {part}" for minus, part in parts)
    return text[2:] if text[0] == "+" else "-" + text[2:]


Node.__repr__ = formula  # type: ignore[assignment, method-assign]
Node._sympy_ = to_sympy  # type: ignore[attr-defined]
