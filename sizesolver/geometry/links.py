"""The links that a step's rule has stated, one for each input, as simple as the sizes allow.

An input of which nothing is stated is opaque, so what depends on it is unknown rather than wrong.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from sizesolver.algebra.expr import Dim
from sizesolver.geometry.facts import Facts
from sizesolver.geometry.resizing import resized
from sizesolver.ir.moves import (
    Axes,
    Broadcast,
    Link,
    Move,
    Passage,
    Plain,
    Resize,
    Slide,
    Whole,
    broadcast_link,
)
from sizesolver.ir.ops import Role
from sizesolver.ir.records import Dims, Step
from sizesolver.ir.tensor import tensors_in

Chain = Sequence[Link]  # applied one after the other; an empty one passes nothing on

OPAQUE: Chain = (Whole.OPAQUE,)


def links_of(step: Step, facts: Facts) -> list[Chain]:
    """Empty where only the input's shape or dtype is read."""
    return [[_settled(link, facts, reading=True) for link in chain] for chain in exact_chains(step)]


def order_chains(step: Step, facts: Facts) -> list[Chain]:
    """The order of positions is known for more ops than what each position reads.

    The chains lead to the step's first output, and to those of its shape.
    """
    ordered = [passage for passage in step.passages or () if not passage.exact]
    chains = _by_input(step, ordered, [()] * len(step.inputs)) if ordered else exact_chains(step)
    return [
        [_by_formula(step, dims)]
        if chain is OPAQUE and step.op.keeps_axes
        else [_settled(link, facts, reading=False) for link in chain]
        for chain, dims in zip(chains, step.inputs, strict=True)
    ]


def moves_of_first(step: Step) -> dict[int, Move]:
    """As they were stated for the first input, by axis."""
    link = next((link for passage in step.passages or () for link in passage.chain), None)
    return dict(enumerate(move for _, move in link.moves)) if isinstance(link, Axes) else {}


def joined_axis(step: Step) -> int | None:
    """The axis along which the step sets its inputs side by side, if it does."""
    if step.op.role is not Role.JOIN or not step.passages:
        return None
    (link,), rank = step.passages[0].chain, len(step.outputs[0])
    fits = all(len(dims) >= rank - 1 or 0 in dims for dims in step.inputs)
    return min(link.uneven) if fits and isinstance(link, Axes) else None


def exact_chains(step: Step) -> list[Chain]:
    """One for each input, as the rule has stated it."""
    if step.passages is None or len({len(dims) for dims in step.outputs}) != 1:
        return [OPAQUE] * len(step.inputs)
    result, stated = step.outputs[0], [passage for passage in step.passages if passage.exact]
    unread = len(tensors_in(step.args[: step.op.reads.start or 0]))
    read = len(tensors_in(step.args[: step.op.reads.stop])) if step.op.reads.stop else math.inf

    def unstated(index: int, dims: Dims) -> Chain:
        if not unread <= index < read:
            return ()
        broadcasts = step.op.elementwise and not stated and len(dims) <= len(result)
        return (broadcast_link(dims, result),) if broadcasts else OPAQUE

    return _by_input(step, stated, [unstated(*each) for each in enumerate(step.inputs)])


def _by_input(step: Step, passages: Sequence[Passage], unstated: Sequence[Chain]) -> list[Chain]:
    """A tensor that is passed twice has two passages."""
    chains: dict[int, list[Chain]] = {}
    for passage in reversed(passages):
        chains.setdefault(id(passage.operand), []).append(passage.chain)
    pairs = zip(step.tensors, unstated, strict=True)
    return [(chains.get(id(tensor)) or [default]).pop() for tensor, default in pairs]


def _settled(link: Link, facts: Facts, *, reading: bool) -> Link:
    """With `reading`, for what each position reads; without, for their order."""

    def settled(move: Move) -> Move:
        if isinstance(move, Resize) and reading:
            return resized(move, facts)
        if isinstance(move, Broadcast):
            return Plain.KEEP if facts.same(*move) else Plain.SPREAD if move.size == 1 else move
        if isinstance(move, Slide):
            window = move.window
            if move.rolls and window.before != 0:
                return move if reading and _rolls_a_little(move, facts) else Plain.SHUFFLE
            ends = window.before, window.after
            if move.border != "constant" and not all(facts.holds(end >= 0) for end in ends):
                return Plain.PICK
            if window[:4] == (1, 1, 1, 0) and facts.same(move.size, move.outputs):
                return Plain.KEEP
        return move

    if not isinstance(link, Axes):
        return link
    return link._replace(moves=tuple((axis, settled(move)) for axis, move in link.moves))


def _rolls_a_little(slide: Slide, facts: Facts) -> bool:
    """Only then is it a shift, apart from the borders."""
    shift = slide.window.before
    return isinstance(shift, int) and not facts.holds(slide.size < 2 * abs(shift))


def _by_formula(step: Step, dims: Dims) -> Link:
    """An axis is found again in the result by a formula that no tensor has twice."""
    result = step.outputs[0]

    def move(dim: Dim) -> tuple[int | None, Move]:
        if isinstance(dim, int) or any(its.count(dim) > 1 for its in (*step.inputs, result)):
            return None, Plain.PICK
        return (result.index(dim), Plain.KEEP) if dim in result else (None, Plain.MIX)

    return Axes(tuple(map(move, dims))) if result else Axes(((None, Plain.MIX),) * len(dims))
