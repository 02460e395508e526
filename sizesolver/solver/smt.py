"""The one translation to Z3. It goes through SMT-LIB text: Z3's Python objects cost far more."""

import math
import re
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from itertools import filterfalse
from types import ModuleType

from sizesolver.algebra.expr import Arbitrary, Choice, Computed, Floor, Node, Product, Sum, Symbol
from sizesolver.algebra.logic import All, AnyOf, Compare, Condition, Truth
from sizesolver.algebra.recipes import is_root
from sizesolver.errors import UndecidedError
from sizesolver.sets.grid import Grid
from sizesolver.sets.line import Line
from sizesolver.sets.region import Point, Region
from sizesolver.solver.lemmas import QUOTIENT, REMAINDER, Lemma, follows_from_bounds

PROOF_MILLISECONDS = 10_000
_FIRST_TRY_MILLISECONDS = 200
_REFUTING_MILLISECONDS = 1000
_DEAF_MILLISECONDS = 1000  # to signals; a thread for each query would slow `design` by a fifth

_local = threading.local()  # a Z3 context belongs to one thread
_settings_lock = threading.RLock()
_callers_settings: dict[str, str] = {}
_borrowers: set[int] = set()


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
        pending = [value]
        while pending:  # without recursion: a deep model is a deep expression
            if (node := pending.pop()) not in self._defined:
                if waiting := [part for part in node.parts if part not in self._defined]:
                    pending += [node, *waiting]
                else:
                    self._defined[node] = self._define(node)
        return self._defined[value]

    def _define(self, node: Node) -> str:
        if isinstance(node, Symbol):
            return self.variables[node.name]
        label = f"t{len(self._defined)}"
        if isinstance(node, Computed):  # but for roots, Z3 learns only its bounds
            self.lines.append(f"(declare-const {label} Int)")
            for operator, end in ((">=", node.low), ("<=", node.high)):
                if math.isfinite(end):
                    self.lines.append(f"(assert ({operator} {label} {self.term(int(end))}))")
            if is_root(node):
                square, above = self.term(node.recipe[1]), f"(+ {label} 1)"
                between = f"(<= (* {label} {label}) {square} (- (* {above} {above}) 1))"
                self.lines.append(f"(assert (or (< {square} 0) {between}))")
            return label
        if isinstance(node, Arbitrary):
            ends = [
                self.term(node.low),
                label,
                *([] if node.high is None else [self.term(node.high)]),
            ]
            self.lines.append(f"(declare-const {label} Int)(assert (<= {' '.join(ends)}))")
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

    def ask(self, query: str, milliseconds: int, if_sat: str = "") -> str:
        """Z3's replies to `query` and to `if_sat`, given after this script's definitions."""
        session = vars(_local).pop("session", None) or Session()
        text = f"(set-option :timeout {milliseconds})(push){''.join(self.lines)}{query}"
        reply = session.send(text)
        if if_sat and reply.strip() == "sat":
            reply += session.send(if_sat)
        session.send("(pop)")
        _local.session = session  # not kept after an error, which leaves it inside the push
        return reply.strip()


class Session:
    """A Z3 solver of its own, which keeps what it has been told from one query to the next."""

    def __init__(self) -> None:
        import z3

        self._z3, self._context = z3, z3.Context()

    def send(self, commands: str) -> str:
        allowed = re.search(r":timeout (\d+)", commands)
        try:
            with _settings_borrowed(self._z3):
                if not allowed or (more := int(allowed[1]) - _DEAF_MILLISECONDS) <= 0:
                    return self._reply(commands)
                reply = self._reply(
                    commands.replace(allowed[0], f":timeout {_DEAF_MILLISECONDS}", 1)
                )
                if not reply.startswith("unknown"):
                    return reply
                check = commands[commands.rindex("(check-sat") :]
                return self._awaited_reply(f"(set-option :timeout {more}){check}")
        except self._z3.Z3Exception as error:
            raise Unproved(f"Z3 stopped: {error}") from None

    def _reply(self, commands: str) -> str:
        return str(self._z3.Z3_eval_smtlib2_string(self._context.ref(), commands))

    def _awaited_reply(self, commands: str) -> str:
        """From another thread, as this one could run no signal handler while it is in Z3."""
        with ThreadPoolExecutor(1) as pool:
            reply = pool.submit(self._reply, commands)
            try:
                while not reply.done():
                    wait([reply], 0.05)  # a signal that another thread takes wakes nobody
                return reply.result()
            finally:
                while not reply.done():
                    self._z3.Z3_interrupt(self._context.ref())
                    wait([reply], 0.01)


