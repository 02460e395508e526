"""A set of sizes as the source of a Python function that needs no third-party package."""

import math
from collections.abc import Sequence
from keyword import iskeyword
from typing import Any

from sizesolver.algebra.expr import Choice, Computed, Floor, Product, Sum, Symbol
from sizesolver.algebra.logic import All, AnyOf, Compare
from sizesolver.algebra.printing import SIGNS
from sizesolver.commands.solve.verdict import Verdict
from sizesolver.errors import InputError
from sizesolver.sets.line import Line
from sizesolver.sets.pattern import ALWAYS, Pattern
from sizesolver.spelling import printable, quoted

_WIDTH = 100
_USED_NAMES = {"math", "round", "float", "abs", "ValueError"}
_SIGNS = SIGNS | {"floordiv": "//", "mod": "%"}


def predicate(answer: Verdict, name: str = "is_valid_size") -> str:
    """The source of a function that tells valid sizes from others, in plain Python."""
    if not isinstance(name, str) or not name.isidentifier() or iskeyword(name):
        raise InputError(f"{quoted(name)} cannot be the name of a function")
    if name in _USED_NAMES:
        raise InputError(f"the predicate may need Python's own {name}; choose another name")
    writer = _Writer(answer.names)
    parameters = list(writer.variables.values())
    blocks = [
        " and ".join([*map(_on_line, parameters, box), *sorted(map(writer.value, relations))])
        for relations, box in answer.sizes.region.boxes()
    ]
    inputs, known = answer.scope
    comments = [f"For input {answer.subject.with_mode(inputs, ' in ')}; {known}."]
    comments += [f"Where {where.text}" for where in answer.question.where]
    body = [f"# {printable(comment)}" for comment in comments]
    body += ["import math", ""] * writer.needs_math
    if answer.sizes.undecided:
        message = f"sizes were checked only {answer.checked}"
        gaps = [
            " and ".join(_on_line(p, line) for p, line in zip(parameters, box, strict=True))
            for _, box in answer.sizes.undecided.boxes()
        ]
        body.append(f"if {_any_of(gaps)}:")
        body.append(f"    raise ValueError({message!r})")
    body += _return_any(blocks)
    head = f"def {name}({', '.join(f'{p}: int' for p in parameters)}) -> bool:"
    return "\n".join([head, *(f"    {line}".rstrip() for line in body), ""])


def _return_any(blocks: Sequence[str]) -> list[str]:
    if len(blocks) <= 1:
        return [f"return {blocks[0] if blocks else False}"]
    first, *rest = blocks
    return ["return (", f"    ({first})", *(f"    or ({block})" for block in rest), ")"]


def _any_of(tests: Sequence[str]) -> str:
    if len(tests) == 1:
        return tests[0]
    text = " or ".join(tests)
    return f"({text if len(text) < _WIDTH else text.replace(' or ', chr(10) + ' ' * 12 + 'or ')})"


def _within(subject: str, low: int, high: float) -> str:
    if low == high:
        return f"{subject} == {low}"
    return f"{subject} >= {low}" if high == math.inf else f"{low} <= {subject} <= {high}"


def _on_line(variable: str, line: Line) -> str:
    return _any_of([_in_piece(variable, *piece) for piece in line.spans()])


def _in_piece(variable: str, low: int, high: float, pattern: Pattern) -> str:
    if pattern == ALWAYS or low == high:
        return _within(variable, low, high)
    residue = f"{variable} % {pattern.period}"
    residues = [_within(residue, first, after - 1) for first, after in pattern.runs]
    return " and ".join([_within(variable, low, high), _any_of(residues)])


class _Writer:
    """Formulas as Python, with the same values as `evaluate` gives."""

    def __init__(self, names: Sequence[str]) -> None:
        self.needs_math = False
        self.variables: dict[str, str] = {}
        for name in names:
            variable = name
            while variable in _USED_NAMES or (variable != name and variable in names):
                variable += "_"
            self.variables[name] = variable

    def value(self, node: Any) -> str:
        """Safe beside `and`, `or` and comparisons."""
        if isinstance(node, Symbol):
            return self.variables[node.name]
        if isinstance(node, Sum):
            terms = [
                self._operand(term) if weight == 1 else f"{weight} * {self._operand(term)}"
                for term, weight in node.terms
            ]
            terms += [str(node.constant)] * bool(node.constant)
            return " + ".join(terms).replace("+ -1 * ", "- ").replace("+ -", "- ")
        if isinstance(node, Product):
            return " * ".join(map(self._operand, node.factors))
        if isinstance(node, Floor):
            divisor = self._operand(node.divisor)
            quotient = f"{self._operand(node.dividend)} // {divisor}"
            return quotient if isinstance(node.divisor, int) else f"({divisor} and {quotient})"
        if isinstance(node, Choice):
            then, test, otherwise = map(self.value, (node.then, node.test, node.otherwise))
            return f"({then} if {test} else {otherwise})"
        if isinstance(node, Compare):
            return f"{self.value(node.left)} {node.operator} {self.value(node.right)}"
        if isinstance(node, All | AnyOf):
            word = " and " if isinstance(node, All) else " or "
            return f"({word.join(map(self.value, node.members))})"
        if isinstance(node, Computed):
            return self.value(node.recipe)
        if isinstance(node, tuple):
            return self._call(node[0], node[1:])
        return f"float('{node}')" if node in (math.inf, -math.inf) else repr(node)

    def _call(self, function: Any, arguments: Sequence[Any]) -> str:
        name = function.__name__
        if getattr(math, name, None) is function:
            self.needs_math, name = True, f"math.{name}"
        elif name in _SIGNS:
            return f"({f' {_SIGNS[name]} '.join(map(self._operand, arguments))})"
        elif name == "neg":
            return f"(-{self._operand(arguments[0])})"
        elif name not in _USED_NAMES:
            raise InputError(f"the valid sizes depend on {name}(), which plain Python lacks")
        return f"{name}({', '.join(map(self.value, arguments))})"

    def _operand(self, node: Any) -> str:
        text = self.value(node)
        return f"({text})" if isinstance(node, Sum | Product | Floor) or text[0] == "-" else text
