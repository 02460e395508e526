"""How much of an axis to keep, once its positions are known to be in order."""

import math
from collections.abc import Mapping

from torch import Tensor

from sizesolver.algebra.bounds import trend
from sizesolver.algebra.evaluate import evaluate, subexpressions, substitute
from sizesolver.algebra.expr import Choice, Dim, Expr, Symbol

ByName = Mapping[str, int]  # a size for each name


def kept_by_formula(formula: Expr, name: str, given: ByName, padded: ByName) -> int:
    """How many positions cover some of the given input.

    The others come from the padding, or from the model itself rounding its sizes up.
    """
    grows, per, offset = scale(formula, name, padded)
    length = int(evaluate(formula, padded)) - (padded[name] - given[name]) * grows // per
    if offset is not None:
        length = min(length, -((grows * given[name] + offset) // -per))
    return max(length, 1)


def kept_by_coordinates(line: Tensor, given: int, padded: int) -> int:
    """The same for an axis without a formula, from where in the input its positions lie."""
    held = line[~line.isnan()]
    if len(held) < 2 or held[0] == held[-1]:
        return len(line)
    shortened = len(held) - math.floor((padded - given) / spacing(line) + 1e-6)
    # An axis that stops short of the padding loses less, given the same margin at both ends.
    inside = int((held <= given - 1 - abs(held[0]) + 1e-6).sum())
    return len(line) - len(held) + max(shortened, inside, 1)


def spacing(line: Tensor) -> float:
    """Input positions from one position of `line` to the next."""
    held = line[~line.isnan()]
    return float(held[-1] - held[0]) / max(len(held) - 1, 1)


def scale(formula: Dim, name: str, sizes: ByName) -> tuple[int, int, int | None]:
    """`(a, b, c)` such that the formula is `(a*size + c) / b` but for its rounding.

    Of the offsets that rounding allows, c is the nearest to 0; None if that is not known.
    """
    for _ in range(2):
        if isinstance(formula, int):
            return 0, 1, formula
        per, slopes, low, high = trend(formula)
        if slopes.keys() <= {Symbol(name)}:
            grows = slopes.get(Symbol(name), 0)
            return grows, per, min(max(0, low), high) if grows > 0 else None
        formula = _with_choices_made(formula, sizes)
    return evaluate(formula, sizes), sizes[name], None  # a float scale, which is in proportion


def _with_choices_made(formula: Dim, sizes: ByName) -> Dim:
    while isinstance(formula, Expr):
        choice = next((n for n in subexpressions(formula) if isinstance(n, Choice)), None)
        if choice is None:
            break
        side = choice.then if evaluate(choice.test, sizes) else choice.otherwise
        formula = substitute(formula, {choice: side})
    return formula
