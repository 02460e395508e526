"""The shortest way to say a set: as blocks, as its members, or as a box with exceptions."""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from itertools import product
from typing import NamedTuple

from sizesolver.errors import UndecidedError
from sizesolver.sets import grid as grids
from sizesolver.sets.line import Line
from sizesolver.sets.region import Point, Region
from sizesolver.sets.tried import complement, continued
from sizesolver.sets.wording import describe_blocks, describe_line, describe_points
from sizesolver.solver import search

_MOST_MEMBERS = 16
_MOST_CANDIDATES = 2000
_MOST_BLOCKS_TO_WIDEN = 24
_MOST_RELATIONS_TO_NEGATE = 10
_LONGEST_PLAIN_LINE = 40  # up to here, a set on one axis reads better without exceptions


class Outline(NamedTuple):
    """The sizes in one of `blocks` and in none of `holes`. Each is one box, and they may overlap.

    With holes, there is one block. If `among_tried`, all this is said of the sizes tried alone.
    """

    names: tuple[str, ...]
    blocks: list[Region]
    holes: list[Region]
    among_tried: bool = False
    all_tried: bool = False

    @property
    def scope(self) -> str:
        return "of the sizes tried, " * self.among_tried

    def alternatives(self, *, named: bool = True) -> list[str]:
        if len(self.names) == 1 and not named:
            return [describe_line(block.axis(*self.names)) for block in self.blocks]
        phrases = describe_blocks(self.blocks)
        if phrases[1:] and (members := _members(self.blocks)):
            listed = [f"{' x '.join(self.names)} = {members}"]
            return min(phrases, listed, key=_length)
        return phrases

    def exceptions(self) -> list[str]:
        if len(self.names) == 1:
            return [describe_line(hole.axis(*self.names)) for hole in self.holes]
        phrases = describe_blocks(self.holes, self.blocks[0])
        if any(hole.related for hole in self.holes):  # these come in no order of size
            phrases.sort(key=lambda phrase: (len(phrase), phrase))
        members = _members(self.holes)
        return min(phrases, [members], key=_length) if members else phrases

    def text(self, *, named: bool = True) -> str:
        """All of it on one line. Unless `named`, a single name is left out."""
        if self.all_tried:
            return "every size tried"
        if not self.blocks:
            return "no size"
        text = self.scope + "; or ".join(self.alternatives(named=named))
        if self.holes:
            text += f"{';' if ';' in text else ','} except {'; or '.join(self.exceptions())}"
        return text

    def brief(self) -> str:
        first, *others = self.alternatives()
        return f"{first}, and others" if others else self.text()


@lru_cache(maxsize=64)
def outline(region: Region, tried: Region | None = None) -> Outline:
    """With `tried`, no other size is known, so the end of those must not read as the set's end."""
    if tried is None or not region:
        return _shortest(region)
    candidates = [_shortest(continuation := continued(region, tried))]
    with suppress(UndecidedError):
        if not (failed := search.pruned(tried - region)):
            everything = [Region.box(region.names, {})]
            return Outline(region.names, everything, [], among_tried=True, all_tried=True)
        if continuation == region and not failed.related:
            candidates.append(_shortest(complement(failed)))
    return min(candidates, key=lambda each: len(each.text()))._replace(among_tried=True)


def _shortest(region: Region) -> Outline:
    names, region = region.names, search.simplified(region)
    box = region.enclosure
    direct = Outline(names, _covering(region, box), [])
    if len(names) == 1 and len(direct.text(named=False)) > _LONGEST_PLAIN_LINE:
        box = Region.box(names, {names[0]: Line.between(*region.hull[names[0]])})
    elif len(direct.blocks) < 2 or sum(map(len, region.cases)) > _MOST_RELATIONS_TO_NEGATE:
        return direct
    with suppress(UndecidedError):
        holes = search.simplified(search.pruned(box - region))
        excepting = Outline(names, [box], _covering(holes, box))
        if len(excepting.holes) <= len(direct.blocks):
            return min(direct, excepting, key=lambda each: len(each.text()))
    return direct


def _covering(region: Region, box: Region) -> list[Region]:
    """Blocks whose union is `region`, each as wide within `box` as it can be."""
    blocks = region.split()
    if region.related or not 1 < len(blocks) <= _MOST_BLOCKS_TO_WIDEN:
        return blocks
    blocks = list(dict.fromkeys(widened(each, box, lambda b: not b - region) for each in blocks))
    return [one for one in blocks if all(other is one or one - other for other in blocks)]


def widened(block: Region, box: Region, fits: Callable[[Region], bool]) -> Region:
    """`block` with one axis after another as in `box`, wherever the result `fits`."""
    for name in block.names:
        ((relations, lines),) = block.boxes()
        wider = [
            box.axis(n) if n == name else line for n, line in zip(box.names, lines, strict=True)
        ]
        if fits(candidate := Region(block.names, [(relations, grids.of_box(wider))])):
            block = candidate
    return block


def _members(blocks: list[Region]) -> str | None:
    """Such as `4x60, 5x32`, if they are few."""
    boxes = [box for block in blocks for _, box in block.boxes()]
    if sum(math.prod(line.count() for line in box) for box in boxes) > _MOST_CANDIDATES:
        return None
    points: set[Point] = set()
    for block, box in zip(blocks, boxes, strict=True):
        points.update(point for point in product(*box) if point in block)
    return describe_points([*points], _MOST_MEMBERS) if len(points) <= _MOST_MEMBERS else None


def _length(phrases: list[str]) -> int:
    return len("; or ".join(phrases))
