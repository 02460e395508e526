"""Where along one input axis each element of a tensor lies, at one size.

Coordinates are a float64 tensor of the same rank, of length 1 on the axes that they do not vary
along. NaN marks an element that stands for no input position, such as a class token.
"""

import math
from collections.abc import Sequence
from itertools import accumulate
from operator import mul

import torch
from torch import Tensor


def counting(length: int, axis: int, rank: int) -> Tensor:
    positions = torch.arange(length, dtype=torch.float64, device="cpu")
    return positions.view([length if a == axis else 1 for a in range(rank)])


def varying_axes(coordinates: Tensor) -> frozenset[int]:
    return frozenset(axis for axis, length in enumerate(coordinates.shape) if length > 1)


def compact(coordinates: Tensor) -> Tensor:
    """Of length 1 on every axis that it can be."""
    for axis in sorted(varying_axes(coordinates), key=coordinates.stride):
        first = coordinates.narrow(axis, 0, 1)
        if not coordinates.stride(axis) or (
            _equal(coordinates.narrow(axis, 1, 1), first) and _equal(coordinates, first)
        ):
            coordinates = first
    return coordinates.clone(memory_format=torch.contiguous_format)


def _equal(left: Tensor, right: Tensor) -> bool:
    return bool(((left == right) | (left.isnan() & right.isnan())).all())


def reshaped(coordinates: Tensor, before: Sequence[int], after: Sequence[int]) -> Tensor:
    """Only the runs of axes that the coordinates vary in are written out in full."""
    old, new = list(accumulate(before, mul)), list(accumulate(after, mul))
    cuts = sorted({*old} & {*new})
    runs_before, runs_after = (
        [next(cut for cut in cuts if cut >= count) for count in counts] for counts in (old, new)
    )
    varying = {runs_before[axis] for axis in varying_axes(coordinates)}
    full, target = (
        [size if run in varying else 1 for size, run in zip(sizes, runs, strict=True)]
        for sizes, runs in ((before, runs_before), (after, runs_after))
    )
    return compact(coordinates.expand(full).reshape(target))


def sampled(coordinates: Tensor, axis: int, start: float, step: float, count: int) -> Tensor:
    """Those at `start + i*step` along `axis`: between two positions, or past the ends, too."""
    places = start + step * counting(count, 0, 1)
    if step < 1 or start % 1:
        coordinates = evened(coordinates)
    last = coordinates.shape[axis] - 1
    nearest = places.round().clamp(0, last)
    below = places.floor().clamp(0, last - 1).long()
    slopes = coordinates.diff(dim=axis).index_select(axis, below).nan_to_num(0)
    rest = (places - nearest).view(counting(count, axis, coordinates.dim()).shape)
    return coordinates.index_select(axis, nearest.long()) + rest * slopes


def evened(coordinates: Tensor) -> Tensor:
    """Runs of one coordinate, as a patch has once it is unpacked, spread over their cells."""
    if len(varying_axes(coordinates)) != 1:
        return coordinates
    values, lengths = coordinates.flatten().unique_consecutive(return_counts=True)
    run = int(lengths[0])
    if run == 1 or len(values) == 1 or (lengths != run).any() or (values.diff() <= 0).any():
        return coordinates
    cell = float(values[-1] - values[0]) / (len(values) - 1)
    within = ((counting(run, 0, 1) + 0.5) / run - 0.5) * cell
    return (values[:, None] + within).view(coordinates.shape)


def agree(left: Tensor, right: Tensor) -> bool:
    """Whether no two elements come in one order by `left` and in the other by `right`."""
    if left is right or _equal(left, right):
        return True
    both = ~(left.isnan() | right.isnan())
    left, right = left[both], right[both]
    order = right.argsort()
    return rises(right[order][left[order].argsort(stable=True)])


def lie_apart(left: Tensor, right: Tensor) -> bool:
    """Whether they are different parts of the input, and not two views of much the same part."""
    held = left[~left.isnan()]
    return bool(len(held) and abs(held.mean() - right.nanmean()) > (held.max() - held.min()) / 2)


def rises(line: Tensor) -> bool:
    return bool((line.diff() > -1e-6).all())


def line_along(coordinates: Tensor, axis: int) -> Tensor | None:
    """One coordinate for each position of `axis`, if all that it holds comes before the next's.

    Positions that stand for none of the input may come first.
    """
    rows = coordinates.movedim(axis, 0).reshape(coordinates.shape[axis], -1)
    line = rows.nanmean(1)
    held = rows[int(line.isnan().cumprod(0).sum()) :]
    low, high = held.nan_to_num(math.inf).amin(1), held.nan_to_num(-math.inf).amax(1)
    has_holes = line[len(line) - len(held) :].isnan().any()
    return evened(line) if not has_holes and rises(torch.stack([low, high], 1).flatten()) else None


def repeats(coordinates: Tensor) -> bool:
    """Whether they vary along one axis, which runs over the same positions several times."""
    line = coordinates.flatten()
    line = line[~line.isnan()]
    falls = (line.diff() < 0).nonzero()
    if len(varying_axes(coordinates)) != 1 or not len(falls):
        return False
    period = int(falls[0]) + 1
    return len(line) % period == 0 and _equal(line.view(-1, period), line[:period])
