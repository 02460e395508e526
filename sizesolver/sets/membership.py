"""A region as a condition on its names."""

import math

from sizesolver.algebra.expr import Symbol
from sizesolver.algebra.logic import Truth, all_of, any_of, eq
from sizesolver.sets.line import Line
from sizesolver.sets.region import Region


def condition_of(region: Region) -> Truth:
    """For sizes of 1 or more."""
    symbols = list(map(Symbol, region.names))
    blocks = [all_of(*map(_on_line, symbols, box), *relations) for relations, box in region.boxes()]
    return any_of(*blocks)


def _on_line(size: Symbol, line: Line) -> Truth:
    pieces = []
    for start, stop, (period, runs) in line.pieces():
        rest = size % period
        residues = [eq(rest, a) if b == a + 1 else all_of(rest >= a, rest < b) for a, b in runs]
        ends = start <= 1 or size >= start, stop == math.inf or size < int(stop)
        pieces.append(all_of(*ends, any_of(*residues)))
    return any_of(*pieces)
