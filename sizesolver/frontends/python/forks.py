"""The paths that a pass has yet to take, and the calls that will take them."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sizesolver.algebra.expr import Condition, Truth
from sizesolver.frontends.python.guesses import Chance
from sizesolver.sets.region import Region


class Fork(NamedTuple):
    """A path not yet taken. Running again on `region` alone takes it."""

    region: Region
    because: Truth = True  # the test on sizes that set it apart
    data_choices: tuple[tuple[Chance, int], ...] = ()


@dataclass(slots=True)
class Scope:
    """A module call, or the whole run: the forks in it are tried by calling it again."""

    path: str
    forks: list[Fork] = field(default_factory=list)
    facts: tuple[Condition, ...] = ()  # as on entry
    tests: list[Truth] = field(default_factory=list)  # that its paths parted at
    visits: dict[Any, int] = field(default_factory=dict)  # to modules and places, in this attempt
    attempts: dict[Region, int] = field(default_factory=dict)
