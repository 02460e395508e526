"""The public set of sizes."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator
from functools import partialmethod
from typing import Any

from sizesolver.algebra.expr import Symbol
from sizesolver.algebra.printing import formula
from sizesolver.errors import InputError, UndecidedError
from sizesolver.report.pieces import Phrase, Report, Table, joined
from sizesolver.report.reported import Reported
from sizesolver.sets.line import Line
from sizesolver.sets.pattern import Pattern
from sizesolver.sets.region import Point, Region
from sizesolver.sets.wording import describe_line, describe_region
from sizesolver.solver import counting, listing, search
from sizesolver.solver.solver import Solver

SizeOrSizes = Any  # an int for one name, a tuple for several

_MOST_ROWS = 30


class SizeSet(Reported):
    """A set of sizes, possibly infinite: ints for one name, tuples for several.

    With a `limit`, it is known only where no size exceeds that, and asking beyond it raises
    UndecidedError. Sets combine with each other and with `set`, `list` and `range`.
    Counting, and each step of an iteration, raise it too if they take more than `seconds`.
    """

    seconds = listing.USUAL_SECONDS  # also for a pickled set that has none

    def __init__(self, region: Region, limit: int | None = None, seconds: float = seconds) -> None:
        self.limit, self.seconds = limit, seconds
        self.names = region.names
        self.region = region if limit is None else region & Region.up_to(region.names, limit)

    @property
    def known(self) -> SizeSet:
        """The members that are known, as a set without a limit."""
        return SizeSet(self.region, seconds=self.seconds)

    @property
    def finite(self) -> bool:
        self._need_all("whether the set is finite")
        return search.is_finite(self.region)

    @property
    def min(self) -> SizeOrSizes | None:
        """The least member (in dictionary order for several names), or None if there is none."""
        found = search.extreme(self.region, least=True)
        if found is None:
            self._need_all("the least size")
        return self._shown(found)

    @property
    def max(self) -> SizeOrSizes | None:
        """The greatest member, or None if the set is empty or infinite."""
        self._need_all("the greatest size")
        return self._shown(search.extreme(self.region, least=False)) if self.finite else None

    def above(self, size: SizeOrSizes) -> SizeOrSizes | None:
        """The nearest member that is at least `size` on every axis, or None."""
        found = search.nearest(self.region, self._point(size, spread=True), upward=True)
        if found is None:
            self._need_all(f"the nearest size from {size} up")
        return self._shown(found)

    def below(self, size: SizeOrSizes) -> SizeOrSizes | None:
        """The nearest member that is at most `size` on every axis, or None."""
        point = self._point(size, spread=True)
        return self._shown(search.nearest(self.region, point, upward=False))

    def __contains__(self, size: SizeOrSizes) -> bool:
        return self._point(size) in self.region

    def __iter__(self) -> Iterator[SizeOrSizes]:
        yield from map(self._shown, listing.members(self.region, self.seconds))
        self._need_all("what comes next")

    def __len__(self) -> int:
        if not self.finite:
            raise InputError(f"an infinite set has no length: {self}")
        return counting.count(self.region, self.seconds)

    def __bool__(self) -> bool:
        if search.member(self.region) is not None:
            return True
        self._need_all("whether any size works")
        return False

    def _combine(self, operation: Callable[[Region, Region], Region], other: Any) -> SizeSet:
        limits = [s.limit for s in (self, other) if isinstance(s, SizeSet) and s.limit is not None]
        region = operation(self.region, self.known._region_of(other))
        return SizeSet(Solver().resolve(region), min(limits, default=None), self.seconds)

    __and__ = __rand__ = partialmethod(_combine, operator.and_)
    __or__ = __ror__ = partialmethod(_combine, operator.or_)
    __sub__ = partialmethod(_combine, operator.sub)
    __rsub__ = partialmethod(_combine, lambda mine, theirs: theirs - mine)
    __xor__ = __rxor__ = partialmethod(_combine, lambda one, other: (one - other) | (other - one))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, SizeSet | set | frozenset | range):
            return NotImplemented
        if isinstance(other, SizeSet) and len(other.names) != len(self.names):
            return False
        difference = self ^ other
        return not (difference.known if self.limit == getattr(other, "limit", None) else difference)

    def __le__(self, other: Any) -> bool:
        return not self - other

    def __ge__(self, other: Any) -> bool:
        return not self.__rsub__(other)

    __hash__ = None  # type: ignore[assignment]

    def __repr__(self) -> str:
        return f"<SizeSet {', '.join(self.names)}: {self}>"

    def _report(self) -> Report:
        if len(self.names) == 1:
            text = describe_line(self.region.axis(self.names[0]))
        else:
            text = "; or ".join(describe_region(self.region)) or "no size"
        known = "" if self.limit is None else f" (checked up to {self.limit})"
        table = block_table(self.region, [text + known], known)
        return Report([table], "unsure" if known else "plain")

    def to_dict(self) -> dict[str, Any]:
        """The set as plain data: a union of blocks, each with the pieces of every axis."""
        blocks = [
            {
                "axes": {name: _pieces(line) for name, line in zip(self.names, box, strict=True)},
                "relations": sorted(map(formula, relations)),
            }
            for relations, box in self.region.boxes()
        ]
        return {"text": str(self), "checked_up_to": self.limit, "blocks": blocks}

    def _need_all(self, what: str) -> None:
        if self.limit is not None:
            raise UndecidedError(
                f"cannot tell {what}: sizes were checked only up to {self.limit} "
                "(`.known` holds those; Budget(up_to=...) raises the limit)"
            )

    def _shown(self, point: Point | None) -> SizeOrSizes | None:
        return point[0] if point is not None and len(point) == 1 else point

    def _point(self, size: SizeOrSizes, *, spread: bool = False) -> Point:
        copies = len(self.names) if spread else 1
        sizes = size if isinstance(size, tuple | list) else [size] * copies
        whole = [int(n) if isinstance(n, float) and n.is_integer() else n for n in sizes]
        if len(whole) != len(self.names) or not all(hasattr(n, "__index__") for n in whole):
            raise InputError(
                f"expected a whole number for each of {', '.join(self.names)}: {size!r}"
            )
        point = tuple(map(operator.index, whole))
        if self.limit is not None and max(point) > self.limit:
            self._need_all(f"about {size}")
        return point

    def _region_of(self, other: Any) -> Region:
        if isinstance(other, SizeSet):
            return _renamed(other.region, self.names)
        if isinstance(other, range) and other and len(self.names) == 1:
            step, (low, high) = abs(other.step), sorted((other[0], other[-1]))
            line = Line.between(low, high, Pattern.of(step, [(low % step, low % step + 1)]))
            return Region.box(self.names, {self.names[0]: line})
        if not isinstance(other, set | frozenset | list | range):
            raise InputError(f"a set of sizes cannot be combined with {type(other).__name__}")
        points = [Region.at(self.names, self._point(size)) for size in other]
        return Region.union(self.names, points)


def block_table(region: Region, sentences: list[str], remark: str = "") -> Table:
    """One row for each block, and one column for each name."""
    blocks, where = list(region.boxes()), region.related
    header = [Phrase(Symbol(name)) for name in region.names] + [Phrase("where")] * where
    rows = [
        [*map(describe_line, box)] + [joined(", ", sorted(relations, key=formula))] * where
        for relations, box in blocks[:_MOST_ROWS]
    ]
    more = f"... and {len(blocks) - len(rows)} more" * (len(blocks) > len(rows))
    return Table(header, rows, sentences=sentences, caption=more + remark)


def _renamed(region: Region, names: tuple[str, ...]) -> Region:
    """Axes are matched by name if the names are the same, else by position."""
    if region.names == names:
        return region
    if len(region.names) != len(names):
        raise InputError(
            f"cannot combine sizes of {', '.join(names)} and {', '.join(region.names)}"
        )
    new = region.names if set(region.names) == set(names) else names
    symbols = {Symbol(old): Symbol(name) for old, name in zip(region.names, new, strict=True)}
    return Solver().rebuilt(region, symbols, new, names)


def _pieces(line: Line) -> list[dict[str, Any]]:
    return [
        {
            "from": low,
            "to": None if high == math.inf else high,
            "period": pattern.period,
            "residues": [[a, b - 1] for a, b in pattern.runs],
        }
        for low, high, pattern in line.spans()
    ]
