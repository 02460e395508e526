"""The sizes that an answer without a proof has tried, and what held among them."""

import math
from collections.abc import Iterator
from itertools import accumulate, islice, pairwise

from sizesolver.sets.line import EVERYTHING, Line
from sizesolver.sets.pattern import ALWAYS, Pattern
from sizesolver.sets.region import Point, Region
from sizesolver.sets.wording import describe_line, last_pattern

_MOST_BOXES = 6
_LEAST_EVIDENCE = 3  # members that follow a pattern
_SAMPLE = 64


def complement(region: Region) -> Region:
    return Region.box(region.names, {}) - region


def between(names: tuple[str, ...], low: Point, high: Point) -> Region:
    return Region.box(names, dict(zip(names, map(Line.between, low, high), strict=True)))


def limit_of(tried: Region) -> int | None:
    """The size up to which `tried` holds every name at once; None if it holds all sizes."""
    corners = (max(line.ends[0] for line in box) for _, box in complement(tried).boxes())
    return min((corner - 1 for corner in corners), default=None)


def unlimited_names(tried: Region) -> list[str]:
    """Those of which every size was tried, whatever the others are."""
    columns = zip(tried.names, zip(*(box for _, box in tried.boxes()), strict=True), strict=False)
    return [name for name, lines in columns if set(lines) == {EVERYTHING}]


def describe_tried(tried: Region, *, named: bool = False) -> str:
    """Such as `up to 16, and at 224x224`. It begins `for T` if `named` or if T is not alone."""
    names = tuple(name for name in tried.names if name not in unlimited_names(tried))
    rows = (dict(zip(tried.names, box, strict=True)) for _, box in tried.boxes())
    region = Region.union(names, [Region.box(names, row) for row in rows])
    limit = limit_of(region) or 0
    boxes = [box for _, box in (region - Region.up_to(names, limit)).boxes()]
    places = ["x".join(_side(line, alone=len(box) == 1) for line in box) for box in boxes]
    if places[_MOST_BOXES:]:
        places[_MOST_BOXES:] = ["..."]
    parts = [f"up to {limit}"] * bool(limit) + [f"at {', '.join(places)}"] * bool(places)
    subject = f"for {', '.join(names)} " if named or names != tried.names else ""
    return subject + (", and ".join(parts) or "at no size")


def _side(line: Line, *, alone: bool) -> str:
    text = "any" if line == EVERYTHING else describe_line(line)
    return text if alone or text.isalnum() else f"({text})"


def continued(sizes: Region, tried: Region) -> Region:
    """A set without the gaps of `tried` that equals `sizes` there; else `sizes` itself."""
    if sizes.related or not sizes:
        return sizes
    lines = {name: sizes.axis(name) for name in sizes.names}
    rules = {
        name: _continued(line, tried.within(lines | {name: EVERYTHING}).axis(name))
        for name, line in lines.items()
    }
    box = Region.box(sizes.names, rules)
    return box if box & tried == sizes else sizes


def _continued(line: Line, tried: Line) -> Line:
    if tried.ends[1] == math.inf:
        return line
    best, most = line, max(_LEAST_EVIDENCE, line.count() / 2) - 1
    for pattern in _patterns(line, tried):
        whole = Line.between(1, math.inf, pattern)
        start = int((((line - whole) | (whole - line)) & tried).ends[1]) + 1
        following = line & Line.between(start)
        if following.count() > most:
            best = (line - following) | (whole & Line.between(following.ends[0]))
            most = following.count()
    return best


def _patterns(line: Line, tried: Line) -> Iterator[Pattern]:
    yield ALWAYS
    gap = (~tried).above(line.ends[0]) or math.inf
    if pattern := last_pattern(line & Line.between(1, gap)):
        yield pattern
    members = list(islice(line, _SAMPLE))
    steps = accumulate((b - a for b, a in pairwise(reversed(members))), math.gcd)
    for step in dict.fromkeys(steps):
        yield Pattern.of(step, [(members[-1] % step, members[-1] % step + 1)])
