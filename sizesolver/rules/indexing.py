"""`tensor[index]` and `tensor[index] = value`.

As in torch, integers, slices and None make a view first; tensors and lists then index that view.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from sizesolver.algebra.expr import Dim, Expr
from sizesolver.algebra.logic import any_of, eq
from sizesolver.algebra.ratio import Ratio
from sizesolver.ir.context import NoRule, choose, current, holds, larger, require, smaller
from sizesolver.ir.ops import Growth, Role
from sizesolver.ir.tensor import ShapeTensor, layout, new_tensor, shape, span, tensors_in
from sizesolver.rules import cells, spans
from sizesolver.rules.api import require_axes, rules_with
from sizesolver.rules.arguments import as_dim, is_empty
from sizesolver.rules.axes import position, shows, window
from sizesolver.rules.broadcasting import broadcast, require_stretches
from sizesolver.rules.casts import clone, fill_with
from sizesolver.rules.counting import positions_in
from sizesolver.rules.dtypes import is_integral
from sizesolver.rules.factories import tensor_of
from sizesolver.rules.links import follows, recording
from sizesolver.rules.overlap import require_apart
from sizesolver.rules.pointwise import require_writable
from sizesolver.rules.strides import pointwise_layout

rule = rules_with(growth=Growth.GIVEN)

_OPEN_END = 2**62  # exported code writes "to the end" as the largest int64
_MASKS = (torch.bool, torch.uint8)


class _Index(NamedTuple):
    axes: list[int | None]
    slices: dict[int, tuple[Dim, Dim, Dim]]
    tensors: dict[int, Tensor]  # by the first axis of the view that each one indexes


def slice_range(size: Dim, start: Any, stop: Any, step: Any = None) -> tuple[Dim, Dim, Dim]:
    """Start, length and step. The start of an empty range may lie past the end."""
    step = 1 if step is None else as_dim(step)
    require(step >= 1, "the step of a slice must be 1 or more, got {}", step)
    first = 0 if start is None else as_dim(start)
    if not holds(first >= 0):
        first = choose(first >= 0, first, larger(first + size, 0))
    last = size if stop is None else as_dim(stop)
    if isinstance(last, int) and last >= _OPEN_END:
        last = size
    elif last != size:
        last = (
            last + size if holds(last < 0) else choose(last >= 0, smaller(last, size), last + size)
        )
    length = size if first == 0 and last == size else larger(last - first, 0)
    return first, (length + step - 1) // step, step


def _as_entry(entry: Any) -> Any:
    if isinstance(entry, list | tuple | range | np.ndarray):
        entry = tensor_of(entry)
        return entry if 0 not in shape(entry) else new_tensor(shape(entry), torch.int64)
    if isinstance(entry, bool):
        return torch.tensor(entry)
    return entry


def _entries(index: Any) -> list[Any]:
    nested = (Tensor, list, tuple, slice, np.ndarray, type(None), type(...))
    spread = isinstance(index, tuple) or (
        isinstance(index, list) and len(index) < 32 and any(isinstance(e, nested) for e in index)
    )
    return [_as_entry(entry) for entry in (index if spread else [index])]


def _axes_read(entry: Any) -> int:
    if entry is None or entry is ...:
        return 0
    return len(shape(entry)) if isinstance(entry, Tensor) and entry.dtype in _MASKS else 1


def parse_index(dims: Sequence[Dim], index: Any) -> _Index:
    entries = _entries(index)
    read = sum(map(_axes_read, entries))
    reason = "{} indices are too many for a tensor of rank {}"
    require_axes(read <= len(dims), reason, read, len(dims))
    if sum(entry is ... for entry in entries) > 1:
        raise NoRule
    axes, slices, tensors = parsed = _Index([], {}, {})
    axis = 0
    for entry in entries:
        count = len(dims) - read if entry is ... else _axes_read(entry)
        if isinstance(entry, slice):
            found = slice_range(dims[axis], entry.start, entry.stop, entry.step)
            if found != (0, dims[axis], 1):
                slices[axis] = found
            axes.append(axis)
        elif entry is None:
            axes.append(None)
        elif entry is ...:
            axes.extend(range(axis, axis + count))
        elif isinstance(entry, Tensor) and (shape(entry) or entry.dtype in _MASKS):
            tensors[len(axes)] = entry
            axes.extend(range(axis, axis + count) or [None])
        else:
            slices[axis] = (_single(entry, dims[axis], axis), 1, 1)
        axis += count
    axes.extend(range(axis, len(dims)))
    return parsed


def _single(entry: Any, size: Dim, axis: int) -> Dim:
    if isinstance(entry, Tensor):
        values = span(entry)
        if values is None or values.low != values.high:
            require_index_dtype(entry)
            spans.require_in_range(entry, size, wraps=True, axis=axis)
            return 0  # which position it is changes no size
    return position(as_dim(entry), size, axis)


def require_index_dtype(index: Tensor) -> None:
    """Reject a floating index, unless the model's inputs should have been integers."""
    if not is_integral(index.dtype):
        if isinstance(index, ShapeTensor):
            current().wants_integers(index)
        require(False, "an index must hold integers")
    if index.dtype not in (torch.int64, torch.int32):
        raise NoRule


