"""Layer text as data: a tree of layers whose arguments may hold unknowns."""

import ast
import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

from sizesolver.algebra.expr import Expr
from sizesolver.errors import InputError
from sizesolver.limits import MAX_INTEGER

_TOO_LARGE = f"a number is too large; the limit is {MAX_INTEGER}"
SIGNS: dict[type[ast.operator], tuple[str, Callable[[Any, Any], Any]]] = {
    ast.Add: ("+", operator.add),
    ast.Sub: ("-", operator.sub),
    ast.Mult: ("*", operator.mul),
    ast.Div: ("/", operator.truediv),
    ast.FloorDiv: ("//", operator.floordiv),
    ast.Mod: ("%", operator.mod),
    ast.Pow: ("**", operator.pow),
}
_OPERATORS = dict(SIGNS.values())


@dataclass(frozen=True)
class Unknown:
    """A name in place of a number, as the `k` in `Conv2d(1, 6, k)`."""

    name: str


@dataclass(frozen=True)
class Arithmetic:
    """One step of arithmetic with an unknown in it; `symbol` is Python's, such as "//"."""

    symbol: str
    left: "Value"
    right: "Value"


@dataclass(frozen=True)
class LayerSpec:
    """A `torch.nn` class with its arguments by name; a Sequential has named `children` instead."""

    kind: str
    arguments: Mapping[str, "Value"] = field(default_factory=dict)
    children: tuple[tuple[str, "LayerSpec"], ...] = ()
    line: int = field(default=1, compare=False)
    printed: bool = field(default=False, compare=False)  # by print(), which hides some settings


Value = int | float | str | None | Unknown | Arithmetic | LayerSpec | tuple["Value", ...]


def unknowns(value: Value) -> tuple[str, ...]:
    """The names that need a value, in order of first appearance."""
    match value:
        case Unknown(name):
            return (name,)
        case Arithmetic(_, left, right):
            return unknowns((left, right))
        case LayerSpec(_, arguments, children):
            return unknowns((*arguments.values(), *(child for _, child in children)))
        case tuple():
            return tuple(dict.fromkeys(chain.from_iterable(map(unknowns, value))))
    return ()


def walk(spec: LayerSpec, *path: str) -> Iterator[tuple[tuple[str, ...], LayerSpec]]:
    yield path, spec
    for name, child in spec.children:
        yield from walk(child, *path, name)


def substitute(value: Value, values: Mapping[str, Any]) -> Any:
    """Put values in for unknowns and work out the arithmetic; other unknowns stay."""
    match value:
        case Unknown(name):
            return values.get(name, value)
        case Arithmetic(symbol, left, right):
            return calculate(symbol, substitute(left, values), substitute(right, values))
        case LayerSpec(_, arguments, children):
            filled = {name: substitute(argument, values) for name, argument in arguments.items()}
            return replace(value, arguments=filled, children=substitute(children, values))
        case tuple():
            return tuple(substitute(item, values) for item in value)
    return value


def calculate(symbol: str, left: Any, right: Any) -> Value:
    """One step of arithmetic, left undone if an operand is unknown."""
    if not all(isinstance(x, int | float | Expr | Unknown | Arithmetic) for x in (left, right)):
        raise InputError(f"{symbol} needs a number on each side")
    if isinstance(left, Unknown | Arithmetic) or isinstance(right, Unknown | Arithmetic):
        return Arithmetic(symbol, left, right)
    try:
        # Decided in floating point first, where an enormous power fails at once.
        if symbol == "**" and isinstance(estimate := float(left) ** right, complex):
            raise InputError(f"{left} ** {right} is {estimate}, not a real number")
        return bounded(_OPERATORS[symbol](left, right))
    except ZeroDivisionError:
        raise InputError(f"{left} {symbol} {right} divides by zero") from None
    except OverflowError:
        raise InputError(_TOO_LARGE) from None


def bounded(number: float) -> float:
    """The number itself, unless it is an integer that torch could not hold."""
    if isinstance(number, int) and abs(number) > MAX_INTEGER:
        raise InputError(_TOO_LARGE)
    return number
