"""What makes one choice of values better than another, and finding the choices in that order."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial

from sizesolver.algebra.expr import Dim, Expr, from_summands, summands
from sizesolver.algebra.logic import Truth, any_of, at_least, either, ne
from sizesolver.commands.design import layers
from sizesolver.commands.design.encoding import Oracle, Point
from sizesolver.commands.design.family import Family, Values
from sizesolver.commands.design.paths import Valuation
from sizesolver.commands.design.unknowns import Unknown
from sizesolver.solver.search import lowest

# How much a step in each setting alters what the model computes.
_DISRUPTION = {"output_padding": 1, "ceil_mode": 3, "padding": 2, "dilation": 6, "stride": 12}
_USUAL_DISRUPTION = 4
_MOST_STEPS_COUNTED = 32


def total(values: Iterable[Dim]) -> Dim:
    constant, terms = 0, dict[Expr, int]()
    for value in values:
        more, parts = summands(value)
        constant += more
        for term, weight in parts:
            terms[term] = terms.get(term, 0) + weight
    return from_summands(constant, terms.items())


def count(truths: Iterable[Truth]) -> Dim:
    return total(either(truth, 1, 0) for truth in truths)


def is_edited(unknown: Unknown) -> Truth:
    """A name in layer text counts as edited where it leaves the usual value of its kind."""
    if unknown.now is None and unknown.kind in layers.WIDTHS:
        return False
    return any_of(*map(ne, unknown.dims, unknown.preferred))


def costs(family: Family) -> list[Dim]:
    """To be compared in order: silliness, reshaped weights, edits, and how far values move."""
    reshaping = [u for u in family.settings if u.kind in layers.sized_by(family.modules[u.path])]
    arguments, steps = remoteness(family.chosen, family.defaults)
    return [
        count([any_of(*family.oddities.values())]),
        count([any_of(*map(is_edited, reshaping))]),
        count(map(is_edited, family.unknowns)) + arguments,
        total(_distance(u) for u in family.unknowns if u.kind not in layers.WIDTHS) + steps,
        total(_distance(u) for u in family.unknowns if u.kind in layers.WIDTHS),
    ]


def remoteness(chosen: Values, defaults: Mapping[str, int]) -> tuple[int, int]:
    """How many of a constructor's arguments have left their defaults, and how far in all."""
    gaps = [abs(chosen[name] - default) for name, default in defaults.items()]  # type: ignore[operator]
    return sum(map(bool, gaps)), sum(gaps) * _USUAL_DISRUPTION


def lateness(family: Family) -> Dim:
    """Settles ties between repairs in favour of the earlier layer."""
    return total(place * count([is_edited(u)]) for place, u in enumerate(family.settings))


def _distance(unknown: Unknown) -> Dim:
    gaps = []
    for dim, aim in zip(unknown.dims, unknown.preferred, strict=True):
        low, high = min(unknown.values[0], aim), max(unknown.values[-1], aim)
        if high - low <= _MOST_STEPS_COUNTED:  # Z3 bounds a count far faster than a sum
            gaps.append(count(at_least(dim, value) for value in range(aim + 1, high + 1)))
            gaps.append(count(at_least(value, dim) for value in range(low, aim)))
        else:
            gaps.append(either(at_least(dim, aim), dim - aim, aim - dim))
    return total(gaps) * _DISRUPTION.get(unknown.kind, _USUAL_DISRUPTION)


def best_first(
    oracle: Oracle, tiers: Sequence[Dim], given: Sequence[Truth] = ()
) -> Iterator[Point]:
    """The oracle's points by rising costs. The caller must rule each out before the next."""
    tiers = [tier for tier in tiers if not isinstance(tier, int)]
    if not tiers:
        yield from iter(partial(oracle.find, given), None)
        return
    floor = 0
    while (least := _least(oracle, tiers[0], given, floor)) is not None:
        yield from best_first(oracle, tiers[1:], [*given, at_least(least, tiers[0])])
        floor = least + 1


def _least(oracle: Oracle, cost: Dim, given: Sequence[Truth], floor: int) -> int | None:
    """The lowest cost, known to be `floor` or more. Tight bounds come first: they are quick."""

    def within(bound: int) -> int | None:
        point = oracle.find([*given, at_least(bound, cost)])
        return None if point is None else Valuation(point)(cost)

    highest, step = oracle.script.ends(cost)[1], 0
    while floor <= highest:
        bound = floor + step if step < 64 else highest
        if (best := within(bound)) is not None:
            return lowest(within, floor, best)
        floor, step = bound + 1, 2 * step + (floor > 0)
    return None