def _without_masks(
    dims: Sequence[Dim], tensors: Mapping[int, Tensor], *, count_matters: bool
) -> dict[int, Tensor]:
    """An integer index for each indexed axis."""
    indices = {}
    for first, index in tensors.items():
        if index.dtype not in _MASKS:
            require_index_dtype(index)
            indices[first] = index
            continue
        sizes = shape(index) or (1,)
        for axis, size in enumerate(sizes, first):
            reason = "a mask of size {} does not match an axis of size {}"
            require(eq(size, dims[axis]), reason, size, dims[axis], axis=axis)
        if not isinstance(index, ShapeTensor) and (span(index) or not index.numel()):
            indices.update(enumerate(index.reshape(sizes).nonzero().unbind(1), first))  # type: ignore[arg-type]
        elif count_matters or len(tensors) > 1:
            indices.update(enumerate(positions_in(index), first))
        else:
            indices.update(enumerate([new_tensor((0,), torch.int64)] * len(sizes), first))
    return indices


def _picked(
    dims: Sequence[Dim], indices: Mapping[int, Tensor]
) -> tuple[tuple[Dim, ...], list[int | None]]:
    """The sizes that integer tensors pick out, and the indexed tensor's axis for each of them."""
    common = broadcast(*map(shape, indices.values()))
    first, last = min(indices), max(indices)
    place = first if last - first + 1 == len(indices) else 0
    kept = [axis for axis in range(len(dims)) if axis not in indices]
    sizes = [dims[axis] for axis in kept]
    result = (*sizes[:place], *common, *sizes[place:])
    for axis, index in indices.items():
        require(any_of(dims[axis] >= 1, is_empty(common)), spans.EMPTY_AXIS, axis=axis)
        spans.require_in_range(index, dims[axis], wraps=True, unread=is_empty(result), axis=axis)
    return result, [*kept[:place], *[None] * len(common), *kept[place:]]


@rule("Tensor.__getitem__", copies=True, picks_from=0, raises=IndexError)
def getitem(input: Tensor, index: Any) -> Tensor:
    axes, slices, tensors = parse_index(shape(input), index)
    view, picked = window(input, axes, slices), set[int]()
    if (view.known is not None or recording()) and not _positions_known(index):
        view.known, picked = view.known and spans.some_of(cells.known(input)), slices.keys() - axes
        view.window_on = None
    if not tensors:
        return shows(view, input, axes, slices, picked)
    indices = _without_masks(view.dims, tensors, count_matters=True)
    dims, sources = _picked(view.dims, indices)
    memory = None
    if view.memory is not None or any(layout(tensor) for tensor in indices.values()):
        after = sources[::-1].index(None)
        spread = []
        for tensor in indices.values():
            own = [*range(len(shape(tensor))), *[None] * after]
            spread.append(window(tensor, [*[None] * (len(dims) - len(own)), *own]))
        memory = pointwise_layout(dims, window(view, sources), *spread)
    result = new_tensor(dims, input.dtype, memory, spans.some_of(view.known))
    if index is indices.get(0) and getattr(input, "step", None) is None:  # a look-up in a table
        return follows(result, indices[0], exact=False)
    if all(view.dims[axis] == 1 for axis in indices):
        shows(result, input, [None if a is None else axes[a] for a in sources], slices, picked)
    elif len(tensors) == 1 and _is_a_plain_list(*tensors.values()):  # as in `x[:, [2, 1, 0]]`
        shows(result, input, axes, slices, {*picked, axes[min(indices)]})  # type: ignore[arg-type]
    return result


