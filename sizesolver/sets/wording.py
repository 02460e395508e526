"""Sets of sizes as a person would say them."""

import math
from collections.abc import Iterable, Sequence
from itertools import islice

from sizesolver.algebra.printing import formula
from sizesolver.sets.line import EVERYTHING, Line
from sizesolver.sets.pattern import ALWAYS, Pattern, Run, join_runs
from sizesolver.sets.region import Region

_MOST_RUNS_TO_LIST = 12


def describe_line(line: Line) -> str:
    """Such as `30..33`, `63 or more`, `multiples of 16` or `8k + 4, from 92`."""
    phrases: list[str] = []
    while line and (pattern := last_pattern(line)) is not None:
        last = line.ends[1]
        whole = Line.between(1, last, pattern)
        strays = (line - whole) | (whole - line)
        first = pattern.above(int(strays.ends[1]) + 1)
        phrases.insert(0, _describe_pattern(pattern, first, last))
        line &= Line.between(1, first - 1)
    if line:
        runs = _first_runs(line)
        more = f", ... {line.ends[1]}" if len(runs) > _MOST_RUNS_TO_LIST else ""
        phrases.insert(0, _list(runs[:_MOST_RUNS_TO_LIST]) + more)
    return ", and ".join(phrases) or "no size"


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
        wrapped = [(0, b - period) for _, b in edges] + [(a, min(b, period)) for a, b in edges]
        pattern = Pattern.of(period, sorted(wrapped))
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
    residues = _list(runs[:_MOST_RUNS_TO_LIST]) + (", ..." if runs[_MOST_RUNS_TO_LIST:] else "")
    return f"{period}k + {residues if residues.isdigit() else f'({residues})'}{extent}"


def _list(runs: Iterable[Run]) -> str:
    return ", ".join(str(a) if b == a + 1 else f"{a}..{b - 1}" for a, b in runs)


def describe_axis(name: str, line: Line) -> str:
    return f"any {name}" if line == EVERYTHING else f"{name} = {describe_line(line)}"


def describe_region(region: Region) -> list[str]:
    """One phrase for each alternative, such as `H = 18..21 with W = 54..57`."""
    phrases = []
    for relations, box in region.boxes():
        axes = [
            describe_axis(name, line)
            for name, line in zip(region.names, box, strict=True)
            if not (relations and line == EVERYTHING)
        ]
        parts = [*axes, *sorted(map(formula, relations))]
        plain = len(parts) == 2 and not any("," in part for part in parts)
        phrases.append((" with " if plain else "; ").join(parts))
    return phrases


def describe_points(points: Sequence[tuple[int, ...]], most: int = 10) -> str:
    """Such as `29, 34`, `30..33` or `18x54, 18x55`; past `most` items, a count."""
    if points and len(points[0]) == 1:
        runs = join_runs((size, size + 1) for (size,) in sorted(points))
        items = [_list([r]) if r[1] - r[0] > 4 else ", ".join(map(str, range(*r))) for r in runs]
    else:
        items = ["x".join(map(str, point)) for point in sorted(points)]
    if len(items) <= most:
        return ", ".join(items)
    return f"{len(points)} sizes ({', '.join(items[:3])}, ... {items[-1]})"
