"""Conditions on integers that no size decides: counts in the data, and the turns of loops."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from functools import lru_cache

from sizesolver.algebra.bounds import decide
from sizesolver.algebra.evaluate import evaluate, subexpressions, substitute
from sizesolver.algebra.expr import Arbitrary, Node, Reach
from sizesolver.algebra.logic import Condition, Truth, all_of, negate
from sizesolver.sets.region import Region
from sizesolver.solver import search, smt

_MOST_ENDS = 3  # of different arbitraries, combined in one condition


def arbitraries_in(value: Node | int) -> list[Arbitrary]:
    """Each comes after those that its bounds name."""
    nodes = subexpressions(value) if isinstance(value, Node) else ()
    return [node for node in nodes if isinstance(node, Arbitrary)]


def follows_from_sizes(truth: Condition) -> bool:
    """Whether no data has a say in it."""
    return all(each.reach in (Reach.ONE, Reach.ALL) for each in arbitraries_in(truth))


def always(region: Region, truth: Truth, facts: Sequence[Condition] = ()) -> bool:
    """Whether `truth` is known to hold at all sizes, for all values that agree with `facts`."""
    verdict = decide(truth, region.hull, region.known_bounds)
    return verdict if verdict is not None else not _may_hold(region, all_of(*facts, negate(truth)))


@lru_cache(maxsize=4096)
def _may_hold(region: Region, truth: Condition) -> bool:
    found = any(evaluate(truth, point, values) for point, values in _samples(region, truth))
    return found or not smt.refutes(region, truth)


def _samples(region: Region, truth: Condition) -> Iterator[tuple[dict[str, int], dict[Node, int]]]:
    arbitraries = arbitraries_in(truth)
    for point, step in itertools.product(search.samples(region)[:3], (0, 1, 2, 10**9)):
        values: dict[Node, int] = {}
        for each in arbitraries:
            low = evaluate(each.low, point, values)
            high = low + step if each.high is None else evaluate(each.high, point, values)
            values[each] = min(low + step, high)
        yield point, values


def at_ends(truth: Condition, values: Sequence[Node | int]) -> tuple[Truth, tuple[int, ...]] | None:
    """What `truth` asks of the sizes at the ends that come up, and `values` at the highest.

    None if no end is known to come up. Two counts may exclude each other's highest.
    """
    arbitraries = arbitraries_in(truth)
    reaches = [each.reach for each in arbitraries]
    are_met = {*reaches} <= {Reach.HIGHEST, Reach.ALL} and reaches.count(Reach.HIGHEST) < 2
    if not are_met or reaches[_MOST_ENDS:]:
        return None
    needed: Truth = truth
    shown = tuple(values)
    for each in reversed(arbitraries):
        assert each.high is not None
        ends = [each.low, each.high] if each.reach is Reach.ALL else [each.high]
        needed = all_of(*[substitute(needed, {each: end}) for end in ends])
        shown = substitute(shown, {each: each.high})
    return needed, shown  # type: ignore[return-value]
