"""Sets of sizes as a person would say them."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, pairwise

from sizesolver.algebra.expr import Sum, compare
from sizesolver.algebra.logic import eq
from sizesolver.algebra.printing import formula, shortened
from sizesolver.sets.line import EVERYTHING, Line
from sizesolver.sets.pattern import ALWAYS, Pattern, Run, join_runs
from sizesolver.sets.region import Region, Relations

_MOST_RUNS_TO_LIST = 12
_MOST_RUNS_TO_STUDY = 1000


def describe_line(line: Line) -> str:
    """Such as `30..33`, `63 or more`, `multiples of 16` or `8k + 4, from 92`."""
    start, stretches = regular_end(line)
    phrases = [_describe_pattern(pattern, first, last) for first, last, pattern in stretches]
    return ", and ".join([_describe_start(start), *phrases] if start else phrases) or "no size"


def _describe_start(line: Line) -> str:
    """Of a line that ends in no pattern. An ellipsis would suggest that its first one goes on."""
    runs = _first_runs(line)
    if len(runs) <= _MOST_RUNS_TO_LIST:
        return _list(runs)
    every = join_runs(islice(line.runs(), _MOST_RUNS_TO_STUDY))
    for count in range(1, _MOST_RUNS_TO_LIST + 1) if every[-1][1] > line.ends[1] else ():
        before = line & Line.between(1, every[-count][0] - 1)
        start, stretches = regular_end(before)
        if stretches and len(_first_runs(start)) <= _MOST_RUNS_TO_LIST:
            return f"{describe_line(before)}, and {_list(every[-count:])}"
    return f"{_first_of(runs, int(line.count()))} up to {line.ends[1]}"


def _first_of(runs: Sequence[Run], members: int) -> str:
    """A list of the first runs, and a count of the `members` that it leaves out."""
    shown = runs[:_MOST_RUNS_TO_LIST]
    hidden = members - sum(stop - start for start, stop in shown)
    return _list(shown) + (f" and {hidden:,} more" if hidden else "")


def regular_end(line: Line) -> tuple[Line, list[tuple[int, float, Pattern]]]:
    """The start that has no pattern, then the first, last and pattern of each stretch after it."""
    stretches: list[tuple[int, float, Pattern]] = []
    while line and (pattern := last_pattern(line)) is not None:
        last = line.ends[1]
        whole = Line.between(1, last, pattern)
        strays = (line - whole) | (whole - line)
        first = pattern.above(int(strays.ends[1]) + 1)
        stretches.insert(0, (first, last, pattern))
        line &= Line.between(1, first - 1)
    return line, stretches


def _first_runs(line: Line) -> list[Run]:
    return join_runs(islice(line.runs(), 2 * _MOST_RUNS_TO_LIST + 2))


def last_pattern(line: Line) -> Pattern | None:
    """The pattern that a line ends with, unless a list of its runs says it better."""
    if line.tail.runs:
        return line.tail
    if len(_first_runs(line)) <= _MOST_RUNS_TO_LIST // 2:
        return None
    for start, stop, pattern in list(line.pieces())[-3:]:
        if pattern.period > 1 and stop - start > 3 * pattern.period:
            rest = Line.between(start, line.ends[1])
            if line & rest == rest & Line.between(1, math.inf, pattern):
                return pattern
    runs = join_runs(islice(line.runs(), 100_000))[:-1]  # the last may be cut short
    for step in range(1, min(len(runs) // 4, _MOST_RUNS_TO_LIST) + 1):
        period = runs[-1][0] - runs[-1 - step][0]
        edges = [(a % period, a % period + b - a) for a, b in runs[-step:]]
        wrapped = [(0, b - period) for _, b in edges] + edges
        pattern = Pattern.of(period, sorted((a, min(b, period)) for a, b in wrapped))
        rest = Line.between(runs[len(runs) // 3][0], line.ends[1])
        if line & rest == rest & Line.between(1, math.inf, pattern):
            return pattern
    return None


def _describe_pattern(pattern: Pattern, first: int, last: float) -> str:
    if pattern == ALWAYS:
        return "any size" if first == 1 else f"{first} or more"
    period = pattern.period
    extent = f", from {first}" + ("" if last == math.inf else f" to {last}")
    if pattern.runs == ((0, 1),):
        return f"multiples of {period}" + ("" if (first, last) == (period, math.inf) else extent)
    runs = pattern.cyclic_runs()
    if first < runs[-1][1] - period:  # the first members would need a negative k
        runs = list(pattern.runs)
    residues = _first_of(runs, sum(stop - start for start, stop in runs))
    return f"{period}k + {residues if residues.isdigit() else f'({residues})'}{extent}"


def _list(runs: Iterable[Run]) -> str:
    return ", ".join(str(a) if b == a + 1 else f"{a}..{b - 1}" for a, b in runs)


def describe_axis(name: str, line: Line) -> str:
    return f"any {name}" if line == EVERYTHING else f"{name} = {describe_line(line)}"


def describe_region(region: Region) -> list[str]:
    """One phrase for each alternative, such as `H = 18..21 with W = 54..57`."""
    return describe_blocks(region.split())


def describe_blocks(blocks: Sequence[Region], given: Region | None = None) -> list[str]:
    """A phrase for each region of one box, without the axes that are as in the box `given`."""
    in_columns = len(blocks) > 1 and all(block.finite for block in blocks)
    return [_describe_block(block, given, in_columns=in_columns) for block in blocks]


def _describe_block(block: Region, given: Region | None, *, in_columns: bool) -> str:
    ((relations, box),) = block.boxes()
    if len(box) > 1 and not relations and set(box) == {EVERYTHING}:
        return "any size"
    alike: dict[tuple[Line, str], list[str]] = {}
    for name, line in zip(block.names, box, strict=True):
        if not (relations and line == EVERYTHING) and not (given and line == given.axis(name)):
            alike.setdefault((line, name * in_columns), []).append(name)
    parts = [describe_axis(", ".join(names), line) for (line, _), names in alike.items()]
    parts += sorted(_describe_relations(relations))
    plain = len(parts) == 2 and not any("," in part for part in parts)
    return (" with " if plain else "; ").join(parts)


def _describe_relations(relations: Relations) -> Iterator[str]:
    """`a >= b + 1` reads `a > b`, and so do `a >= b` and `a != b` together."""
    unequal = {frozenset([r.left, r.right]): r for r in relations if r.operator == "!="}
    for relation in relations:
        left, right = relation.left, relation.right
        if relation.operator == "!=":
            continue
        if relation.operator == ">=" and unequal.pop(frozenset([left, right]), None) is not None:
            right += 1
        forms = [compare(relation.operator, left, right)]
        if relation.operator == "==":  # as a remainder, if it is one
            forms += [eq(left - right, 0), eq(right - left, 0)]
        texts = [formula(form) for form in forms]
        if relation.operator == ">=" and isinstance(right, Sum) and right.constant == 1:
            texts = [f"{left} > {right - 1}"]
        yield shortened(min(texts, key=len))
    yield from (shortened(formula(relation)) for relation in unequal.values())


def describe_points(points: Sequence[tuple[int, ...]], most: int = 10) -> str:
    """Such as `29, 34`, `30..33` or `18x54, 18x55`; past `most` items, a count."""
    if points and len(points[0]) == 1:
        runs = join_runs((size, size + 1) for (size,) in sorted(points))
        items = [_list([r]) if r[1] - r[0] > 4 else ", ".join(map(str, range(*r))) for r in runs]
    else:
        items = ["x".join(map(str, point)) for point in sorted(points)]
    if len(items) <= most:
        return ", ".join(items)
    steps = [b[0] - a[0] for a, b in pairwise(sorted(points))]
    if len(points[0]) == 1 and steps[0] == steps[1] and len(set(steps)) > 1:  # it only begins so
        return f"{len(points)} sizes from {min(points)[0]} to {max(points)[0]}"
    return f"{len(points)} sizes ({', '.join(items[:3])}, ... {items[-1]})"
