"""Formulas as LaTeX. They are read from their text, so that both show the same form."""

from __future__ import annotations

import ast
import re

_SUM, _PRODUCT, _POWER, _ATOM = range(1, 5)  # how tightly a formula holds together; 0 is a test

_RELATIONS = {
    ast.Eq: "=",
    ast.NotEq: r"\ne",
    ast.Lt: r"\lt",
    ast.LtE: r"\le",
    ast.Gt: r"\gt",
    ast.GtE: r"\ge",
}
_BRACKETS = {
    "floor": (r"\lfloor", r"\rfloor"),
    "ceil": (r"\lceil", r"\rceil"),
    "ceiling": (r"\lceil", r"\rceil"),
    "abs": ("|", "|"),
}


def latex(formula: str) -> str | None:
    """`floor(H/2) = 6` as LaTeX; None if the text is not such a formula."""
    try:
        tree = ast.parse(re.sub(r"(?<![<>!=])=(?!=)", "==", formula.strip()), mode="eval")
        return _written(tree.body)[0]
    except (SyntaxError, ValueError, KeyError, RecursionError):
        return None


def _name(name: str) -> str:
    if len(name) == 1:
        return name.replace("_", r"\_")
    return r"\mathit{" + name.replace("_", r"\_") + "}"


def _part(node: ast.expr, tightness: int = 0) -> str:
    text, holds = _written(node)
    return text if holds >= tightness else rf"\left({text}\right)"


def _written(node: ast.expr) -> tuple[str, int]:
    match node:
        case ast.Constant(value=int() | float() as number):
            return str(number), _ATOM
        case ast.Name(id=name):
            return _name(name), _ATOM
        case ast.Tuple(elts=items):
            return r",\; ".join(map(_part, items)), 0
        case ast.List(elts=items):
            return r"\left[{}\right]".format(r",\; ".join(map(_part, items))), _ATOM
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return f"-{_part(operand, _PRODUCT)}", _SUM
        case ast.BinOp(left=left, op=operator, right=right):
            return _arithmetic(left, operator, right)
        case ast.Compare(left=left, ops=operators, comparators=sides):
            pairs = zip(operators, sides, strict=True)
            rest = [f"{_RELATIONS[type(op)]} {_part(side)}" for op, side in pairs]
            return " ".join([_part(left), *rest]), 0
        case ast.BoolOp(op=operator, values=members):
            word = "and" if isinstance(operator, ast.And) else "or"
            parts = [_part(m, _SUM if isinstance(m, ast.BoolOp) else 0) for m in members]
            return rf" \;\text{{ {word} }}\; ".join(parts), 0
        case ast.IfExp(test=test, body=then, orelse=otherwise):
            sides_text = _part(then), _part(test), _part(otherwise)
            return r"\left({} \text{{ if }} {} \text{{ else }} {}\right)".format(*sides_text), _ATOM
        case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]):
            return _call(name, ", ".join(map(_part, arguments))), _ATOM
    raise ValueError("not a formula")


def _arithmetic(left: ast.expr, operator: ast.operator, right: ast.expr) -> tuple[str, int]:
    match operator:
        case ast.Add():
            return f"{_part(left, _SUM)} + {_part(right, _PRODUCT)}", _SUM
        case ast.Sub():
            return f"{_part(left, _SUM)} - {_part(right, _PRODUCT)}", _SUM
        case ast.Mult():
            first, second = _part(left, _PRODUCT), _part(right, _PRODUCT)
            dot = second[0].isdigit() or second.startswith((r"\frac", r"\mathit"))
            return first + (r" \cdot " if dot else r"\,") + second, _PRODUCT
        case ast.Div():
            return rf"\frac{{{_part(left)}}}{{{_part(right)}}}", _PRODUCT
        case ast.FloorDiv():
            return _call("floor", _arithmetic(left, ast.Div(), right)[0]), _ATOM
        case ast.Mod():
            return rf"{_part(left, _POWER)} \bmod {_part(right, _POWER)}", 0
        case ast.Pow():
            return f"{_part(left, _ATOM)}^{{{_part(right)}}}", _POWER
    raise ValueError("not a formula")


def _call(name: str, arguments: str) -> str:
    if name in _BRACKETS:
        opening, closing = _BRACKETS[name]
        return rf"\left{opening} {arguments} \right{closing}"
    if name == "sqrt":
        return rf"\sqrt{{{arguments}}}"
    function = name.lower().replace("_", r"\_")
    return rf"\operatorname{{{function}}}\left({arguments}\right)"
