"""Views that reorder, add, drop or shorten axes."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from sizesolver.algebra.expr import Dim
from sizesolver.algebra.logic import all_of, eq
from sizesolver.ir.context import NoRule, branch, choose, require
from sizesolver.ir.moves import Move, Slide, Window
from sizesolver.ir.ops import Growth
from sizesolver.ir.tensor import (
    Layout,
    ShapeTensor,
    layout,
    new_tensor,
    refit,
    shape,
    share_memory,
    span,
)
from sizesolver.rules import cells, spans
from sizesolver.rules.api import axis_index, require_axes, rules_with
from sizesolver.rules.arguments import as_dim, as_dims, distinct_axes
from sizesolver.rules.layouts import as_view
from sizesolver.rules.links import KEEP, PICK, follows, passes, recording
from sizesolver.rules.strides import dense, order_and_strides, strided

rule = rules_with(growth=Growth.NEVER, copies=True)

Sources = Sequence[int | None]  # for each output axis its input axis, or None for a new one
Slices = Mapping[int, tuple[Dim, Dim, Dim]]  # start, length and step, by input axis


def window(input: Tensor, axes: Sources, slices: Slices | None = None) -> ShapeTensor:
    """A view of `input`. An input axis that `axes` leaves out is read at one position."""
    slices = slices or {}
    old = shape(input)
    dims = [1 if a is None else slices[a][1] if a in slices else old[a] for a in axes]
    values = cells.known(input)
    view = new_tensor(dims, input.dtype)
    view.cut_from = input, axes, slices
    if values is not None:
        view.known = cells.arranged(cells.sliced(values, old, slices), axes)
        if type(input) is ShapeTensor:
            view.window_on = input, partial(cells.written, input, axes, slices)
    as_view(view, input, lambda known: _window_layout(known, axes, slices, dims))
    return share_memory(view, input)


def followed_window(input: Tensor, axes: Sources, slices: Slices | None = None) -> ShapeTensor:
    return shows(window(input, axes, slices), input, axes, slices or {})


def shows(
    result: ShapeTensor, input: Tensor, axes: Sources, slices: Slices, picked: Container[int] = ()
) -> ShapeTensor:
    """State the moves of a `window`, but for the `picked` axes, which are read who knows where."""
    if not recording():
        return result
    dims = shape(input)
    moves: dict[int, Move] = {a: PICK if a in picked else KEEP for a in range(len(dims))}
    for axis, (start, count, step) in slices.items():
        if axis not in picked:
            moves[axis] = Slide(Window(1, step, before=-start), dims[axis], count)
    return follows(result, input, moves, to=[axes.index(a) if a in axes else None for a in moves])


def _window_layout(
    input: Tensor, axes: Sources, slices: Slices, dims: Sequence[Dim]
) -> Layout | None:
    memory = layout(input)
    # A new axis lies just outside the axis that follows it, as `unsqueeze` has it.
    groups: dict[int | None, list[int]] = {}
    waiting: list[int] = []
    for place, axis in enumerate(axes):
        waiting.append(place)
        if axis is not None:
            groups[axis], waiting = waiting, []
    old_order = memory.order if memory else range(len(shape(input)))
    order = [place for axis in old_order for place in groups.get(axis, ())] + waiting
    if not slices and (memory is None or memory.strides is None):
        return dense(order)
    old_strides = order_and_strides(input)[1]
    strides: list[Dim] = [1] * len(axes)
    for place in reversed(range(len(axes))):
        axis = axes[place]
        if axis is not None:
            strides[place] = old_strides[axis] * (slices[axis][2] if axis in slices else 1)
        elif place + 1 < len(axes):
            strides[place] = strides[place + 1] * dims[place + 1]
    return strided(dims, order, strides)


@rule("permute")
def permute(input: Tensor, *order: Any, dims: Any = None) -> Tensor:
    rank, given = len(shape(input)), as_dims(*order or [dims])
    require_axes(len(given) == rank, "{} axes are listed for a tensor of rank {}", len(given), rank)
    return followed_window(input, distinct_axes(given, rank))


@rule("transpose", "swapdims")
def transpose(input: Tensor, dim0: Dim, dim1: Dim) -> Tensor:
    rank = len(shape(input))
    one, other = axis_index(dim0, rank), axis_index(dim1, rank)
    return followed_window(input, [{one: other, other: one}.get(a, a) for a in range(rank)])


@rule("swapaxes")
def swapaxes(input: Tensor, axis0: Dim, axis1: Dim) -> Tensor:
    return transpose(input, axis0, axis1)


@rule("Tensor.T.__get__")
def reversed_axes(input: Tensor) -> Tensor:
    return followed_window(input, range(len(shape(input)))[::-1])


@rule("t")
def t(input: Tensor) -> Tensor:
    rank = len(shape(input))
    require_axes(rank <= 2, "t() needs rank 2 or less, got {}", rank)
    return reversed_axes(input)


def conjugated(view: Any) -> Tensor:
    view.conjugated = view.dtype.is_complex
    return view  # type: ignore[no-any-return]


@rule("Tensor.H.__get__")
def hermitian(input: Tensor) -> Tensor:
    rank = len(shape(input))
    require_axes(rank in (0, 2), "H needs a matrix, got rank {}", rank)
    return conjugated(reversed_axes(input))


@rule("Tensor.mT.__get__")
def matrix_transpose(input: Tensor) -> Tensor:
    return transpose(input, -2, -1) if shape(input) else window(input, ())


@rule("Tensor.mH.__get__", "adjoint")
def adjoint(input: Tensor) -> Tensor:
    return conjugated(matrix_transpose(input))


@rule("movedim", "moveaxis")
def movedim(input: Tensor, source: Any, destination: Any) -> Tensor:
    rank = len(shape(input))
    sources, places = distinct_axes(source, rank), distinct_axes(destination, rank)
    require(len(sources) == len(places), "each axis that is moved needs one destination")
    moved = dict(zip(places, sources, strict=True))
    others = (axis for axis in range(rank) if axis not in sources)
    return followed_window(input, [moved[a] if a in moved else next(others) for a in range(rank)])


def with_new_axis(rank: int, place: int) -> list[int | None]:
    return [*range(place), None, *range(place, rank)]


@rule("unsqueeze")
def unsqueeze(input: Tensor, dim: Dim) -> Tensor:
    rank = len(shape(input))
    return followed_window(input, with_new_axis(rank, axis_index(dim, rank + 1)))


@rule("squeeze")
def squeeze(input: Tensor, *axes: Any, dim: Any = None) -> Tensor:
    dims = shape(input)
    given = as_dims(*axes) if axes else dim
    named = range(len(dims)) if given is None else distinct_axes(given, len(dims))
    kept = [a for a, size in enumerate(dims) if not (a in named and branch(eq(size, 1)))]
    return followed_window(input, kept)


def at_least_rank(input: Tensor, rank: int) -> Tensor:
    """As `torch.atleast_1d`, `atleast_2d` and `atleast_3d` do it."""
    own = len(shape(input))
    if own >= rank:
        return input
    before = min(rank, 2) - own
    return window(input, [*[None] * before, *range(own), *[None] * (rank - own - before)])


def _at_least(rank: int) -> Callable[..., Any]:
    def apply(*tensors: Any) -> Any:
        given = tensors[0] if len(tensors) == 1 else tensors
        if isinstance(given, Tensor):
            return at_least_rank(given, rank)
        return tuple(at_least_rank(tensor, rank) for tensor in given)

    return apply


for _rank in (1, 2, 3):
    rule(f"torch.atleast_{_rank}d")(_at_least(_rank))


def existing_axis(dim: Dim, rank: int) -> int:
    """Like `axis_index`, for ops that do not take scalars."""
    require_axes(rank >= 1, "a tensor of rank 0 has no axis to work on")
    return axis_index(dim, rank)


def position(index: Dim, size: Dim, axis: int) -> Dim:
    """An index counted from the start, after requiring it to be in range."""
    fits = index < size if isinstance(index, int) and index >= 0 else index >= -size
    if not isinstance(index, int):
        fits = all_of(fits, index < size)
    require(fits, spans.OUT_OF_RANGE, index, size, axis=axis)
    return choose(index >= 0, index, index + size)


@rule("select", raises=IndexError)
def select(input: Tensor, dim: Dim, index: Any) -> Tensor:
    dims = shape(input)
    axis = existing_axis(dim, len(dims))
    slices = {axis: (position(as_dim(index), dims[axis], axis), 1, 1)}
    return followed_window(input, [a for a in range(len(dims)) if a != axis], slices)


@rule("narrow")
def narrow(input: Tensor, dim: Dim, start: Any, length: Any) -> Tensor:
    dims = shape(input)
    axis = existing_axis(dim, len(dims))
    if isinstance(start, Tensor) and (shape(start) or start.dtype is torch.bool):
        raise NoRule
    start, length, size = as_dim(start), as_dim(length), dims[axis]
    require(length >= 0, "the length cannot be negative, got {}", length, axis=axis)
    require(start >= -size, "start {} lies before an axis of size {}", start, size, axis=axis)
    start = choose(start >= 0, start, start + size)
    end = start + length
    require(end <= size, "the range ends at {}, past an axis of size {}", end, size, axis=axis)
    return followed_window(input, range(len(dims)), {axis: (start, length, 1)})


@rule("narrow_copy")
def narrow_copy(input: Tensor, dim: Dim, start: Dim, length: Dim) -> Tensor:
    view = narrow(input, dim, start, length)
    made = new_tensor(shape(view), view.dtype, None, spans.some_of(span(view)))
    return passes(made, *view.passages)  # type: ignore[attr-defined]


def _in_place(reshaper: Callable[..., Any]) -> Callable[..., Tensor]:
    def apply(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if not isinstance(input, ShapeTensor):
            raise NoRule
        view = reshaper(input, *args, **kwargs)
        input.dims, input.memory, input.known = view.dims, view.memory, view.known
        input.exact_layout, input.passages = view.exact_layout, view.passages
        refit(input)
        for alias in input.aliases or ():
            alias.window_on = alias.cut_from = None
        return input

    return apply


rule("squeeze_")(_in_place(squeeze))
rule("unsqueeze_")(_in_place(unsqueeze))
rule("transpose_", "swapdims_")(_in_place(transpose))
rule("swapaxes_")(_in_place(swapaxes))
rule("t_")(_in_place(t))
