"""Asking Z3 about bounded unknowns, as bit-vectors.

Over the integers Z3 may not decide a product at all, and is slow on chains of unknown strides.
"""

import itertools
import math
import re
import time
from collections.abc import Mapping, Sequence

from sizesolver.algebra.bounds import Interval, bounds, decide
from sizesolver.algebra.expr import Choice, Dim, Expr, Floor, Node, Product, Sum, Symbol, summands
from sizesolver.algebra.logic import Compare, Truth
from sizesolver.solver.smt import Script, Session, Unproved

Point = dict[str, int]

_MOST_CASES = 16
_LARGEST = 2**63  # stands for the infinite bound of a number that only Python can compute
OUT_OF_TIME = "the time ran out"


def check_time(deadline: float) -> None:
    if time.monotonic() > deadline:
        raise Unproved(OUT_OF_TIME)


def _number(value: int, width: int) -> str:
    return f"(_ bv{value % 2**width} {width})"


def _resized(text: str, width: int, wanted: int) -> str:
    if wanted > width:
        return f"((_ zero_extend {wanted - width}) {text})"
    return text if wanted == width else f"((_ extract {wanted - 1} 0) {text})"


class BitScript(Script):
    """Each number is stored as its distance from its lower bound, in just enough bits.

    Sums and products are worked out modulo that many bits, which is exact as the result fits.
    """

    def __init__(self, hull: Mapping[str, Interval], deadline: float = math.inf) -> None:
        super().__init__(list(hull))
        self.deadline = deadline
        self.hull = dict(hull)  # names added later have one value each, and need no variable
        self.lines = []
        self._bounds: dict[Expr, Interval] = {}
        self.labels = (f"x{number}" for number in itertools.count(1))
        for name, variable in self.variables.items():
            self._declare_number(variable, Symbol(name))

    def ends(self, value: Dim) -> tuple[int, int]:
        low, high = bounds(value, self.hull, self._bounds)
        if isinstance(value, Expr) and (low == -math.inf or high == math.inf):
            ends = self.ends(value.dividend) if isinstance(value, Floor) else [_LARGEST]
            size = max(map(abs, ends))
            low, high = self._bounds[value] = max(low, -size), min(high, size)
        return low, high

    def _width(self, value: Dim) -> int:
        low, high = self.ends(value)
        return max((high - low).bit_length(), 1)

    def _declare_number(self, label: str, value: Expr) -> None:
        (low, high), width = self.ends(value), self._width(value)
        self.lines.append(f"(declare-const {label} (_ BitVec {width}))")
        self.lines.append(f"(assert (bvule {label} {_number(high - low, width)}))")

    def _define(self, node: Node) -> str:
        check_time(self.deadline)
        label, sort = next(self.labels), "Bool"
        if isinstance(node, Expr):
            (low, high), width = self.ends(node), self._width(node)
            if low == high:
                return _number(0, 1)
            if isinstance(node, Symbol):
                return self.variables[node.name]
            if not isinstance(node, Sum | Product | Floor | Choice):
                self._declare_number(label, node)  # only its bounds are known
                return label
            body, sort = self._arithmetic(node, -low, width), f"(_ BitVec {width})"
        else:
            body = self._comparison(node) if isinstance(node, Compare) else self._body(node)
        self.lines.append(f"(define-fun {label} () {sort} {body})")
        return label

    def _plus(self, value: Dim, more: int, width: int) -> str:
        """`value + more`, modulo 2**width."""
        low, high = self.ends(value)
        offset = _number(low + more, width)
        if low == high:
            return offset
        return f"(bvadd {_resized(self.term(value), self._width(value), width)} {offset})"

    def _arithmetic(self, node: Expr, more: int, width: int) -> str:
        """`node + more`, modulo 2**width, from its parts."""
        if isinstance(node, Choice):
            sides = (self._plus(side, more, width) for side in (node.then, node.otherwise))
            return f"(ite {self.term(node.test)} {' '.join(sides)})"
        if isinstance(node, Product):
            factors = [self._plus(factor, 0, width) for factor in node.factors]
            return f"(bvadd (bvmul {' '.join(factors)}) {_number(more, width)})"
        if isinstance(node, Floor):
            return self._quotient(node, more, width)
        constant, terms = summands(node)
        lows = [self.ends(part)[0] for part, _ in terms]
        constant += sum(low * weight for low, (_, weight) in zip(lows, terms, strict=True))
        text = _number(constant + more, width)
        for low, (part, weight) in zip(lows, terms, strict=True):
            scaled = f"(bvmul {_number(abs(weight), width)} {self._plus(part, -low, width)})"
            text = f"({'bvadd' if weight > 0 else 'bvsub'} {text} {scaled})"
        return text

    def _quotient(self, node: Floor, more: int, width: int) -> str:
        least, most = self.ends(node.divisor)
        if least >= 1 and most - least < _MOST_CASES:
            text = self._over_number(node.dividend, most, more, width)
            stored, bits = self.term(node.divisor), self._width(node.divisor)
            for divisor in range(least, most):
                test = f"(= {stored} {_number(divisor - least, bits)})"
                case = self._over_number(node.dividend, divisor, more, width)
                text = f"(ite {test} {case} {text})"
            return text
        wide = max(width, 2 + max(map(abs, (least, most, *self.ends(node.dividend)))).bit_length())
        top, bottom = self._plus(node.dividend, 0, wide), self._plus(node.divisor, 0, wide)
        zero = _number(0, wide)
        exact = f"(bvsdiv (bvsub {top} (bvsmod {top} {bottom})) {bottom})"  # bvsmod is Python's %
        text = _resized(f"(ite (= {bottom} {zero}) {zero} {exact})", wide, width)
        return f"(bvadd {text} {_number(more, width)})"

    def _over_number(self, dividend: Dim, divisor: int, more: int, width: int) -> str:
        low, high = self.ends(dividend)
        whole = low // divisor  # taken out first, so that what is divided is not negative
        wide = max(high - whole * divisor, divisor).bit_length()
        rest = f"(bvudiv {self._plus(dividend, -whole * divisor, wide)} {_number(divisor, wide)})"
        return f"(bvadd {_resized(rest, wide, width)} {_number(whole + more, width)})"

    def _comparison(self, node: Compare) -> str:
        gap = node.left - node.right
        if (known := decide(node, self.hull, self._bounds)) is not None:
            return self.term(known)
        constant, terms = summands(gap)
        if node.operator == ">=" and all(_is_count(part) and weight < 0 for part, weight in terms):
            weights = " ".join(str(-weight) for _, weight in terms)
            tests = " ".join(self.term(part.test) for part, _ in terms)  # type: ignore[attr-defined]
            return f"((_ pble {constant} {weights}) {tests})"
        operator = {"==": "=", "!=": "distinct", ">=": "bvuge"}[node.operator]
        return f"({operator} {self.term(gap)} {_number(-self.ends(gap)[0], self._width(gap))})"


