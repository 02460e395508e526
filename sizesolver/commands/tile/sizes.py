"""The sizes that tiles may have: what the user allows, and what the model takes."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from itertools import islice

from sizesolver.algebra.evaluate import evaluate
from sizesolver.algebra.expr import Expr
from sizesolver.errors import InputError, whole_number
from sizesolver.geometry.tiling.shifts import Stretch
from sizesolver.ir.call import InputSpec
from sizesolver.ir.shape_text import parse_shape
from sizesolver.limits import MAX_INTEGER
from sizesolver.sets.line import Line
from sizesolver.sets.pattern import Pattern
from sizesolver.sets.region import Region
from sizesolver.spelling import quoted

ByName = Mapping[str, int]

_MOST_TRIED = 2**16


class TooSmall(Exception):
    """No tile within the limits will do. `least` gives each name the least size that would."""

    def __init__(self, least: ByName) -> None:
        self.least = least


def read_size(size: object) -> tuple[int, ...] | None:
    """One limit for all axes, or one for each: `512`, `(64, 256, 256)` or `"512x768"`."""
    if size is None:
        return None
    try:
        parts = parse_shape(size).dims if isinstance(size, str) else size
        sizes = parts if isinstance(parts, Sequence) else [parts]
        if (found := tuple(whole_number("size", part) or 0 for part in sizes)) and all(found):
            return found
    except InputError:
        pass
    raise InputError(
        f"size is a whole number from 1 up, or one for each axis as in 512x768, not {quoted(size)}"
    )


def axes_of(specs: Sequence[InputSpec], name: str) -> list[Expr]:
    """The sizes of the input axes that a name is part of."""
    dims = [dim for spec in specs for dim in spec.symbolic]
    return [dim for dim in dims if isinstance(dim, Expr) and name in dim.names]


def extent(specs: Sequence[InputSpec], name: str, sizes: ByName) -> int:
    """The longest of those axes."""
    return max(evaluate(dim, sizes) for dim in axes_of(specs, name))


def within(specs: Sequence[InputSpec], name: str, whole: ByName, limit: int) -> int:
    """The largest value of `name` at which no axis passes `limit`."""
    values = range(1, MAX_INTEGER)
    return bisect_right(values, limit, key=lambda n: extent(specs, name, {**whole, name: n}))


def input_stretches(
    specs: Sequence[InputSpec], name: str, sizes: ByName, period: int
) -> tuple[Stretch | None, ...]:
    def stretch(spec: InputSpec) -> Stretch | None:
        now, later = spec.at(sizes), spec.at({**sizes, name: sizes[name] + period})
        return Stretch.between(now, later, sizes[name], period) if now != later else None

    return tuple(map(stretch, specs))


class Candidates:
    """The values of one name within `region`, with the others as in `whole`."""

    def __init__(self, region: Region, name: str, whole: ByName, period: int = 1) -> None:
        """Only those count that differ from the whole's by a multiple of `period`."""
        self.region, self.name, self.whole = region, name, whole
        held = {other: Line.only(whole[other]) for other in region.names if other != name}
        residue = whole[name] % period
        aligned = Line.between(1, pattern=Pattern.of(period, [(residue, residue + 1)]))
        self._line = region.within(held).axis(name) & aligned

    def down_from(self, size: int) -> Iterator[int]:
        return self._walk(size, -1)

    def up_from(self, size: int) -> Iterator[int]:
        return self._walk(size, 1)

    def _walk(self, size: int, direction: int) -> Iterator[int]:
        def members(start: int) -> Iterator[int]:
            nearest = self._line.above if direction > 0 else self._line.below
            while (found := nearest(start)) is not None:
                yield found
                start = found + direction

        found = islice(members(size), _MOST_TRIED)
        return filter(self._meets_relations, found) if self.region.related else found

    def _meets_relations(self, size: int) -> bool:
        return [{**self.whole, self.name: size}[name] for name in self.region.names] in self.region


def scaled_up(count: int, scale: Fraction) -> int:
    return -(-count * scale.numerator // scale.denominator)
