"""EXPR: a condition in exact arithmetic. It is parsed with `ast`, never evaluated."""

from __future__ import annotations

import ast
import math
import operator
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from fractions import Fraction
from functools import partial, reduce
from itertools import pairwise
from typing import Any, NamedTuple

from sizesolver.algebra.bounds import bounds
from sizesolver.algebra.expr import Dim, Expr, Symbol, degree, summands
from sizesolver.algebra.logic import Truth, all_of, any_of, at_least, either, eq, ne, negate
from sizesolver.errors import InputError
from sizesolver.limits import MAX_EXPONENT, MAX_INTEGER, MAX_NESTING, MAX_WHERE_LENGTH
from sizesolver.spelling import did_you_mean, quoted

_PATH = r"\w+(?:\.\w+|\[\d+\])*?"
_QUOTED = r"'[^']+'|\"[^\"]+\""
# The name of an ONNX node may start with a slash, where that cannot be a division.
_SLASHED = r"(?:^|(?<=[<>=(,+*%-])|(?<=[<>=(,+*%-] )|(?<=and |not )|(?<=\bor ))/[\w./]+?"
_NAME = f"{_QUOTED}|{_SLASHED}|{_PATH}"
_SHAPE = re.compile(rf"({_NAME})\.(?:shape\s*\[\s*(-?\d+)\s*\]|size\s*\(\s*(-?\d+)\s*\))")
_DOTTED = re.compile(rf"\b{_PATH}\.[^\W\d]\w*(?![\w.(\[])")  # Python cannot parse features.0.stride
_COMMENT_OR_CONTINUATION = re.compile(r"#[^\r\n]*|\\(?=[\r\n])")
_SPELLINGS = {"≤": "<=", "≥": ">=", "≠": "!=", "×": "*", "−": "-", "&&": " and ", "||": " or "}  # noqa: RUF001
_ARITHMETIC = (ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.Pow)
_COMPARISONS: dict[type, Callable[[Any, Any], Truth]] = {
    ast.Eq: eq,
    ast.NotEq: ne,
    ast.GtE: operator.ge,
    ast.Gt: operator.gt,
    ast.LtE: operator.le,
    ast.Lt: operator.lt,
}


Given = Mapping[str, Any]  # by name: a size, or one per axis


class _Number(NamedTuple):
    top: Dim
    bottom: Dim = 1  # positive, wherever nothing is divided by 0

    def over_common_bottom(self, other: _Number) -> tuple[Dim, Dim, Dim]:
        mine, theirs = (self.bottom, other.bottom) if self.bottom != other.bottom else (1, 1)
        return self.top * theirs, other.top * mine, self.bottom * theirs


class AxisOf(NamedTuple):
    """`<module>.shape[axis]`. The module "" is the model, whose `output[tensor]` may be picked."""

    module: str
    tensor: int
    axis: int