def _is_count(value: Expr) -> bool:
    return isinstance(value, Choice) and (value.then, value.otherwise) == (1, 0)


class Oracle:
    """Finds values within `hull`. Raises Unproved where Z3 has no answer by the deadline."""

    def __init__(self, hull: Mapping[str, Interval], deadline: float) -> None:
        self.script, self.deadline = BitScript(hull, deadline), deadline
        self._session = Session()
        self._session.send("(set-option :produce-unsat-cores true)(set-logic QF_FD)")
        self._switches: dict[Truth, str] = {}
        self.patience = math.inf  # the seconds that any one question may take
        self.latest: Point | None = None  # what `find` found last

    def add(self, truth: Truth) -> None:
        self.script.lines.append(f"(assert {self.script.term(truth)})")

    def find(self, assumed: Sequence[Truth]) -> Point | None:
        """Values that satisfy what was added and what is `assumed`; None if there are none."""
        if False in assumed:
            return None
        switches = " ".join(self._switch(truth) for truth in assumed if truth is not True)
        milliseconds = int(min(self.deadline - time.monotonic(), self.patience, 10**6) * 1000)
        verdict = "unknown"
        if milliseconds > 0:
            news, self.script.lines = "".join(self.script.lines), []
            query = f"(set-option :timeout {milliseconds})(check-sat-assuming ({switches}))"
            verdict = self._session.send(news + query + "(set-option :timeout 4294967295)").strip()
        if verdict == "unsat":
            return None
        if verdict != "sat":
            raise Unproved(OUT_OF_TIME)
        variables = self.script.variables
        reply = variables and self._session.send(f"(get-value ({' '.join(variables.values())}))")
        bits = dict(re.findall(r"\((v\d+) #([bx]\w+)\)", reply or ""))
        hull = self.script.hull
        self.latest = {name: hull[name][0] + int(f"0{bits[v]}", 0) for name, v in variables.items()}
        return self.latest

    def core(self, assumed: Sequence[Truth]) -> list[Truth]:
        """Those of `assumed` that the latest `find` needed, to show that there is nothing."""
        if False in assumed:
            return [False]
        used = set(re.findall(r"x\d+", self._session.send("(get-unsat-core)")))
        return [truth for truth in assumed if self._switches.get(truth) in used]

    def _switch(self, truth: Truth) -> str:
        if truth not in self._switches:
            term = self.script.term(truth)
            self._switches[truth] = switch = next(self.script.labels)
            self.script.lines.append(f"(declare-const {switch} Bool)")
            self.script.lines.append(f"(assert (=> {switch} {term}))")
        return self._switches[truth]
