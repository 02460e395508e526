"""Asking Z3 about bounded unknowns, with every product and quotient made linear."""

from __future__ import annotations

import math
import re
import time
from collections.abc import Callable, Mapping, Sequence

from sizesolver.algebra.bounds import Interval, bounds, decide
from sizesolver.algebra.expr import Dim, Expr, Floor, Node, Product
from sizesolver.algebra.logic import Compare, Truth
from sizesolver.solver.smt import Script, Session, Unproved

Point = dict[str, int]

_MOST_CASES = 16
_MOST_SQUARES = 1024


class LinearScript(Script):
    """A factor or divisor with few values becomes cases, and any other its binary digits."""

    def __init__(self, hull: Mapping[str, Interval]) -> None:
        super().__init__(list(hull))
        self.hull = dict(hull)  # names added later have one value each, and need no variable
        self._bounds: dict[Expr, Interval] = {}
        self._digits: dict[Dim, list[str]] = {}
        self._fresh = 0
        for name, variable in self.variables.items():
            self._assert(f"(<= {hull[name][0]} {variable} {hull[name][1]})")

    def term(self, value: Node | int) -> str:
        if not isinstance(value, Node):
            return super().term(value)
        pending = [value]
        while pending:  # without recursion: a deep model is a deep expression
            node = pending.pop()
            if node not in self._defined:
                if waiting := [part for part in node.parts if part not in self._defined]:
                    pending += [node, *waiting]
                else:
                    self._defined[node] = self._define(node)
        return self._defined[value]

    def declare(self, sort: str) -> str:
        self._fresh += 1
        self.lines.append(f"(declare-const x{self._fresh} {sort})")
        return f"x{self._fresh}"

    def _assert(self, text: str) -> None:
        self.lines.append(f"(assert {text})")

    def ends(self, value: Dim) -> Interval:
        return bounds(value, self.hull, self._bounds)

    def _width(self, value: Dim) -> float:
        low, high = self.ends(value)
        return high - low + 1  # type: ignore[no-any-return]

    def _define(self, node: Node) -> str:
        if isinstance(node, Expr) and self._width(node) == 1:
            return self.term(self.ends(node)[0])
        if (
            isinstance(node, Compare)
            and (known := decide(node, self.hull, self._bounds)) is not None
        ):
            return self.term(known)
        return super()._define(node)

    def _body(self, node: Node) -> str:
        if isinstance(node, Product):
            return self._product(sorted(node.factors, key=self._width))
        if isinstance(node, Floor) and isinstance(node.divisor, Expr):
            if self._width(node.divisor) <= _MOST_CASES:
                return self._cases(node.divisor, lambda d: self._over(node.dividend, d))
            if self._width(node.divisor) < math.inf:
                return self._quotient(node.dividend, node.divisor)
        return super()._body(node)

    def _named(self, text: str) -> str:
        if not text.startswith("("):
            return text
        name = self.declare("Int")
        self._assert(f"(= {name} {text})")
        return name

    def _cases(self, value: Dim, result: Callable[[int], str]) -> str:
        def between(low: int, high: int) -> str:
            if low == high:
                return result(low)
            middle = (low + high) // 2
            test = f"(<= {subject} {self.term(middle)})"
            return f"(ite {test} {between(low, middle)} {between(middle + 1, high)})"

        subject = self.term(value)
        return between(*self.ends(value))

    def _over(self, dividend: Dim, divisor: int) -> str:
        top = self.term(dividend)
        if divisor in (0, 1):
            return top if divisor else "0"
        return f"(div {top} {divisor})" if divisor > 0 else f"(div (- {top}) {-divisor})"

    def _product(self, factors: list[Expr]) -> str:
        widest = factors[-1]
        power = factors.count(widest)
        if power > 1 and self._width(widest) <= _MOST_SQUARES:
            text = self._cases(widest, lambda number: self.term(number**power))
            rest = [factor for factor in factors if factor is not widest]
        else:
            text, rest = self.term(widest), factors[:-1]
        for factor in rest:
            text = self._times(factor, self._named(text))
        return text

    def _times(self, factor: Dim, other: str) -> str:
        if self._width(factor) <= _MOST_CASES:
            return self._cases(factor, lambda number: f"(* {self.term(number)} {other})")
        if self._width(factor) == math.inf:
            return f"(* {self.term(factor)} {other})"
        low = self.term(self.ends(factor)[0])
        if factor not in self._digits:
            digits = [
                self.declare("Bool") for _ in range(int(self._width(factor) - 1).bit_length())
            ]
            total = " ".join(f"(ite {digit} {2**i} 0)" for i, digit in enumerate(digits))
            self._assert(f"(= {self.term(factor)} (+ {low} {total}))")
            self._digits[factor] = digits
        parts = [f"(ite {d} (* {2**i} {other}) 0)" for i, d in enumerate(self._digits[factor])]
        return f"(+ (* {low} {other}) {' '.join(parts)})"

    def _quotient(self, dividend: Dim, divisor: Dim) -> str:
        quotient, bottom = self.declare("Int"), self.term(divisor)
        rest = self._named(f"(- {self.term(dividend)} {self._times(divisor, quotient)})")
        above, below = f"(and (<= 0 {rest}) (< {rest} {bottom}))", f"(< {bottom} {rest} 1)"
        self._assert(f"(ite (> {bottom} 0) {above} (ite (< {bottom} 0) {below} (= {quotient} 0)))")
        return quotient


class Oracle:
    """Finds values within `hull`. Raises Unproved where Z3 has no answer by the deadline."""

    def __init__(self, hull: Mapping[str, Interval], deadline: float) -> None:
        self.script, self.deadline = LinearScript(hull), deadline
        self._session = Session()
        self._session.send("(set-option :produce-unsat-cores true)")
        self._switches: dict[Truth, str] = {}

    def add(self, truth: Truth) -> None:
        self.script.lines.append(f"(assert {self.script.term(truth)})")

    def find(self, assumed: Sequence[Truth]) -> Point | None:
        """Values that satisfy what was added and what is `assumed`; None if there are none."""
        if False in assumed:
            return None
        switches = " ".join(self._switch(truth) for truth in assumed if truth is not True)
        milliseconds = int(min(self.deadline - time.monotonic(), 10**6) * 1000)
        verdict = "unknown"
        if milliseconds > 0:
            news, self.script.lines = "".join(self.script.lines), []
            query = f"(set-option :timeout {milliseconds})(check-sat-assuming ({switches}))"
            verdict = self._session.send(news + query + "(set-option :timeout 4294967295)").strip()
        if verdict == "unsat":
            return None
        if verdict != "sat":
            raise Unproved("the time ran out")
        variables = self.script.variables
        reply = variables and self._session.send(f"(get-value ({' '.join(variables.values())}))")
        numbers = dict(re.findall(r"\((v\d+) (\d+)\)", reply or ""))
        return {name: int(numbers[variable]) for name, variable in variables.items()}

    def core(self, assumed: Sequence[Truth]) -> list[Truth]:
        """Those of `assumed` that the latest `find` needed, to show that there is nothing."""
        if False in assumed:
            return [False]
        used = set(re.findall(r"x\d+", self._session.send("(get-unsat-core)")))
        return [truth for truth in assumed if self._switches.get(truth) in used]

    def _switch(self, truth: Truth) -> str:
        if truth not in self._switches:
            term = self.script.term(truth)
            self._switches[truth] = switch = self.script.declare("Bool")
            self.script.lines.append(f"(assert (=> {switch} {term}))")
        return self._switches[truth]