class Where:
    """One condition. `names` and `axes` are what it mentions."""

    def __init__(self, text: str) -> None:
        self.text = " ".join(_COMMENT_OR_CONTINUATION.sub(" ", text).split())
        self.axes: list[AxisOf] = []
        self.names: set[str] = set()
        self.aliases: dict[str, str] = {}
        if len(text) > MAX_WHERE_LENGTH:
            raise self.error(f"it is longer than the limit of {MAX_WHERE_LENGTH:,} characters")
        source = reduce(lambda s, pair: s.replace(*pair), _SPELLINGS.items(), self.text)
        source = re.sub(r"(?<![<>=!])=(?![=<>])", "==", _SHAPE.sub(self._placeholder, source))
        source = _DOTTED.sub(self._alias, source)
        try:
            self._tree = ast.parse(source.strip(), mode="eval").body
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            raise self.error(getattr(error, "msg", "it cannot be read")) from None
        self.equation = self._as_equation()
        self.truth(lambda name: self.names.add(name) or Symbol(name), lambda a: Symbol(str(a)))  # type: ignore[func-returns-value]

    def _as_equation(self) -> tuple[str, int] | None:
        """If it sets a whole number equal to a constant: its words, and that constant."""
        match self._tree:
            case ast.Compare(ops=[ast.Eq()], comparators=[ast.Constant(value=int(wanted))]):
                parts = [getattr(node, "value", node) for node in ast.walk(self._tree)]
                is_whole = not any(isinstance(part, ast.Div | float) for part in parts)
                left = self.text.partition("=")[0]
                left = left.replace("(", "", left.count("(") - left.count(")"))  # of (H == 5)
                return (left.strip(), wanted) if is_whole else None
        return None

    def side(self, axis: Callable[[AxisOf], Dim]) -> Dim:
        """The left side of its `equation`."""
        return self._reading(Symbol, axis).number(self._tree.left, 0).top  # type: ignore[attr-defined]

    def _reading(self, name: Callable[[str], Dim], axis: Callable[[AxisOf], Dim]) -> _Reading:
        return _Reading(self, name, {f"__axis{i}": axis(a) for i, a in enumerate(self.axes)})

    def _placeholder(self, match: re.Match[str]) -> str:
        is_quoted = match[1][0] in "'\""
        path = match[1][1:-1] if is_quoted else re.sub(r"\[(\d+)\]", r".\1", match[1])
        output = re.fullmatch(r"output(?:\.(\d+))?", path)
        module, tensor = ("", int(output[1] or 0)) if output else (path, 0)
        self.axes.append(AxisOf(module, tensor, int(match[2] or match[3])))
        return f"__axis{len(self.axes) - 1}"

    def _alias(self, match: re.Match[str]) -> str:
        alias = f"__name{len(self.aliases)}"
        self.aliases[alias] = re.sub(r"\[(\d+)\]", r".\1", match[0])
        return alias

    def error(self, cause: str) -> InputError:
        return InputError(f"bad condition {quoted(self.text)}: {cause}")

    def check(self, names: Collection[str], modules: Collection[str], noun: str = "module") -> None:
        """Raise InputError if it mentions a name or a module that does not exist."""
        for name in sorted(self.names - set(names)):
            raise self.error(f"{name} is not one of {', '.join(names)}{did_you_mean(name, names)}")
        for module in (axis.module for axis in self.axes if axis.module):
            if module not in modules:
                raise self.error(f"the model has no {noun} {module}{did_you_mean(module, modules)}")

    def axis_in(self, axis: AxisOf, shapes: list[tuple[Dim, ...]]) -> Dim:
        """The size that `axis` means, given the shapes that its module returned."""
        owner = axis.module or "the output"
        if axis.tensor >= len(shapes):
            raise self.error(f"{owner} has {len(shapes)} tensors")
        dims = shapes[axis.tensor]
        if not -len(dims) <= axis.axis < len(dims):
            raise self.error(f"{owner} has {len(dims)} axes, so there is no shape[{axis.axis}]")
        return dims[axis.axis]

    def truth(self, name: Callable[[str], Dim], axis: Callable[[AxisOf], Dim]) -> Truth:
        """The condition, given the value of each name and axis. Dividing by 0 makes it false."""
        reading = self._reading(name, axis)
        return all_of(reading.truth(self._tree, 0), *reading.defined)