def _is_a_plain_list(index: Tensor) -> bool:
    """It takes the place of the axis that it picks from."""
    return type(index) is Tensor and index.dim() == 1 and index.dtype not in _MASKS


def _positions_known(index: Any) -> bool:
    scalars = [span(e) for e in _entries(index) if isinstance(e, Tensor) and not shape(e)]
    return all(values is not None and values.low == values.high for values in scalars)


def _without_leading_ones(dims: Sequence[Dim], rank: int) -> Sequence[Dim]:
    extra = max(len(dims) - rank, 0)
    for size in dims[:extra]:
        require(eq(size, 1), "the value has an extra axis of size {}", size)
    return dims[extra:]


@rule("Tensor.__setitem__", role=Role.ASSIGNMENT, raises=IndexError)
def setitem(input: Tensor, index: Any, value: Any) -> None:
    if not isinstance(value, Tensor | int | float | complex | Expr | Ratio):
        raise NoRule
    axes, slices, tensors = parse_index(shape(input), index)
    view = window(input, axes, slices)
    given = shape(value) if isinstance(value, Tensor) else ()
    require_apart(view, tensors_in([value, tensors]), elementwise=not tensors)
    if tensors:
        _put(view, tensors, value)
    elif given:
        require_stretches(_without_leading_ones(given, len(view.dims)), view.dims)
        require_writable(view)
    if any(map(_picks_nothing, tensors.values())):
        return
    if _reaches_all(index, shape(input)):
        spans.overwrite(input, spans.some_of(spans.values_of(value)))
    elif slices and not tensors and view.known is not None and _positions_known(index):
        fill_with(view, value if len(given) <= len(view.dims) else None)
    elif tensors or slices:
        spans.overwrite_some(input, value)
    else:
        fill_with(input, value if len(given) <= len(shape(input)) and None not in axes else None)


def _picks_nothing(index: Tensor) -> bool:
    values = span(index) if index.dtype in _MASKS else None
    return values is not None and values.low == values.high == 0


def _reaches_all(index: Any, dims: Sequence[Dim]) -> bool:
    """As in `inverse[order] = arange(n)`, which leaves nothing of what was there."""
    values = index.span if isinstance(index, ShapeTensor) else None
    return type(values) is spans.Permutation and shape(index) == dims[:1] == (values.high + 1,)


def _put(view: Tensor, tensors: Mapping[int, Tensor], value: Any) -> None:
    given = shape(value) if isinstance(value, Tensor) else ()
    if isinstance(value, Tensor) and value.dtype != view.dtype:
        raise NoRule
    dims, sources = _picked(shape(view), _without_masks(shape(view), tensors, count_matters=False))
    given = tuple(_without_leading_ones(given, len(dims)))
    if any(
        size != 1 and source is None
        for size, source in zip(given[::-1], sources[::-1], strict=False)
    ):
        dims, _ = _picked(shape(view), _without_masks(shape(view), tensors, count_matters=True))
    require_stretches(given, dims)


@rule("index_put_", growth=Growth.ANY)
def index_put_(
    input: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False
) -> Tensor:
    if not indices or not all(isinstance(index, Tensor) and shape(index) for index in indices):
        raise NoRule
    _put(input, parse_index(shape(input), tuple(indices)).tensors, values)
    return spans.overwrite(input, None) if accumulate else spans.overwrite_some(input, values)


@rule("index_put", growth=Growth.ANY)
def index_put(
    input: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False
) -> Tensor:
    return index_put_(clone(input), indices, values, accumulate)
