"""The one translation to Z3. It goes through SMT-LIB text: Z3's Python objects cost far more."""

from __future__ import annotations

import math
import re
import threading
from collections.abc import Sequence
from typing import NamedTuple

from sizesolver.algebra.evaluate import subexpressions
from sizesolver.algebra.expr import Choice, Computed, Floor, Node, Product, Sum, Symbol
from sizesolver.algebra.logic import All, AnyOf, Compare, Condition
from sizesolver.errors import UndecidedError
from sizesolver.sets.grid import Grid
from sizesolver.sets.line import Line
from sizesolver.sets.region import Point, Region

PROOF_MILLISECONDS = 10_000
_NONLINEAR_MILLISECONDS = 150

_local = threading.local()  # a Z3 context belongs to one thread


class Lemma(NamedTuple):
    """Within `before`, `condition` holds exactly on `after`."""

    before: Region
    condition: Condition
    after: Region


class Unproved(UndecidedError):
    """Z3 did not confirm a step."""


class Script:
    """Terms in SMT-LIB, with each shared subexpression defined once."""

    def __init__(self, names: Sequence[str]) -> None:
        self.variables = {name: f"v{index}" for index, name in enumerate(names)}
        self.lines = [f"(declare-const {v} Int)" for v in self.variables.values()]
        self._defined: dict[Node, str] = {}

    def term(self, value: Node | int) -> str:
        if isinstance(value, bool):
            return str(value).lower()
        if isinstance(value, int):
            return str(value) if value >= 0 else f"(- {-value})"
        if value not in self._defined:
            for node in subexpressions(value):
                if node not in self._defined:
                    self._defined[node] = self._define(node)
        return self._defined[value]

    def _define(self, node: Node) -> str:
        if isinstance(node, Symbol):
            return self.variables[node.name]
        label = f"t{len(self._defined)}"
        if isinstance(node, Computed):  # Z3 learns only its bounds: enough to refute, not to find
            self.lines.append(f"(declare-const {label} Int)")
            for operator, end in ((">=", node.low), ("<=", node.high)):
                if math.isfinite(end):
                    self.lines.append(f"(assert ({operator} {label} {self.term(int(end))}))")
            return label
        body = self._body(node)
        if len(body) < 200:
            return body
        sort = "Bool" if isinstance(node, Condition) else "Int"
        self.lines.append(f"(define-fun {label} () {sort} {body})")
        return label

    def _body(self, node: Node) -> str:
        term = self.term
        if isinstance(node, Sum):
            terms = " ".join(f"(* {term(weight)} {term(part)})" for part, weight in node.terms)
            return f"(+ {term(node.constant)} {terms})"
        if isinstance(node, Product):
            return f"(* {' '.join(map(term, node.factors))})"
        if isinstance(node, Floor):
            top, bottom = term(node.dividend), term(node.divisor)
            if isinstance(node.divisor, int):
                return f"(div {top} {bottom})"
            # Z3 rounds so that the remainder is positive; Python rounds down.
            negative = f"(ite (= {bottom} 0) 0 (div (- {top}) (- {bottom})))"
            return f"(ite (> {bottom} 0) (div {top} {bottom}) {negative})"
        if isinstance(node, Choice):
            return f"(ite {term(node.test)} {term(node.then)} {term(node.otherwise)})"
        if isinstance(node, Compare):
            operator = {"==": "=", "!=": "distinct", ">=": ">="}[node.operator]
            return f"({operator} {term(node.left)} {term(node.right)})"
        assert isinstance(node, All | AnyOf)
        return f"({'and' if isinstance(node, All) else 'or'} {' '.join(map(term, node.members))})"

    def region(self, region: Region) -> str:
        variables = [self.variables[name] for name in region.names]
        cases = [
            f"(and {_grid(grid, variables)} {' '.join(map(self.term, relations))})"
            for relations, grid in region.cases.items()
        ]
        return f"(or false {' '.join(cases)})"

    def run(self, commands: str, milliseconds: int) -> str:
        """Z3's replies to `commands`, given after this script's definitions."""
        import z3

        if not hasattr(_local, "context"):
            _local.context = z3.Context()
        text = f"(set-option :timeout {milliseconds})(push){''.join(self.lines)}{commands}(pop)"
        try:
            reply = str(z3.Z3_eval_smtlib2_string(_local.context.ref(), text))
        except z3.Z3Exception as error:
            del _local.context  # it may have stopped inside the push
            raise Unproved(f"Z3 stopped: {error}") from None
        return reply


class Session:
    """A Z3 solver of its own, which keeps what it has been told from one query to the next."""

    def __init__(self) -> None:
        import z3

        self._context = z3.Context()

    def send(self, commands: str) -> str:
        import z3

        try:
            return str(z3.Z3_eval_smtlib2_string(self._context.ref(), commands))
        except z3.Z3Exception as error:
            raise Unproved(f"Z3 stopped: {error}") from None


def _grid(grid: Grid, variables: list[str]) -> str:
    if grid is True:
        return "true"
    rows = [
        f"(and {_line(line, variables[0])} {_grid(rest, variables[1:])})" for line, rest in grid
    ]
    return f"(or false {' '.join(rows)})"


def _line(line: Line, variable: str) -> str:
    pieces = []
    for start, stop, (period, runs) in line.pieces():
        tests = [f"(>= {variable} {start})"]
        if stop < math.inf:
            tests.append(f"(< {variable} {stop})")
        if period > 1:
            residue = f"(- {variable} (* {period} (div {variable} {period})))"
            tests.append(f"(or {' '.join(f'(<= {a} {residue} {b - 1})' for a, b in runs)})")
        pieces.append(f"(and {' '.join(tests)})")
    return f"(or false {' '.join(pieces)})"


def prove(lemmas: Sequence[Lemma]) -> None:
    """Raise Unproved unless Z3 finds that no size contradicts any of the lemmas."""
    if not lemmas:
        return
    script = Script(lemmas[0].before.names)
    checks = []
    for before, condition, after in dict.fromkeys(lemmas):
        claimed = "true" if after == before else script.region(after)
        wrong = f"(and {script.region(before)} (xor {script.term(condition)} {claimed}))"
        checks.append(f"(push)(assert {wrong})(check-sat)(pop)")
    replies = script.run("".join(checks), PROOF_MILLISECONDS).split()
    if "sat" in replies:
        raise Unproved("Z3 contradicts the solver, which is a fault in sizesolver")
    if replies != ["unsat"] * len(checks):
        raise Unproved(f"Z3 found no proof within {PROOF_MILLISECONDS // 1000} s")


def model(region: Region) -> Point | None:
    """A member of `region` according to Z3, or None if it has none."""
    script = Script(region.names)
    linear = all(relation.linear for relations in region.cases for relation in relations)
    milliseconds = PROOF_MILLISECONDS if linear else _NONLINEAR_MILLISECONDS
    query = f"(assert {script.region(region)})(check-sat)"
    verdict = script.run(query, milliseconds).strip()
    if verdict == "unsat":
        return None
    if verdict == "sat":
        reply = script.run(f"{query}(get-value ({' '.join(script.variables.values())}))", 10_000)
        point = tuple(int(number) for number in re.findall(r"\(v\d+ (\d+)\)", reply))
        if point in region:
            return point
    raise UndecidedError("cannot tell whether any size satisfies these relations between sizes")
