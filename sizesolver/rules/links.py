"""How a rule says where the positions of an operand go. Each function returns the result.

Nothing is done unless steps are recorded. An operand that no rule speaks of is opaque.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping, Sequence
from typing import TypeVar

from torch import Tensor

from sizesolver.algebra.expr import Dim
from sizesolver.ir.context import current
from sizesolver.ir.moves import (
    Axes,
    Broadcast,
    Link,
    Move,
    Passage,
    Plain,
    Slide,
    TapList,
    Whole,
    Window,
    broadcast_link,
)
from sizesolver.ir.tensor import ShapeTensor, shape, tensors_in

Made = TypeVar("Made")
Moves = Mapping[int, Move | Window]  # by the operand's axis, which may count from the end
Targets = Iterable[int | None]  # for each axis of the operand, that of the result; None if it ends

KEEP, MIX, BLEND, CAUSAL = Plain.KEEP, Plain.MIX, Plain.BLEND, Plain.CAUSAL
SHUFFLE, PICK = Plain.SHUFFLE, Plain.PICK


def recording() -> bool:
    return current().recording


def follows(
    result: Made,
    operand: Tensor,
    moves: Moves | None = None,
    *,
    to: Targets | None = None,
    uneven: Iterable[int] = (),
    taps: Iterable[TapList] = (),
    stretches: bool = False,
    exact: bool = True,
) -> Made:
    """State that each axis of `operand` stays in its place, or goes `to` another, and `moves` so.

    An axis that is not named keeps its positions or, if it ends, is read whole. With `stretches`
    it may broadcast. With `exact=False` only the order of positions is promised, and operands
    without such a promise have no say in it. For `uneven` and `taps`, see `Axes`.
    """
    if not recording():
        return result
    dims, after = shape(operand), shape(tensors_in(result)[0])
    named = {axis % len(dims): move for axis, move in (moves or {}).items() if dims}
    found: list[tuple[int | None, Move]] = []
    for axis, (size, target) in enumerate(
        zip(dims, range(len(dims)) if to is None else to, strict=True)
    ):
        count = 1 if target is None else after[target]
        move = named.get(axis, MIX if target is None else KEEP)
        if isinstance(move, Window):
            move = Slide(move, size, count)
        elif axis not in named and target is not None and size != count and exact:
            move = Broadcast(size, count) if stretches else PICK
        found.append((target, move))
    link: Link = Axes(tuple(found), frozenset(uneven), tuple(taps))
    if dims == after and link == Axes(tuple((axis, KEEP) for axis in range(len(dims)))):
        link = Whole.SAME
    windows = {axis: move for axis, move in named.items() if isinstance(move, Window)}
    return passes(result, Passage(operand, (link,), exact, windows))


def broadcasts(result: Made, *operands: Tensor) -> Made:
    """State that the operands meet element by element."""
    for operand in operands if recording() else ():
        link = broadcast_link(shape(operand), shape(tensors_in(result)[0]))
        passes(result, Passage(operand, (link,)))
    return result


def ignores(result: Made, operand: Tensor) -> Made:
    """State that no value of `operand` reaches the result."""
    return passes(result, Passage(operand, ()))


def irregular(why: str) -> None:
    """State that the result depends on more than its moves say. `why` follows the op's name."""
    if (step := current().step) is not None:
        step.irregular = why


def draws() -> None:
    irregular("draws random numbers")


def passes(result: Made, *passages: Passage) -> Made:
    if recording() and type(made := tensors_in(result)[0]) is ShapeTensor:
        made.passages = (*made.passages, *passages)
    return result


def without(rank: int, axes: Container[int]) -> list[int | None]:
    """The targets of a tensor's axes when `axes` end, and the rest close up."""
    places = iter(range(rank))
    return [None if axis in axes else next(places) for axis in range(rank)]


def slide(dims: Sequence[Dim], windows: Sequence[Window]) -> list[Dim]:
    """Move `windows` over the last axes of `dims`, and return the sizes that those axes get."""
    sizes = []
    for axis, window in enumerate(windows, len(dims) - len(windows)):
        window.require_valid()
        if not window.transposed:
            window.require_fits(dims[axis], axis)
        sizes.append(window.output(dims[axis]))
    return sizes


def on_last_axes(moves: Sequence[Move | Window]) -> dict[int, Move | Window]:
    return dict(enumerate(moves, -len(moves)))