@contextmanager
def _settings_borrowed(z3: ModuleType) -> Iterator[None]:
    """They belong to the whole process. Z3's own Ctrl-C handler loses signals, and can deadlock."""
    thread = threading.get_ident()
    try:
        with _settings_lock:
            if not _callers_settings:
                _callers_settings.update({n: z3.get_param(n) for n in ("ctrl_c", "timeout")})
            _borrowers.add(thread)
            z3.Z3_global_param_set("ctrl_c", "false")
        yield
    finally:
        with _settings_lock:
            _borrowers.discard(thread)
            if not _borrowers:
                for name, value in _callers_settings.items():
                    z3.Z3_global_param_set(name, value)
                _callers_settings.clear()


def _grid(grid: Grid, variables: list[str]) -> str:
    if grid is True:
        return "true"
    rows = [
        f"(and {_line(line, variables[0], variables[0])} {_grid(rest, variables[1:])})"
        for line, rest in grid
    ]
    return f"(or false {' '.join(rows)})"


def _line(line: Line, variable: str, cyclic: str) -> str:
    """Membership of `variable`; `cyclic` is a term with the same residues."""
    pieces = []
    for start, stop, (period, runs) in line.pieces():
        tests = [f"(>= {variable} {start})"]
        if stop < math.inf:
            tests.append(f"(< {variable} {stop})")
        if period > 1:
            residue = f"(- {cyclic} (* {period} (div {cyclic} {period})))"
            tests.append(f"(or {' '.join(f'(<= {a} {residue} {b - 1})' for a, b in runs)})")
        pieces.append(f"(and {' '.join(tests)})")
    return f"(or false {' '.join(pieces)})"


def prove(lemmas: Sequence[Lemma], deadline: float = math.inf) -> None:
    """Raise Unproved unless bounds or Z3 show that no size contradicts any of the lemmas."""
    for lemma in filterfalse(follows_from_bounds, lemmas):
        if time.monotonic() > deadline:
            raise Unproved("the proof takes longer than the time budget")
        # Sizes that broadcast give a choice of equal floors, which goes faster by residue.
        has_cases = isinstance(lemma.condition, AnyOf)
        verdict = _refute(lemma, _FIRST_TRY_MILLISECONDS, by_residue=has_cases)
        if verdict == "unknown" and has_cases:
            verdict = _refute(lemma, _FIRST_TRY_MILLISECONDS)
        if verdict == "unknown":
            left = min(1000 * (deadline - time.monotonic()), PROOF_MILLISECONDS)
            verdict = _refute(lemma, max(int(left), _FIRST_TRY_MILLISECONDS), by_residue=True)
        if verdict == "sat":
            raise Unproved("Z3 contradicts the solver, which is a fault in sizesolver")
        if verdict != "unsat":
            raise Unproved("Z3 found no proof in time")


def _refute(lemma: Lemma, milliseconds: int, *, by_residue: bool = False) -> str:
    """Look for a counterexample. `by_residue` is slower to set up, but Z3 cannot wander off."""
    script = Script([lemma.name, QUOTIENT, REMAINDER] if by_residue else [lemma.name])
    condition: Truth = lemma.condition
    (known, claimed), size, cyclic = lemma.lines, "v0", "v0"
    if by_residue:
        period, condition = lemma.by_residue()
        script.lines.append(f"(assert (and (<= 0 v1) (<= 0 v2 {period - 1})))")
        size, cyclic = f"(+ (* {period} v1) v2)", "v2"
    members = "true" if claimed == known else _line(claimed, size, cyclic)
    wrong = f"(and {_line(known, size, cyclic)} (xor {script.term(condition)} {members}))"
    return script.ask(f"(assert {wrong})(check-sat)", milliseconds)


def refutes(region: Region, condition: Condition) -> bool:
    """Whether Z3 soon finds that `condition` holds nowhere in `region`."""
    script = Script(region.names)
    query = f"(assert (and {script.region(region)} {script.term(condition)}))(check-sat)"
    return script.ask(query, _REFUTING_MILLISECONDS) == "unsat"


def includes(region: Region, part: Region) -> bool:
    """Whether Z3 soon finds that no member of `part` lies outside `region`."""
    script = Script(region.names)
    query = f"(assert (and {script.region(part)} (not {script.region(region)})))(check-sat)"
    return script.ask(query, _FIRST_TRY_MILLISECONDS) == "unsat"


def model(region: Region, *, patient: bool) -> Point | None:
    """A member of `region` according to Z3, or None if it has none."""
    script = Script(region.names)
    milliseconds = PROOF_MILLISECONDS if patient else _FIRST_TRY_MILLISECONDS
    query = f"(assert {script.region(region)})(check-sat)"
    reply = script.ask(query, milliseconds, f"(get-value ({' '.join(script.variables.values())}))")
    if reply == "unsat":
        return None
    if reply.startswith("sat"):
        point = tuple(int(number) for number in re.findall(r"\(v\d+ (\d+)\)", reply))
        if point in region:
            return point
    raise UndecidedError("cannot tell whether any size satisfies these relations between sizes")
