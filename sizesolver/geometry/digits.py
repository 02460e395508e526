"""Where the positions of a followed axis lie, once reshapes have split it and merged it.

A position is a number with several digits: that of its window, say, and its place in the window.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from sizesolver.algebra.expr import Dim, product
from sizesolver.geometry.facts import Facts
from sizesolver.ir.moves import Regroup


class Digit(NamedTuple):
    """The digit i lies at the indices `(any*size + i)*inner + any` of the tensor's `axis`."""

    axis: int
    size: Dim
    inner: Dim = 1


Place = tuple[Digit, ...]  # the highest digit first; only its size may be a formula
Groups = dict[int, tuple[list[int], list[int]]]


def count_of(digits: Sequence[Digit]) -> Dim:
    return product(digit.size for digit in digits)


def has_channels(place: Place) -> bool:
    """Whether the lower digits count as channels. They do not once the windows are samples."""
    return len(place) > 1 and place[0].axis not in (0, *[digit.axis for digit in place[1:]])


def refinement(coarse: Place, fine: Place, facts: Facts) -> int | None:
    """How many positions of `fine` make one of `coarse`, if a number does."""
    if not coarse or not fine or coarse[0].axis != fine[0].axis:
        return None
    if len(coarse) > 1 and coarse[1:] != fine[1:]:
        return None
    parts = facts.quotient(coarse[0].inner, fine[0].inner)
    if not isinstance(parts, int) or parts < 1:
        return None
    if not facts.same(coarse[0].size * parts, fine[0].size):
        return None
    if len(coarse) > 1:
        return 1 if parts == 1 else None
    factor = parts * count_of(fine[1:])
    return factor if isinstance(factor, int) else None


def regrouped(place: Place, link: Regroup, groups: Groups, facts: Facts) -> Place | None:
    """None if the reshape cuts across a digit unevenly."""
    if 0 in link.before:
        return None
    found: list[Digit] = []
    for digit in place:
        old, new = groups[digit.axis]
        stride = digit.inner * product(link.before[a] for a in old if a > digit.axis)
        parts = _cut(digit.size, stride, {axis: link.after[axis] for axis in new}, facts)
        if parts is None:
            return None
        for part in parts:
            if found and _adjoin(found[-1], part, facts):
                found[-1] = part._replace(size=found[-1].size * part.size)
            else:
                found.append(part)
    return tuple(found)


def _adjoin(high: Digit, low: Digit, facts: Facts) -> bool:
    return high.axis == low.axis and facts.same(high.inner, low.inner * low.size)


def _cut(size: Dim, inner: Dim, axes: dict[int, Dim], facts: Facts) -> list[Digit] | None:
    """A digit of what the `axes` make when they are flattened, as digits of those axes."""
    if not axes:
        return None
    first, *others = axes
    lower: list[Digit] = []
    for axis in reversed(others):
        if (above := facts.quotient(inner, axes[axis])) is not None:
            inner = above
            continue
        if (room := facts.quotient(axes[axis], inner)) is None:
            return None
        if facts.quotient(room, size) is not None:
            return [Digit(axis, size, inner), *lower]
        if not isinstance(room, int) or (rest := facts.quotient(size, room)) is None:
            return None
        lower.insert(0, Digit(axis, room, inner))
        size, inner = rest, 1
    return [Digit(first, size, inner), *lower]


def groups_of(link: Regroup, facts: Facts) -> Groups:
    """For each old axis, the shortest runs of old and of new axes that hold the same elements."""
    before, after = link
    old = [axis for axis, size in enumerate(before) if not facts.same(size, 1)]
    new = [axis for axis, size in enumerate(after) if not facts.same(size, 1)]
    groups: Groups = {axis: ([], []) for axis in range(len(before))}
    while old:
        cuts = (
            (i, j)
            for i in range(1, len(old))
            for j in range(1, len(new))
            if facts.same(product(before[a] for a in old[:i]), product(after[a] for a in new[:j]))
        )
        i, j = next(cuts, (len(old), len(new)))
        groups.update(dict.fromkeys(old[:i], (old[:i], new[:j])))
        old, new = old[i:], new[j:]
    return groups
