"""The sizes that people really use, by the role of each axis."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence

from sizesolver.algebra.evaluate import evaluate
from sizesolver.ir.call import InputSpec, names_in, size_names
from sizesolver.sets.region import Point

# The most ordinary first. Samples ascend instead, as a loop over 160,000 may take all the time.
_HEIGHTS, _WIDTHS = (512, 480, 224, 256), (512, 640, 224, 256)
_FRAMES, _VOLUME, _TOKENS = (81, 16), (128,), (1024, 512, 16)
_SAMPLES = (1024, 16_000, 160_000)
_BATCH, _CHANNELS = (1,), (3,)

_MOST_AUDIO_CHANNELS = 8
_DEPTH = re.compile(r"[dhwxyz]\d*|depth|slices", re.IGNORECASE)
_BY_NAME = {"h": _HEIGHTS, "height": _HEIGHTS, "w": _WIDTHS, "width": _WIDTHS, "c": _CHANNELS}


def ordinary_sizes(specs: Sequence[InputSpec]) -> list[Point]:
    values: dict[str, Sequence[int]] = {}
    for spec in specs:
        for dim, formula, sizes in zip(spec.dims, spec.symbolic, _roles(spec), strict=True):
            for name in names_in(dim):
                others = dict.fromkeys(names_in(dim), 1)

                def length(value: int) -> int:
                    return int(evaluate(formula, others | {name: value}))  # noqa: B023

                reaching = [1 + bisect_left(range(1, size), size, key=length) for size in sizes]
                values.setdefault(name, reaching)
    columns = [values[name] for name in size_names(specs)]
    turns = range(max(map(len, columns)))
    return [tuple(column[turn % len(column)] for column in columns) for turn in turns]


def _roles(spec: InputSpec) -> Iterator[Sequence[int]]:
    """For each axis, its ordinary lengths."""
    spatial = () if spec.is_number else spec.spatial
    along: list[Sequence[int]] = [_HEIGHTS, _WIDTHS]
    if len(spatial) == 1:
        along = [_SAMPLES if _is_waveform(spec) else _TOKENS]
    elif len(spatial) > 2:
        is_volume = _DEPTH.fullmatch(str(spec.dims[spatial[-3]]))
        along = [_VOLUME] * len(spatial) if is_volume else [_FRAMES] * (len(spatial) - 2) + along
    by_axis = dict(zip(spatial, along, strict=False))
    for axis, dim in enumerate(spec.dims):
        named = _BY_NAME.get(str(dim).lower())
        if axis == spec.batch and not spec.is_number:
            yield _BATCH
        else:
            yield (named if len(spatial) < 2 else None) or by_axis.get(axis) or named or _FRAMES


def _is_waveform(spec: InputSpec) -> bool:
    *_, channels, _ = (1, *spec.dims)
    is_few = not isinstance(channels, int) or channels <= _MOST_AUDIO_CHANNELS
    is_float = spec.dtype is None or "float" in spec.dtype or spec.dtype in ("half", "double")
    return is_float and is_few and spec.spatial == (len(spec.dims) - 1,)
