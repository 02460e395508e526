"""Where the tiles lie: in characters, and as a figure."""

from __future__ import annotations

import os
from collections.abc import Iterator
from itertools import product
from typing import TYPE_CHECKING

from sizesolver.commands.solve.plots.figures import need_matplotlib, new_figure, picture_path, save
from sizesolver.commands.tile.plan import Axis, PlanFacts
from sizesolver.errors import InputError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_COLUMNS = 64
_TILES_IN_TEXT = 5
_TILES_IN_FIGURE = 24  # along one axis
_KEPT, _HALO = "#", "-"

Part = tuple[range, range]  # of the input: what a piece of a tile reads, and what it is kept for


def _parts(axis: Axis, most: int) -> list[Part]:
    """The first so many along the axis."""
    if (layout := axis.layout) is None:
        return [(range(axis.length), range(axis.length))]
    unit = next(filter(None, layout.shifts.inputs))
    pieces = [piece for index in range(min(layout.count, most)) for piece in layout.tile(index)]
    reads = sorted((layout.read(piece, unit) for piece in pieces), key=lambda read: read.start)
    reads = reads if layout.count <= most else reads[:most]
    stops = [read.stop - axis.halo[1] * (read.stop < axis.length) for read in reads]
    return list(zip(reads, map(range, [0, *stops], stops), strict=False))


def sketch(axis: Axis) -> Iterator[str]:
    """Each tile on the first line that has room for it."""
    parts, lines = _parts(axis, _TILES_IN_TEXT), list[str]()
    end = parts[-1][0].stop
    for read, kept in parts:
        start, first, last, stop = (
            round(at * _COLUMNS / end) for at in (read.start, kept.start, kept.stop, read.stop)
        )
        row = next((n for n, line in enumerate(lines) if len(line) < start), len(lines))
        lines += [""] * (row == len(lines))
        marks = _HALO * (first - start) + _KEPT * (last - first) + _HALO * (stop - last)
        lines[row] = lines[row].ljust(start) + marks
    yield lines[0].ljust(_COLUMNS) + " ..." * (end < axis.length)
    yield from lines[1:]


def plot(plan: PlanFacts, file: str | os.PathLike[str] | None = None) -> Figure:
    """The kept part of each tile over the last two axes, and one whole tile with its halo."""
    need_matplotlib()
    path = None if file is None else picture_path(file)
    if plan.tiling is None:
        raise InputError(f"there are no tiles to draw: {plan.unblendable}")
    shown = [Axis("", 1, 1), *plan.axes][-2:]
    rows, columns = (_parts(axis, _TILES_IN_FIGURE) for axis in shown)
    figure = new_figure(5.5, 5 if len(plan.axes) > 1 else 1.6)
    chart = figure.add_subplot(xlabel=shown[1].name, ylabel=shown[0].name)

    def box(down: range, across: range, **style: object) -> None:
        chart.bar(across.start, len(down), len(across), down.start, align="edge", **style)  # type: ignore[arg-type]

    for (y, (_, down)), (x, (_, across)) in product(enumerate(rows), enumerate(columns)):
        box(down, across, color="#4c78a8", alpha=0.25 + 0.2 * ((x + y) % 2))
    one = (parts[min(1, len(parts) - 1)][0] for parts in (rows, columns))
    box(*one, fill=False, edgecolor="#e0533d", linewidth=1.5, label="one tile, with its halo")
    chart.set(xlim=(0, columns[-1][0].stop), ylim=(rows[-1][0].stop, 0))
    chart.set_aspect("equal" if len(plan.axes) > 1 else "auto")
    chart.yaxis.set_visible(len(plan.axes) > 1)
    figure.legend(loc="outside upper center", frameon=False)
    if path is not None:
        save(figure, path)
    return figure
