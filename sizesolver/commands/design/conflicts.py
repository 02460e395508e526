"""Naming the few conditions that no values can meet together."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from sizesolver.algebra.logic import Condition, Truth, all_of, any_of
from sizesolver.commands.design.encoding import Oracle
from sizesolver.commands.design.family import Family, Values
from sizesolver.commands.design.paths import Valuation, preferred_point
from sizesolver.commands.design.targets import Target
from sizesolver.ir.records import Need

_MOST_SHOWN = 6


@dataclass
class Group:
    """What one target needs: all the needs of any one path."""

    target: Target | None
    paths: list[list[Need]]

    @cached_property
    def truth(self) -> Truth:
        return any_of(*[all_of(*[need.condition for need in needs]) for needs in self.paths])


class Clash(NamedTuple):
    """One side of a conflict: what goes wrong at `target`, with values that suit the others."""

    target: str
    words: str
    values: Values


def explain(family: Family, groups: Sequence[Group], deadline: float) -> list[Clash]:
    """An irreducible set of conditions that conflict; empty if the groups do not."""
    sizes = {n: size for g in groups if g.target for n, size in g.target.point.items()}
    oracle = Oracle(family.hull, deadline)
    oracle.script.hull |= {name: (size, size) for name, size in sizes.items()}
    parts: dict[Truth, Group] = {}
    for group in groups:
        single = len(group.paths) == 1
        for part in [Group(group.target, [[n]]) for n in group.paths[0]] if single else [group]:
            parts.setdefault(part.truth, part)
    order: list[Truth] = [truth for truth in parts if truth is not True]
    if oracle.find(order) is not None:
        return []
    core = oracle.core(order)
    for truth in list(core):
        rest = [other for other in core if other is not truth]
        core = rest if oracle.find(rest) is None else core
    preferred, clashes = preferred_point(family), []
    for truth in core[-_MOST_SHOWN:]:
        others = [other for other in core if other is not truth]
        earlier = [*others, *order[: order.index(truth)]]
        suits = all(map(Valuation(preferred | sizes), earlier))
        point = preferred if suits else oracle.find(earlier) or oracle.find(others) or preferred
        clashes.append(_clash(family, parts[truth], Valuation(point | sizes)))
    return clashes


def _clash(family: Family, group: Group, at_point: Valuation) -> Clash:
    unmet = [[need for need in needs if not at_point(need.condition)] for needs in group.paths]
    failures = [needs[0] for needs in unmet if needs]
    need = next((need for need in failures if need.reason), (failures or group.paths[0])[0])
    mentioned = [need.condition] if isinstance(need.condition, Condition) else [group.truth]
    names = {name for part in (*mentioned, *need.values) for name in getattr(part, "names", ())}
    values = {u.name: u.value_at(at_point.point) for u in family.unknowns if names & {*u.symbols}}
    words = need.reason.format(*map(at_point, need.values)).partition("\n")[0]
    words = f"{need.site}: {words or 'forward takes another branch'}"
    return Clash(str(group.target or ""), words, {**family.chosen, **values})
