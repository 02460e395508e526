"""Pictures of an answer: sizes on a line, a map of two names, and a layer's staircase."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from sizesolver.commands.solve.plots import figures
from sizesolver.commands.solve.plots.frame import Frame, TooDense
from sizesolver.commands.solve.plots.staircase import layer_sizes
from sizesolver.commands.solve.verdict import Verdict
from sizesolver.sets.line import Line
from sizesolver.sets.pattern import ALWAYS
from sizesolver.sets.region import Region
from sizesolver.sets.wording import describe_region
from sizesolver.solver.solver import Solver
from sizesolver.spelling import one_line

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


_MOST_MARKS = 50_000
_MOST_DOTS = 1500
_FINEST_MARK = 128  # parts of an axis, in a picture
_MOST_PANELS = 3
_MOST_ROWS = 4096
_MOST_TICKS = 12
_SMALL_MARK = 1 / 70  # of an axis; anything smaller gets a marker, so that it can be seen
_UNCHECKED: dict[str, Any] = {"facecolor": "none", "edgecolor": "#999999", "hatch": "///"}
_UNCHECKED |= {"linewidth": 0, "label": "not checked"}
_LEGEND: dict[str, Any] = {"loc": "outside lower center", "frameon": False, "fontsize": "small"}

Strip = tuple[Line, Line]  # all pairs of a size across and a size up
Cell = tuple[int, int, int, int]  # start and stop across, then up


class _Kind(NamedTuple):
    label: str
    colour: str  # from Okabe and Ito's palette, which colour-blind readers can tell apart
    marker: str
    region: Region


def plot(
    answer: Verdict,
    file: str | os.PathLike[str] | None = None,
    *,
    layer: str | None = None,
    up_to: int | None = None,
    at: Mapping[str, int] | None = None,
) -> Figure:
    """The sizes on a line, or on a map for several names. Needs matplotlib.

    Args:
        file: Where to save the picture as well.
        layer: A module path, or "output", whose size to draw against the input's instead.
        up_to: The largest size to show.
        at: Sizes to hold some names at, such as `{"D": 32}`.
    """
    figures.need_matplotlib()
    path = None if file is None else figures.picture_path(file)
    frame = Frame(answer, up_to, at)
    try:
        figure = _draw(frame, layer)
    except TooDense:
        if up_to is not None:
            raise
        frame.zoomed = True
        figure = _draw(frame, layer)
    _title_and_legend(figure, answer)
    if path is not None:
        figures.save(figure, path)
    return figure


def _draw(frame: Frame, layer: str | None) -> Figure:
    if layer is not None:
        return _staircases(frame, layer)
    if len(frame.names) > 1:
        return _maps(frame)
    figure = figures.new_figure(7.5, 1.9)
    _line(figure.add_subplot(), frame)
    return figure


def _kinds(answer: Verdict) -> Iterator[_Kind]:
    sizes, spilled = answer.sizes.region, answer.spilled.region
    yield _Kind("runs, but does not qualify", "#c4c4c4", "s", answer.runs.region - sizes - spilled)
    yield _Kind("runs by spilling the batch", "#d55e00", "x", spilled)
    yield _Kind("valid", "#0072b2", "s", sizes)


def _line(axes: Axes, frame: Frame) -> None:
    (name,) = frame.names
    reach = frame.reach(name)
    for kind in _kinds(frame.answer):
        line = frame.cut(kind.region, [name]).axis(name) & Line.between(1, reach)
        if runs := _limited(line.runs()):
            height = 0.55 if kind.label != "valid" else 1
            bars = [(start - 0.5, stop - start) for start, stop in runs]
            axes.broken_barh(bars, (0, height), color=kind.colour, linewidth=0.8, label=kind.label)
        if kind.label == "valid" and 0 < len(runs) <= _MOST_TICKS:
            _label_runs(axes, runs, reach)
    _hatch_line(axes, frame, name, reach)
    _size_axis(axes, frame, name, reach)
    axes.set(ylim=(0, 1.45), yticks=[], xlabel=name + _held(frame, [name]))
    axes.spines[["left", "top", "right"]].set_visible(False)


def _label_runs(axes: Axes, runs: Sequence[tuple[int, int]], reach: int) -> None:
    free = 0.0
    for start, stop in runs:
        text = f"{start}..{stop - 1 if stop <= reach else ''}" if stop > start + 1 else str(start)
        middle, half = (start + stop - 1) / 2, len(text) * reach / 150
        if middle - half >= free or not free:
            axes.text(middle, 1.06, text, ha="center", va="bottom", fontsize="small")
            free = middle + half


def _maps(frame: Frame) -> Figure:
    """One map for each pair of the last three names: slices through a valid size."""
    pairs = list(itertools.combinations(frame.names[-_MOST_PANELS:], 2))
    figure = figures.new_figure(5.6, 5.6) if len(pairs) == 1 else figures.new_figure(10.5, 4.2)
    for index, (up, across) in enumerate(pairs, 1):
        _map(figure.add_subplot(1, len(pairs), index), frame, across, up)
    return figure


def _map(axes: Axes, frame: Frame, across: str, up: str) -> None:
    from matplotlib.collections import PolyCollection

    reach = max(frame.reach(across), frame.reach(up))
    for kind in _kinds(frame.answer):
        strips = list(_strips(frame, kind.region, across, up, reach))
        cells = list(itertools.islice(_cells(strips), _MOST_DOTS + 1))
        if len(cells) > _MOST_DOTS and reach <= _MOST_ROWS:
            _paint(axes, kind, strips, reach)
            continue
        if not (cells := _limited(_cells(strips))):
            continue
        axes.add_collection(PolyCollection(_corners(cells), color=kind.colour, linewidth=0.3))
        small = [c for c in cells if max(c[1] - c[0], c[3] - c[2]) < _SMALL_MARK * reach]
        marked = small if len(small) <= _MOST_DOTS else []
        xs, ys = [(c[0] + c[1] - 1) / 2 for c in marked], [(c[2] + c[3] - 1) / 2 for c in marked]
        axes.scatter(xs, ys, s=14, c=kind.colour, marker=kind.marker, lw=0.9, label=kind.label)
    if gaps := _limited(_cells(_strips(frame, frame.answer.runs.undecided, across, up, reach))):
        axes.add_collection(PolyCollection(_corners(gaps), **_UNCHECKED))
    _size_axis(axes, frame, across, reach)
    _size_axis(axes, frame, up, reach, vertical=True)
    axes.set_title(_held(frame, [across, up]).strip(), fontsize="small")
    axes.set(aspect="equal", xlabel=across, ylabel=up)


def _corners(cells: Iterable[Cell]) -> list[list[tuple[float, float]]]:
    edges = ([edge - 0.5 for edge in cell] for cell in cells)
    return [[(x0, y0), (x1, y0), (x1, y1), (x0, y1)] for x0, x1, y0, y1 in edges]


def _paint(axes: Axes, kind: _Kind, strips: Iterable[Strip], reach: int) -> None:
    """As a smoothed picture. Thousands of sharp marks would beat against the pixels, in bands."""
    from matplotlib.colors import ListedColormap, to_rgba

    cover = np.zeros((reach, reach), np.float32)
    for columns, rows in strips:
        cover[np.ix_(_thickened(rows, reach), _thickened(columns, reach))] = 1
    colours = ListedColormap([to_rgba(kind.colour, alpha) for alpha in np.linspace(0, 1, 256)])
    style: dict[str, Any] = {"interpolation": "gaussian", "interpolation_stage": "data"}
    axes.imshow(
        cover, colours, vmin=0, vmax=1, origin="lower", extent=(0.5, reach + 0.5) * 2, **style
    )
    axes.scatter([], [], s=14, c=kind.colour, marker=kind.marker, label=kind.label)


def _thickened(line: Line, reach: int) -> np.ndarray:
    """For each size, whether it is drawn. Runs that are too thin to see take some of their gaps."""
    drawn, runs = np.zeros(reach, bool), list(line.runs())
    gap = min((start - stop for (_, stop), (start, _) in itertools.pairwise(runs)), default=0)
    for start, stop in runs:
        spare = max(min(gap // 4, (reach // _FINEST_MARK - (stop - start)) // 2), 0)
        drawn[max(start - 1 - spare, 0) : stop - 1 + spare] = True
    return drawn


def _cells(strips: Iterable[Strip]) -> Iterator[Cell]:
    for across, up in strips:
        for columns in across.runs():  # product() would list every run first
            yield from ((*columns, *run) for run in up.runs())


def _strips(frame: Frame, region: Region, across: str, up: str, reach: int) -> Iterator[Strip]:
    region = frame.cut(region, [across, up])
    region = region.within(dict.fromkeys((across, up), Line.between(1, reach)))
    for block in region.split():
        rows: Iterable[Region] = [block]
        if block.related:
            if reach > _MOST_ROWS:
                raise TooDense(f"coupled sizes are plotted up to {_MOST_ROWS} only; lower up_to")
            lines = ({up: Line.only(size)} for size in block.axis(up))
            rows = (Solver().resolve(block.within(line)) for line in lines)
        for row in rows:
            if block.related:
                frame.check_time()
            yield row.axis(across), row.axis(up)


def _staircases(frame: Frame, layer: str) -> Figure:
    names = frame.names[-_MOST_PANELS:]
    figure = figures.new_figure(3.4 + 3 * len(names), 3.9)
    for index, name in enumerate(names, 1):
        axes = figure.add_subplot(1, len(names), index)
        reach = frame.reach(name)
        valid = frame.cut(frame.answer.sizes.region, [name]).axis(name)
        stairs = layer_sizes(frame, layer, name, reach)
        for order, (label, heights) in enumerate(stairs.items()):
            edges = [size + 0.5 for size in range(len(heights) + 1)]
            dashes = ("-", "--", ":")[order % 3]
            axes.stairs(heights, edges, baseline=None, label=label, color="#444444", ls=dashes)
            points = [(size, height) for size, height in enumerate(heights, 1) if size in valid]
            if points:
                sizes, lengths = zip(*points, strict=True)
                axes.scatter(sizes, lengths, s=16, c="#0072b2", zorder=3, label="valid")
        _hatch_line(axes, frame, name, reach)
        _size_axis(axes, frame, name, reach)
        axes.yaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
        axes.set(ylim=(0, None), xlabel=name + _held(frame, [name]))
        axes.set_ylabel(f"size of {one_line(layer, 40)}", parse_math=False)
        axes.spines[["top", "right"]].set_visible(False)
    return figure


def _size_axis(axes: Axes, frame: Frame, name: str, reach: int, *, vertical: bool = False) -> None:
    from matplotlib.ticker import MaxNLocator, MultipleLocator

    (axes.set_ylim if vertical else axes.set_xlim)(0, reach + 0.5)
    pieces = list(frame.answer.sizes.region.axis(name).pieces())
    start, stop, pattern = pieces[-1] if pieces else (1, 1, ALWAYS)
    period = pattern.period if stop - start > 2 * pattern.period else 1
    on_period = period > 1 and 2 <= reach // period <= _MOST_TICKS
    locator = MultipleLocator(period) if on_period else MaxNLocator("auto", integer=True)
    (axes.yaxis if vertical else axes.xaxis).set_major_locator(locator)


def _hatch_line(axes: Axes, frame: Frame, name: str, reach: int) -> None:
    gaps = frame.cut(frame.answer.runs.undecided, [name]).axis(name) & Line.between(1, reach)
    for start, stop in _limited(gaps.runs()):
        axes.axvspan(start - 0.5, stop - 0.5, **_UNCHECKED)


def _held(frame: Frame, varying: Sequence[str]) -> str:
    others = ", ".join(f"{name} = {size}" for name, size in frame.others(varying).items())
    return f"   (at {others})" if others else ""


def _title_and_legend(figure: Figure, answer: Verdict) -> None:
    region = answer.sizes.region
    blocks = describe_region(region)
    width = int(figure.get_figwidth() * 12)
    sizes = f"{len(blocks)} blocks of valid sizes" if blocks[1:] else "".join(blocks)
    inputs, known = answer.scope
    context = f"input {answer.subject.with_mode(inputs)}; {known}"
    title = f"{one_line(sizes or 'no size works', width)}\n{one_line(context, width)}"
    figure.suptitle(title, fontsize="medium", parse_math=False)
    entries: dict[str, Any] = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        entries |= zip(labels, handles, strict=True)
    if entries and entries.keys() != {"valid"}:
        labels = sorted(entries, key=lambda label: label != "valid")
        handles, columns = [entries[label] for label in labels], min(len(labels), 3)
        figure.legend(handles, labels, ncols=columns, **_LEGEND)


def _limited(marks: Iterator[Any]) -> list[Any]:
    kept = list(itertools.islice(marks, _MOST_MARKS + 1))
    if len(kept) > _MOST_MARKS:
        raise TooDense(f"the plot would have over {_MOST_MARKS:,} marks; lower up_to")
    return kept
