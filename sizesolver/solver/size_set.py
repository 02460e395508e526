"""The public set of sizes."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator
from functools import cached_property, partialmethod
from typing import Any

from sizesolver.algebra.expr import Symbol
from sizesolver.algebra.printing import formula
from sizesolver.errors import InputError, UndecidedError
from sizesolver.report.pieces import Phrase, Report, Table, joined
from sizesolver.report.reported import Reported
from sizesolver.sets.line import Line
from sizesolver.sets.pattern import Pattern
from sizesolver.sets.region import Point, Region
from sizesolver.sets.tried import between, complement, describe_tried, limit_of
from sizesolver.sets.wording import describe_line
from sizesolver.solver import counting, listing, search
from sizesolver.solver.outline import Outline, outline
from sizesolver.solver.solver import Solver

SizeOrSizes = Any  # an int for one name, a tuple for several

_MOST_ROWS = 30


class SizeSet(Reported):
    """A set of sizes, possibly infinite: ints for one name, tuples for several.

    With a `limit`, it is known up to that and at the other sizes that are `decided`; asking about
    the rest raises UndecidedError. Sets combine with each other and with `set`, `list` and `range`.
    Counting, and each step of an iteration, raise it too if they take more than `seconds`.
    """

    seconds = listing.USUAL_SECONDS  # also for a pickled set that has none

    def __init__(
        self,
        region: Region,
        tried: Region | None = None,
        seconds: float = seconds,
        undecided: Region | None = None,
    ) -> None:
        """By default, all that was not `tried` is `undecided`."""
        self.names, self.seconds = region.names, seconds
        self.limit = None if tried is None else limit_of(tried)
        if tried is not None:
            self.tried = tried
        if undecided is not None:
            self.undecided = undecided
        self.region = region if tried is None else region - self.undecided

    @cached_property
    def tried(self) -> Region:
        return Region.up_to(self.names, math.inf if self.limit is None else self.limit)

    @cached_property
    def undecided(self) -> Region:
        return complement(self.tried)

    @property
    def decided(self) -> SizeSet:
        """The sizes of which it is known whether they are members."""
        return SizeSet(complement(self.undecided), seconds=self.seconds)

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
        self._need_between((1,) * len(self.names), found, "the least size")
        return self._shown(found)

    @property
    def max(self) -> SizeOrSizes | None:
        """The greatest member, or None if the set is empty or infinite."""
        self._need_all("the greatest size")
        return self._shown(search.extreme(self.region, least=False)) if self.finite else None

    def above(self, size: SizeOrSizes) -> SizeOrSizes | None:
        """The nearest member that is at least `size` on every axis, or None."""
        point = self._point(size, spread=True)
        found = search.nearest(self.region, point, upward=True)
        self._need_between(point, found, f"the nearest size from {size} up")
        return self._shown(found)

    def below(self, size: SizeOrSizes) -> SizeOrSizes | None:
        """The nearest member that is at most `size` on every axis, or None."""
        point = self._point(size, spread=True)
        found = search.nearest(self.region, point, upward=False)
        self._need_between(found or (1,) * len(point), point, f"the nearest size from {size} down")
        return self._shown(found)

    def __contains__(self, size: SizeOrSizes) -> bool:
        return self._point(size) in self.region

    def __iter__(self) -> Iterator[SizeOrSizes]:
        first = self.region
        if self.undecided:  # to go on past a gap would pass it off as having no members
            first &= Region.up_to(self.names, limit_of(self.decided.region) or 0)
        yield from map(self._shown, listing.members(first, self.seconds))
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
        region = Solver().resolve(operation(self.region, self.known._region_of(other)))
        tried, undecided = self.tried, self.undecided
        if isinstance(other, SizeSet) and other.limit is not None:
            tried &= _renamed(other.tried, self.names)
            undecided |= _renamed(other.undecided, self.names)
        return SizeSet(region, None if limit_of(tried) is None else tried, self.seconds, undecided)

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
        alike = isinstance(other, SizeSet) and self.undecided == _renamed(
            other.undecided, self.names
        )
        return not (difference.known if alike else difference)

    def __le__(self, other: Any) -> bool:
        return not self - other

    def __ge__(self, other: Any) -> bool:
        return not self.__rsub__(other)

    __hash__ = None  # type: ignore[assignment]

    def __repr__(self) -> str:
        return f"<SizeSet {', '.join(self.names)}: {self}>"

    def _report(self) -> Report:
        drawn = outline(self.region, None if self.limit is None else self.tried)
        known = "" if self.limit is None else f" (checked {describe_tried(self.tried)})"
        table = block_table(drawn, [drawn.text(named=False) + known], known)
        return Report([table], "unsure" if known else "plain")

    def to_dict(self) -> dict[str, Any]:
        """The set as plain data: a union of blocks, each with the pieces of every axis."""
        return {
            "text": str(self),
            "checked_up_to": self.limit,
            "blocks": _blocks(self.region),
            "decided": None if self.limit is None else _blocks(self.decided.region),
        }

    def _need_all(self, what: str) -> None:
        if self.undecided:
            raise UndecidedError(
                f"cannot tell {what}: sizes were checked only {describe_tried(self.tried)} "
                "(`.known` holds those; Budget(up_to=...) raises the limit)"
            )

    def _need_between(self, low: Point, high: Point | None, what: str) -> None:
        if high is None or (self.undecided and self.undecided & between(self.names, low, high)):
            self._need_all(what)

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
        if point in self.undecided:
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


def block_table(drawn: Outline, sentences: list[str], remark: str = "") -> Table:
    """One row for each block, and one column for each name."""
    blocks = [box for block in drawn.blocks for box in block.boxes()]
    where = any(block.related for block in drawn.blocks)
    header = [Phrase(Symbol(name)) for name in drawn.names] + [Phrase("where")] * where
    rows = [
        [*map(describe_line, box)] + [joined(", ", sorted(relations, key=formula))] * where
        for relations, box in blocks[:_MOST_ROWS]
    ]
    more = f"... and {len(blocks) - len(rows)} more" * (len(blocks) > len(rows))
    but = f"except {'; or '.join(drawn.exceptions())}" if drawn.holes else ""
    return Table(header, rows, sentences=sentences, caption=more + but + remark)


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


def _blocks(region: Region) -> list[dict[str, Any]]:
    return [
        {
            "axes": {name: _pieces(line) for name, line in zip(region.names, box, strict=True)},
            "relations": sorted(map(formula, relations)),
        }
        for relations, box in region.boxes()
    ]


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
