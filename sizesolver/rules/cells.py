"""Values that are known part by part: the elements of a small tensor, or the sides of a `cat`.

Each axis may be cut into runs, and each cell of the resulting grid has bounds of its own.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sizesolver.algebra.expr import Dim, product
from sizesolver.algebra.logic import all_of
from sizesolver.ir.context import choose, current, holds, larger, smaller
from sizesolver.ir.tensor import Cells, ShapeTensor, Span, Values, new_tensor, shape, span
from sizesolver.rules import spans

MOST_CELLS = 64
_MOST_REAL_FLOATS = 8  # more are a table of frequencies or the like, and slow to follow

Cuts = Sequence[tuple[Dim, ...]]  # as in `Cells`
Run = tuple[Dim, Dim, Dim]  # start, length and step
Slices = Mapping[int, Run]  # by axis


def is_small(dims: Sequence[Any]) -> bool:
    return all(type(size) is int for size in dims) and bool(1 <= math.prod(dims) <= MOST_CELLS)


def single_steps(dims: Sequence[Any]) -> Cuts:
    """The cuts that give each element of a small tensor a cell."""
    return [(1,) * size if size > 1 else () for size in dims]


def of_elements(dims: Sequence[Dim], elements: Sequence[Values | None]) -> Values | None:
    if not is_small(dims):
        return spans.union(elements, attained=True)
    return assembled(single_steps(dims), elements)


def known(tensor: Tensor) -> Values | None:
    """All that is known of the elements of a shape-only or a real tensor."""
    if type(tensor) is ShapeTensor:
        return tensor.known
    if tensor.dtype not in spans.TRACKED or tensor.is_meta:
        return None
    dims = shape(tensor)
    if tensor.is_floating_point():
        if isinstance(tensor, nn.Parameter) or tensor.numel() > _MOST_REAL_FLOATS:
            return None
    elif (ramp := spans.ramp_of(tensor)) is not None:
        return spans.ramp(*ramp, dims)
    if not is_small(dims) or current().is_stale(tensor):
        return span(tensor)
    return of_elements(dims, [spans.of_number(x) for x in tensor.flatten().tolist()])


def contents(operand: Any) -> Values | None:
    """The same for a number too, and with what the dtype alone tells."""
    if not isinstance(operand, Tensor):
        return spans.of_number(operand)
    return known(operand) or spans.values_of(operand)


def stand_in(dims: Sequence[Dim], dtype: torch.dtype, values: Values | None) -> ShapeTensor:
    """A tensor that only serves to work out values."""
    made = new_tensor(dims, dtype, None, values)
    made.from_data = False
    return made


def assembled(cuts: Cuts, parts: Sequence[Values | None]) -> Values | None:
    """The values of a tensor whose cells, row by row, hold `parts`."""
    if len(parts) == 1:
        return parts[0]
    found = [part for part in parts if part is not None]
    if not found or len(found) < len(parts):
        return None
    hull = _hull(cuts, found)
    if hull is None or hull.low == hull.high or len(parts) > MOST_CELLS:
        return hull
    kept = tuple(runs if len(runs) > 1 else () for runs in cuts)
    return hull._replace(cells=Cells(kept, tuple(found)))


def _hull(cuts: Cuts, parts: Sequence[Values]) -> Values | None:
    filled = [
        all_of(*[run >= 1 for run in runs])
        for runs in itertools.product(*[runs for runs in cuts if len(runs) > 1])
    ]
    sure = [part for part, test in zip(parts, filled, strict=True) if holds(test)]
    if len(sure) == len(parts):
        return spans.union(parts, attained=True)
    hull = spans.union(sure, attained=True)
    if not isinstance(hull, Span) or not all(isinstance(p, Span) and p.attained for p in parts):
        return spans.union(parts)
    low, high = hull[:2]
    for part, test in zip(parts, filled, strict=True):  # an empty cell has no say
        assert isinstance(part, Span)
        low = choose(test, smaller(low, part.low), low)
        high = choose(test, larger(high, part.high), high)
    return Span(low, high)


def cuts_of(values: Values | None, rank: int) -> Cuts:
    return values.cells.cuts if values is not None and values.cells else [()] * rank


def count(cuts: Cuts) -> int:
    return math.prod(len(runs) or 1 for runs in cuts)


def each_cell(cuts: Cuts) -> Iterator[dict[int, Run]]:
    """Where each cell lies, row by row."""
    choices = [
        [
            (axis, (start, run, 1))
            for start, run in zip(itertools.accumulate(runs, initial=0), runs, strict=False)  # type: ignore[arg-type]
        ]
        for axis, runs in enumerate(cuts)
        if runs
    ]
    return map(dict, itertools.product(*choices))


def sizes_in(dims: Sequence[Dim], slices: Slices) -> list[Dim]:
    return [slices[axis][1] if axis in slices else size for axis, size in enumerate(dims)]


def _numbered(cells: Cells) -> np.ndarray:
    return np.arange(len(cells.parts)).reshape([len(runs) or 1 for runs in cells.cuts])


def sliced(values: Values | None, dims: Sequence[Dim], slices: Slices) -> Values | None:
    """The values of a part of a tensor, which keeps all of its axes."""
    slices = {axis: run for axis, run in slices.items() if run != (0, dims[axis], 1)}
    if values is None or not slices:
        return values
    cells = values.cells
    if cells is None:
        return _sliced_ramp(values, dims, slices)
    grid = _numbered(cells)
    pieces: list[list[tuple[int, Dim, Run]]] = []
    for axis, size in enumerate(dims):
        runs = cells.cuts[axis] or (size,)
        if axis not in slices:
            pieces.append([(index, run, (0, run, 1)) for index, run in enumerate(runs)])
        elif found := _overlaps(runs, slices[axis]):
            pieces.append(found)
        else:
            return spans.some_of(values)
    parts = []
    for cell in itertools.product(*pieces):
        place, sizes, within = zip(*cell, strict=True)
        parts.append(sliced(cells.parts[grid[place]], sizes, dict(enumerate(within))))
    return assembled([tuple(within[1] for *_, within in found) for found in pieces], parts)


def _overlaps(runs: Sequence[Dim], wanted: Run) -> list[tuple[int, Dim, Run]]:
    """The runs that a slice reads: the number and the length of each, and the slice within it."""
    if len(runs) == 1:
        return [(0, runs[0], wanted)]
    start, length, step = wanted
    is_plain = all(isinstance(number, int) for number in (*runs, *wanted))
    found: list[tuple[int, Dim, Run]] = []
    for index, run in enumerate(runs):
        if is_plain:
            first, last = larger(0, -(start // step)), smaller(length, -((start - run) // step))
            if last > first:
                found.append((index, run, (start + first * step, last - first, step)))
        elif (start, length, step) == (0, run, 1) or holds(
            all_of(start >= 0, start + (length - 1) * step < run)
        ):
            return [(index, run, (start, length, step))]
        start -= run
    return found


def _sliced_ramp(values: Values, dims: Sequence[Dim], slices: Slices) -> Values | None:
    if not isinstance(values, Span) or values.steps is None:
        return spans.some_of(values)
    first, steps = values.low - spans.ramp(0, values.steps, dims).low, list(values.steps)
    for axis, (start, _, step) in slices.items():
        if not isinstance(step, int):
            return spans.some_of(values)
        first += start * steps[axis]
        steps[axis] *= step
    return spans.ramp(first, steps, sizes_in(dims, slices))


def _is_sloped(values: Span) -> bool:
    return values.steps is not None or values.rises is not None


def _resloped(values: Span, change: Callable[[tuple[int, ...]], list[int]]) -> Span:
    steps, rises = (
        None if old is None else tuple(change(old)) for old in (values.steps, values.rises)
    )
    return values._replace(steps=steps, rises=rises)


def arranged(values: Values | None, axes: Sequence[int | None]) -> Values | None:
    """With the axes in another order. One that is None is new, and one left out has size 1."""
    if values is None:
        return None
    if isinstance(values, Span) and _is_sloped(values):
        return _resloped(values, lambda slopes: [0 if a is None else slopes[a] for a in axes])
    cells = values.cells
    if cells is None:
        return values
    kept = [axis for axis in axes if axis is not None]
    if any(runs for axis, runs in enumerate(cells.cuts) if axis not in kept):
        return spans.shuffled(values)  # all of those runs but one are empty
    order = _numbered(cells).transpose(*kept, *set(range(len(cells.cuts))) - set(kept))
    parts: Any = tuple(arranged(cells.parts[index], axes) for index in order.flat)
    return values._replace(
        cells=Cells(tuple(() if a is None else cells.cuts[a] for a in axes), parts)
    )


def flipped(values: Values | None, axes: Sequence[int]) -> Values | None:
    if isinstance(values, Span) and _is_sloped(values):
        return _resloped(values, lambda old: [-n if a in axes else n for a, n in enumerate(old)])
    if values is None or values.cells is None:
        return values
    cells = values.cells
    cuts = tuple(runs[::-1] if axis in axes else runs for axis, runs in enumerate(cells.cuts))
    order = np.flip(_numbered(cells), tuple(axes))
    parts: Any = tuple(flipped(cells.parts[index], axes) for index in order.flat)
    return values._replace(cells=Cells(cuts, parts))


def stretched(values: Values | None, old: Sequence[Dim], dims: Sequence[Dim]) -> Values | None:
    """After broadcasting from the sizes `old`."""
    added = len(dims) - len(old)
    values = arranged(values, [*[None] * added, *range(len(old))])
    if values is None:
        return None
    changed = [axis for axis, size in enumerate(old, added) if size != dims[axis]]
    if any(old[axis - added] != 1 for axis in changed):
        return spans.shuffled(values)
    # Along an axis of size 1, the steps mean nothing.
    return arranged(values, [None if axis in changed else axis for axis in range(len(dims))])


def regrouped(values: Values | None, old: Sequence[Dim], dims: Sequence[Dim]) -> Values | None:
    """After a reshape from the sizes `old`."""
    if values is None or values.low == values.high:
        return spans.shuffled(values)
    long = [axis for axis, size in enumerate(old) if size != 1]
    if [old[axis] for axis in long] == [size for size in dims if size != 1]:
        sources = iter(long)
        moved = arranged(values, [None if size == 1 else next(sources) for size in dims])
        return spans.shuffled(moved) if moved is values else moved
    if is_small(dims) and (parts := elements(values, old)):
        return of_elements(dims, parts)
    if values.cells is None:
        return _by_ends(values, old, dims)
    places = {(product(dims[:axis]), size): axis for axis, size in enumerate(dims)}
    cuts: list[tuple[Dim, ...]] = [()] * len(dims)
    for axis, runs in enumerate(values.cells.cuts):
        if runs:
            place = places.get((product(old[:axis]), old[axis]))
            if place is None or any(cuts[place:]):
                return spans.shuffled(values)
            cuts[place] = runs
    sizes = (
        [sizes_in(whole, cell) for cell in each_cell(grid)]
        for whole, grid in ((old, values.cells.cuts), (dims, cuts))
    )
    kept: Any = tuple(map(_by_ends, values.cells.parts, *sizes))
    return values._replace(cells=Cells(tuple(cuts), kept))


def _by_ends(values: Values, old: Sequence[Dim], dims: Sequence[Dim]) -> Values | None:
    """A reshape leaves the first element first, and the last one last."""
    signs = set(spans.rises_of(values, old) or ()) - {0} if isinstance(values, Span) else set()
    if not isinstance(values, Span) or len(signs) != 1:
        return spans.shuffled(values)
    return Span(values.low, values.high, rises=(signs.pop(),) * len(dims))


def elements(values: Values | None, dims: Sequence[Dim]) -> list[Values] | None:
    """Those of a small tensor, row by row, if each is known."""
    if values is None or not is_small(dims):
        return None
    cuts = single_steps(dims)
    found: Sequence[Any]
    if values.cells is not None and list(values.cells.cuts) == cuts:
        found = values.cells.parts
    else:
        found = [sliced(values, dims, cell) for cell in each_cell(cuts)]
    if not all(part is not None and part.low == part.high for part in found):
        return None
    return [spans.shuffled(part) for part in found]  # type: ignore[misc]


def common_cuts(dims: Sequence[Dim], tensors: Sequence[ShapeTensor]) -> list[tuple[Dim, ...]]:
    """Along each axis, the finest cuts that one of `tensors` has; they broadcast to `dims`."""
    cuts: list[tuple[Dim, ...]] = [()] * len(dims)
    for tensor in tensors:
        added = len(dims) - len(tensor.dims)
        for axis, runs in enumerate(cuts_of(tensor.known, len(tensor.dims)), added):
            if tensor.dims[axis - added] == dims[axis] and len(runs) > len(cuts[axis]):
                cuts[axis] = runs
    return cuts


def joined(parts: Sequence[ShapeTensor], axis: int, dims: Sequence[Dim]) -> Values | None:
    """The values of tensors that are set side by side."""
    cuts = common_cuts(dims, parts)
    own = [cuts_of(part.known, len(dims))[axis] or (part.dims[axis],) for part in parts]
    cuts[axis] = tuple(itertools.chain(*own))
    if count(cuts) > MOST_CELLS:
        cuts = [()] * len(dims)
        own = [(part.dims[axis],) for part in parts]
        cuts[axis] = tuple(itertools.chain(*own))
    sources = [
        (part, cell[0]) for part, runs in zip(parts, own, strict=True) for cell in each_cell([runs])
    ]
    found = [
        sliced(part.known, part.dims, {**before, axis: run, **after})
        for before in each_cell(cuts[:axis])
        for part, run in sources
        for after in each_cell([*[()] * (axis + 1), *cuts[axis + 1 :]])
    ]
    return assembled(cuts, found)


def written(
    tensor: ShapeTensor, axes: Sequence[int | None], slices: Slices, values: Values | None
) -> Values | None:
    """The values of `tensor` once its view with these `axes` and `slices` holds `values`."""
    dims, before = tensor.dims, tensor.known
    if before is None or values is None:
        return None
    cuts = list(cuts_of(before, len(dims)))
    is_plain = not any(alias.expanded for alias in tensor.aliases or [tensor])
    for axis, run in slices.items():
        is_plain = is_plain and is_small([dims[axis]]) and all(type(n) is int for n in run)
        cuts[axis] = single_steps([dims[axis]])[0] if is_plain else ()
    if not is_plain or count(cuts) > MOST_CELLS:
        return spans.union([before, values])
    reached = {a: range(at, at + n * step, step) for a, (at, n, step) in slices.items()}  # type: ignore[arg-type]
    places = list(each_cell(cuts))
    inside = [all(cell.get(a, [0])[0] in reached[a] for a in reached) for cell in places]
    new = spans.some_of(values)
    if sum(inside) == 1:
        back = [axes.index(axis) if axis in axes else None for axis in range(len(dims))]
        new = spans.shuffled(values) if values.cells else arranged(values, back)
    pairs = zip(places, inside, strict=True)
    return assembled(cuts, [new if hit else sliced(before, dims, cell) for cell, hit in pairs])


def reduced(
    input: Tensor,
    axes: Sequence[int],
    within: Callable[[Values, Sequence[Dim]], Values | None],
    across: Callable[[ShapeTensor, ShapeTensor], Values | None],
) -> Values | None:
    """The values after reducing `axes` to size 1.

    `within` reduces one cell, given its sizes. `across` combines what two cells come to.
    """
    values, dims = contents(input), shape(input)
    if values is None:
        return None
    cuts = cuts_of(values, len(dims))
    if values.low != values.high and elements(values, dims):
        cuts = single_steps(dims)
    if not all(holds(run >= 1) for axis in axes for run in cuts[axis]):
        cuts = [()] * len(dims)
    kept = [() if axis in axes else runs for axis, runs in enumerate(cuts)]
    found = []
    for outer in each_cell(kept):
        sizes = [1 if a in axes else size for a, size in enumerate(sizes_in(dims, outer))]
        total = None
        for inner in each_cell([runs if a in axes else () for a, runs in enumerate(cuts)]):
            cell = outer | inner
            part, own = sliced(values, dims, cell), sizes_in(dims, cell)
            if part is not None and own != sizes:
                part = within(part, own)
            made = stand_in(sizes, input.dtype, part)
            total = made if total is None else stand_in(sizes, input.dtype, across(total, made))
        found.append(None if total is None else total.known)
    return assembled(kept, found)
