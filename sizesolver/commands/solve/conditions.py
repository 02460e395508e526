"""The model's own conditions as one formula, for sympy, Z3 and any other SMT solver."""

from __future__ import annotations

import re
from contextlib import suppress
from typing import Any, NamedTuple

from sizesolver.algebra.bounds import bounds
from sizesolver.algebra.evaluate import is_opaque, subexpressions, substitute
from sizesolver.algebra.expr import Dim, Floor, Node, Symbol
from sizesolver.algebra.logic import Truth, all_of, any_of, either, ne, negate
from sizesolver.algebra.printing import to_sympy as as_sympy
from sizesolver.commands.solve.verdict import Verdict
from sizesolver.errors import UndecidedError
from sizesolver.sets.membership import condition_of
from sizesolver.sets.region import Region
from sizesolver.solver import search
from sizesolver.solver.smt import Script
from sizesolver.solver.solver import Solver
from sizesolver.spelling import one_line

_MAY_BE_RESERVED = re.compile(r"t\d+|[a-z]{2,}")


class Clause(NamedTuple):
    truth: Truth
    source: str


def clauses(answer: Verdict) -> list[Clause]:
    """Together they hold exactly at the answer's sizes."""
    if not answer.exact:
        raise UndecidedError(f"there is no formula without a proof: {answer.obstacle}")
    sizes, solver, found = answer.sizes.region, Solver(), []
    left = Region.box(answer.names, {})
    for cut in answer.selection.cuts:
        if cut.condition is False or is_opaque(cut.condition) or not search.pruned(cut.lost & left):
            continue
        with suppress(UndecidedError):
            elsewhere = solver.restrict(sizes, negate(cut.condition))  # these take another path
            left = solver.restrict(left, cut.condition) | elsewhere
            source = f"{cut.site}{', on one path' * bool(elsewhere)}"
            found.append(Clause(any_of(cut.condition, condition_of(elsewhere)), source))
    if solver.outside(left, sizes):
        found.append(Clause(condition_of(sizes), "the closed form, for failures with no formula"))
    if any(is_opaque(clause.truth) for clause in found):
        raise UndecidedError("there is no formula in integers: a float's rounding decides")
    return found


def to_sympy(answer: Verdict) -> Any:
    """The model's conditions as a sympy Boolean. Its symbols are positive integers."""
    return as_sympy(_with_divisors_tested(all_of(*[clause.truth for clause in clauses(answer)])))


def _with_divisors_tested(truth: Truth) -> Truth:
    """A size that an earlier condition rejects may make a later divisor 0, which sympy refuses."""
    tested: dict[Node, Dim] = {}
    for node in subexpressions(truth) if isinstance(truth, Node) else ():
        if isinstance(node, Floor) and bounds(node.divisor, {})[0] <= 0:
            divisor, quotient = substitute((node.divisor, node), tested)
            tested[node] = either(ne(divisor, 0), quotient, 0)
    return substitute(truth, tested)  # type: ignore[no-any-return]


def to_z3(answer: Verdict) -> Any:
    """The model's conditions as a Z3 formula over `z3.Int(name)`, each of which is 1 or more."""
    import z3

    script = Script(answer.names)
    term = script.term(all_of(_positive(answer), *[clause.truth for clause in clauses(answer)]))
    constants = {variable: z3.Int(name) for name, variable in script.variables.items()}
    text = "".join([*script.lines[len(constants) :], f"(assert {term})"])
    return z3.parse_smt2_string(text, decls=constants)[0]


def to_smt2(answer: Verdict) -> str:
    """An SMT-LIB script that is `unsat` if the sizes printed are those that the conditions give."""
    script = Script(answer.names)
    script.variables = {
        name: f"|{name}{' size' * bool(_MAY_BE_RESERVED.fullmatch(name))}|" for name in answer.names
    }
    script.lines = [f"(declare-const {name} Int)" for name in script.variables.values()]
    own = [f"  ; {one_line(c.source, 100)}\n  {script.term(c.truth)}" for c in clauses(answer)]
    closed, positive = map(script.term, (condition_of(answer.sizes.region), _positive(answer)))
    lines = [
        f"; The sizes for {answer.subject.with_mode(one_line(answer.scope[0], 100), ', in ')}.",
        "; unsat means that no size tells the model's conditions from the closed form.",
        "(set-logic ALL)",
        *script.lines,
        "(define-fun model-conditions () Bool (and true",
        *(own or ["  true"]),
        "))",
        f"(define-fun closed-form () Bool {closed})",
        f"(assert {positive})",
        "(assert (distinct model-conditions closed-form))",
        "(check-sat)",
    ]
    return "\n".join(lines) + "\n"


def _positive(answer: Verdict) -> Truth:
    return all_of(*[Symbol(name) >= 1 for name in answer.names])