class _Reading:
    def __init__(self, where: Where, name: Callable[[str], Dim], axes: Mapping[str, Dim]) -> None:
        self.error, self.name, self.axes = where.error, name, axes
        self.aliases = where.aliases
        self.defined: list[Truth] = []

    def truth(self, node: ast.expr, depth: int) -> Truth:
        self._limit(depth)
        if isinstance(node, ast.BoolOp):
            join = all_of if isinstance(node.op, ast.And) else any_of
            found: list[Truth] = []
            for value in node.values:  # as in Python, a part that is not reached may divide by 0
                start = len(self.defined)
                is_settled = negate(all_of(*found)) if join is all_of else any_of(*found)
                found.append(self.truth(value, depth + 1))
                self.defined[start:] = [any_of(is_settled, each) for each in self.defined[start:]]
            return join(*found)
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            inner = node.operand
            is_number = isinstance(inner, ast.BinOp)  # `not H % 8`
            return (
                eq(self.number(inner, depth).top, 0)
                if is_number
                else negate(self.truth(inner, depth + 1))
            )
        if not isinstance(node, ast.Compare):
            self.number(node, depth)
            raise self.error("it needs a comparison, as in H % 8 == 0")
        pairs = zip(node.ops, pairwise([node.left, *node.comparators]), strict=True)
        return all_of(*[self._compare(op, *sides, depth + 1) for op, sides in pairs])

    def _compare(self, op: ast.cmpop, left: ast.expr, right: ast.expr, depth: int) -> Truth:
        value = self.number(left, depth)

        def sides(other: ast.expr) -> tuple[Dim, Dim]:
            return value.over_common_bottom(self.number(other, depth))[:2]

        if type(op) in _COMPARISONS:
            return _COMPARISONS[type(op)](*sides(right))
        if isinstance(op, ast.In | ast.NotIn) and isinstance(right, ast.Tuple | ast.List | ast.Set):
            found = any_of(*[eq(*sides(item)) for item in right.elts])
            return found if isinstance(op, ast.In) else negate(found)
        raise self.error("compare with ==, !=, <, <=, >, >=, or `in` a list of numbers")

    def number(self, node: ast.expr, depth: int) -> _Number:
        self._limit(depth)
        value = self._number(node, depth + 1)
        for constant, terms in map(summands, value):
            if max(abs(n) for n in [constant, *(weight for _, weight in terms)]) > MAX_INTEGER:
                raise self.error("a number is past the limit of 2**63 - 1")
        return value

    def _number(self, node: ast.expr, depth: int) -> _Number:
        match node:
            case ast.Constant(value=value) if type(value) in (int, float) and value < math.inf:  # type: ignore[operator]
                return _Number(*Fraction(repr(value)).as_integer_ratio())  # 0.1 is a tenth
            case ast.Name() | ast.Attribute():
                name = ast.unparse(node)
                is_axis = name in self.axes
                return _Number(
                    self.axes[name] if is_axis else self.name(self.aliases.get(name, name))
                )
            case ast.UnaryOp(op=ast.USub() | ast.UAdd() as sign):
                top, bottom = self.number(node.operand, depth)
                return _Number(-top if isinstance(sign, ast.USub) else top, bottom)
            case ast.BinOp(op=op) if isinstance(op, _ARITHMETIC):
                return self._binary(op, *(self.number(n, depth) for n in (node.left, node.right)))
            case ast.Call(func=ast.Name(id="abs"), args=[argument], keywords=[]):
                top, bottom = self.number(argument, depth)
                return _Number(either(at_least(top, -top), top, -top), bottom)
            case ast.Call(func=ast.Name(id="min" | "max" as function), args=[_, *_], keywords=[]):
                values = [self.number(argument, depth) for argument in node.args]
                return reduce(partial(_extreme, function), values)
        raise self.error("use numbers, names, PATH.shape[i], + - * / // % **, min, max and abs")

    def _binary(self, op: ast.operator, left: _Number, right: _Number) -> _Number:
        if isinstance(op, ast.Mult):
            return _Number(left.top * right.top, left.bottom * right.bottom)
        if isinstance(op, ast.Pow):
            power, growth = right.top, max(*map(degree, left), 1)
            if (
                isinstance(power, Expr)
                or right.bottom != 1
                or not 0 <= power * growth <= MAX_EXPONENT
            ):
                reason = f"exponents are whole numbers, and come to at most {MAX_EXPONENT} in all"
                raise self.error(reason)
            return _Number(left.top**power, left.bottom**power)
        one, other, bottom = left.over_common_bottom(right)
        if isinstance(op, ast.Add | ast.Sub):
            return _Number(one + other if isinstance(op, ast.Add) else one - other, bottom)
        if other == 0:
            raise self.error("it divides by zero")
        self.defined.append(ne(right.top, 0))
        if isinstance(op, ast.Div):
            is_positive = bounds(other, {})[0] >= 0 or at_least(other, 0)
            return _Number(either(is_positive, one, -one), either(is_positive, other, -other))
        return (
            _Number(one // other) if isinstance(op, ast.FloorDiv) else _Number(one % other, bottom)
        )

    def _limit(self, depth: int) -> None:
        if depth > MAX_NESTING:
            raise self.error(f"it nests deeper than the limit of {MAX_NESTING}")


def _extreme(function: str, left: _Number, right: _Number) -> _Number:
    one, other, bottom = left.over_common_bottom(right)
    is_first = at_least(other, one) if function == "min" else at_least(one, other)
    return _Number(either(is_first, one, other), bottom)


def parse_where(conditions: str | Iterable[str] | None) -> list[Where]:
    """One condition, several, or none."""
    if conditions is None:
        return []
    single = isinstance(conditions, str) or not isinstance(conditions, Iterable)
    texts = [conditions] if single else list(conditions)
    for text in texts:
        if not isinstance(text, str):
            raise InputError(f"a condition is text such as 'H <= 1024', not {quoted(text)}")
    return [Where(text) for text in texts]  # type: ignore[arg-type]


class BoundWhere(Where):
    """A condition with some of its names given. It holds on each axis of a per-axis value."""

    def __init__(self, where: Where, known: Given) -> None:
        vars(self).update(vars(where))
        self.known = {name: known[name] for name in where.names if name in known}
        self.names = where.names - self.known.keys()

    def truth(self, name: Callable[[str], Dim] | None, axis: Callable[[AxisOf], Dim]) -> Truth:
        def on(index: int) -> Truth:
            def value(text: str) -> Dim:
                if text not in self.known and name is not None:
                    return name(text)
                found = self.known[text]
                found = found[index % len(found)] if isinstance(found, tuple) else found
                return int(found) if isinstance(found, bool) else found  # type: ignore[no-any-return]

            return Where.truth(self, value, axis)

        count = max((len(v) for v in self.known.values() if isinstance(v, tuple)), default=1)
        return all_of(*map(on, range(count)))
