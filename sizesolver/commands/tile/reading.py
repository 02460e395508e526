"""Taking one tile out of anything sliceable, as if that had been padded."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sizesolver.commands.fit.padding import SOURCES
from sizesolver.errors import InputError


def read_tile(source: Any, ranges: Sequence[Sequence[range]], mode: str, value: float) -> Any:
    """A copy. Along each axis it holds these ranges of the padded source, one after the other."""
    tile_shape = [sum(map(len, along)) for along in ranges]
    if isinstance(source, int):
        return tile_shape[0]
    runs, picks = [], list[Tensor | None]()
    for along, size in zip(ranges, source.shape, strict=True):
        inside = [slice(part.start, min(part.stop, size)) for part in along if part.start < size]
        if mode == "constant" or along[-1].stop <= size:
            runs.append(inside or [slice(0, 0)])
            picks.append(None)
            continue
        wanted = torch.cat([torch.arange(part.start, part.stop, device="cpu") for part in along])
        held, pick = SOURCES[mode](wanted, size).unique(return_inverse=True)
        breaks = [0, *((held.diff() > 1).nonzero()[:, 0] + 1).tolist(), len(held)]
        runs.append([slice(int(held[a]), int(held[b - 1]) + 1) for a, b in pairwise(breaks)])
        picks.append(pick)
    tile = _gathered(source, runs, ())
    for axis, pick in enumerate(picks):
        tile = tile if pick is None else tile.index_select(axis, pick.to(tile.device))
    if list(tile.shape) == tile_shape:
        return tile
    padded = tile.new_full(tile_shape, value)
    padded[tuple(map(slice, tile.shape))] = tile
    return padded


def _gathered(source: Any, runs: Sequence[Sequence[slice]], chosen: tuple[slice, ...]) -> Tensor:
    if len(chosen) == len(runs):
        return copy_of(source[chosen])
    parts = [_gathered(source, runs, (*chosen, run)) for run in runs[len(chosen)]]
    return parts[0] if len(parts) == 1 else torch.cat(parts, len(chosen))


def copy_of(part: Any) -> Tensor:
    """Of a tensor or an array. A model may write to its input, and tiles overlap."""
    if isinstance(part, Tensor):
        return part.clone()
    array = np.asarray(part)
    if array.dtype.kind not in "biufc" or array.dtype.char in "gG":
        raise InputError(f"torch has no dtype for an array of {array.dtype}")
    return torch.from_numpy(array.astype(array.dtype.newbyteorder("="), order="C"))


def share_memory(one: Any, other: Any) -> bool:
    """As far as can be seen: the same object, the same file, or memory that overlaps."""
    pair = one, other
    if all(isinstance(each, Tensor) for each in pair):
        return one.untyped_storage().data_ptr() == other.untyped_storage().data_ptr() != 0
    files = {
        str(getattr(e, "filename", None) or getattr(e, "store_path", None) or id(e)) for e in pair
    }
    arrays = [e.detach().numpy() if _has_array(e) else e for e in pair]
    in_memory = all(isinstance(each, np.ndarray) for each in arrays)
    return len(files) == 1 or (in_memory and np.may_share_memory(*arrays))


def _has_array(value: Any) -> bool:
    return isinstance(value, Tensor) and value.is_cpu and value.dtype is not torch.bfloat16


def is_read_only(target: Any) -> bool:
    if isinstance(target, Tensor):
        axes = zip(target.shape, target.stride(), strict=True)
        is_expanded = any(size > 1 and not stride for size, stride in axes)
        return is_expanded or (target.is_inference() and not torch.is_inference_mode_enabled())
    is_locked = isinstance(target, np.ndarray) and not target.flags.writeable
    return is_locked or getattr(target, "read_only", False) is True
