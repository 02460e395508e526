"""Running the tiles, and putting their outputs together."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sizesolver.commands.tile.layout import AxisLayout, Piece, Tiling
from sizesolver.errors import InputError
from sizesolver.geometry.tiling.shifts import Stretch
from sizesolver.ir.structures import mapped, parts_of
from sizesolver.ir.tensor import tensors_in

Index = tuple[int, ...]  # of a tile, along each axis that is cut
Reader = Callable[[int, list[list[range]]], Any]  # of the input with that number


def stitched(
    tiling: Tiling,
    read: Reader,
    call: Callable[[list[Any]], Any],
    *,
    device: torch.device,
    targets: Mapping[Any, Any] | None = None,
    watched: Callable[[range], Iterable[int]] = iter,
) -> Any:
    """What `call` would give for the whole: in `targets` where there are any, else on `device`."""
    batching, counts = tiling.batching, [axis.count for axis in tiling.axes]
    canvases, result = list[Any](), None
    for first in watched(range(0, tiling.count, batching.tiles)):
        numbers = range(first, min(first + batching.tiles, tiling.count))
        indices = [tuple(map(int, np.unravel_index(number, counts))) for number in numbers]
        result = call([_input(tiling, read, n, indices) for n in range(len(tiling.padded))])
        tensors = tensors_in(result)
        if len(tensors) != len(tiling.outputs):
            raise InputError(f"a tile gave {len(tensors)} tensors, not {len(tiling.outputs)}")
        if targets and not canvases:
            canvases = _in_order(targets, result, tiling)
        for number, tensor in enumerate(tensors):
            if number == len(canvases):
                canvases.append(tensor.new_empty(tiling.outputs[number], device=device))
            along = batching.outputs[number] if len(indices) > 1 else None
            parts = tensor.chunk(len(indices), along.axis) if along else [tensor] * len(indices)
            for index, part in zip(indices, parts, strict=True):
                _write(tiling, number, index, part, canvases[number])
        result = _with_tensors(result, canvases)
    return result


def _in_order(targets: Mapping[Any, Any], result: Any, tiling: Tiling) -> list[Any]:
    """One for each tensor of `result`. Names must be its own; a list goes by position."""
    keys: list[Any] = list(targets)
    if keys != list(range(len(keys))):
        keys = [key for key, part in (parts_of(result) or {}).items() for _ in tensors_in(part)]
        if set(keys) != set(targets):
            raise InputError(f"out has the names {list(targets)}, but the outputs have {keys}")
    if tuple(tuple(targets[key].shape) for key in keys) != tiling.outputs:
        wanted = " and ".join(str(list(shape)) for shape in tiling.outputs)
        raise InputError(f"out takes its arrays in the order of the outputs: {wanted}")
    return [targets[key] for key in keys]


def _with_tensors(value: Any, tensors: Sequence[Any]) -> Any:
    remaining = iter(tensors)
    return mapped(lambda leaf, _: next(remaining) if isinstance(leaf, Tensor) else leaf, value)


def _input(tiling: Tiling, read: Reader, number: int, indices: Sequence[Index]) -> Any:
    def tile(index: Index) -> Any:
        ranges = [[range(size)] for size in tiling.padded[number]]
        for axis, place in zip(tiling.axes, index, strict=True):
            if stretch := axis.shifts.inputs[number]:
                ranges[stretch.axis] = [axis.read(piece, stretch) for piece in axis.tile(place)]
        return read(number, ranges)

    along = tiling.batching.inputs[number] if len(indices) > 1 else None
    return torch.cat(list(map(tile, indices)), along.axis) if along else tile(indices[0])


def _write(tiling: Tiling, number: int, index: Index, tensor: Tensor, canvas: Any) -> None:
    shape = tiling.outputs[number]
    followed = [
        (axis, place, stretch)
        for axis, place in zip(tiling.axes, index, strict=True)
        if (stretch := axis.shifts.outputs[number])
    ]
    if tensor.shape != tiling.tile_outputs[number]:
        expected = list(tiling.tile_outputs[number])
        raise InputError(f"a tile gave an output of shape {list(tensor.shape)}, not {expected}")
    blends = tiling.blends and tensor.is_floating_point()
    for pieces in product(*(axis.tile(place) for axis, place, _ in followed)):
        here, there = ([slice(0, size) for size in shape] for _ in range(2))
        unwritten, weights = [slice(None)] * len(shape), []
        for (axis, place, stretch), piece in zip(followed, pieces, strict=True):
            span = _covered(axis, piece, stretch) if blends else axis.kept(piece, stretch)
            start, stop = (min(end, shape[stretch.axis]) for end in (span.start, span.stop))
            offset = int(piece.shift * stretch.scale)
            there[stretch.axis] = slice(start, stop)
            here[stretch.axis] = slice(start - offset, stop - offset)
            if blends:
                written = _covered(axis, axis.tile(place - 1)[0], stretch).stop if place else 0
                unwritten[stretch.axis] = slice(max(written - start, 0), None)
                weights.append((stretch.axis, _weights(axis, place, stretch)[: stop - start]))
        part = tensor[tuple(here)]
        if not part.numel():
            continue
        if blends:
            for along, line in weights:
                part = part * line.to(part).view(-1, *[1] * (len(shape) - along - 1))
            earlier = torch.as_tensor(canvas[tuple(there)]).to(part, copy=True)
            earlier[tuple(unwritten)] = 0
            part = part + earlier
        canvas[tuple(there)] = part if isinstance(canvas, Tensor) else _as_array(part)


def _as_array(tensor: Tensor) -> np.ndarray:
    return (tensor.float() if tensor.dtype is torch.bfloat16 else tensor).numpy(force=True)


def _covered(axis: AxisLayout, piece: Piece, stretch: Stretch) -> range:
    return range(int(piece.shift * stretch.scale), stretch.at(piece.shift + axis.size))


def _weights(axis: AxisLayout, place: int, stretch: Stretch) -> Tensor:
    """A tile's share of each of its positions. It fades across the overlap."""
    own = _covered(axis, axis.tile(place)[0], stretch)
    positions = torch.arange(own.start, own.stop, dtype=torch.float64, device="cpu") + 0.5

    def fading(span: range) -> Tensor:
        depth = torch.minimum(positions - span.start, span.stop - positions)
        ramp = max(stretch.lead + stretch.trail, 1)
        return (depth.div(ramp).clamp(0, 1) * math.pi / 2).sin().square()

    return fading(own) / sum(fading(_covered(axis, other, stretch)) for other in axis.near(place))
