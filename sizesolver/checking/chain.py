"""Following the sizes at fault back to the input, and finding the layer that is to blame."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from sizesolver.algebra.evaluate import subexpressions
from sizesolver.algebra.expr import Expr
from sizesolver.algebra.logic import Compare
from sizesolver.checking.attempt import Attempt
from sizesolver.checking.diagnosis import Link
from sizesolver.rules.windows import Window
from sizesolver.trace.records import Cut, Dims, Step


class _Change(NamedTuple):
    step: Step
    before: Dims  # the axes that depend on the names at fault
    after: Dims


def chain_of(attempt: Attempt) -> tuple[Link, ...]:
    """The longest way from the input to the failure. A shorter one is marked where it forks."""
    cut = attempt.failure and attempt.failure.cut
    if not cut or not (names := names_at_fault(attempt)):
        return ()
    position = {step: index for index, step in enumerate(attempt.steps)}
    ways = [_way_to(step, dims, names, position) for step, dims in _ends(attempt, cut, names)]
    if not ways:
        return ()
    longest, *others = sorted(ways, key=len, reverse=True)
    fork = _shared_length(longest, others[0]) if others else 0
    too_small = isinstance(cut.condition, Compare) and cut.condition.operator == ">="
    links = [
        Link(change.step.site, attempt.sizes(change.before), attempt.sizes(change.after))
        for change in longest
    ]
    if others and fork < len(longest) and not too_small:
        if fork:
            links[fork - 1] = replace(links[fork - 1], remark="the two paths part here")
        for index in range(fork, len(longest)):
            if remark := _rounding(attempt, longest[index]):
                links[index] = replace(links[index], remark=remark, cause=True)
                break
    return tuple(link for link in links if link.before != link.after or link.remark)


def names_at_fault(attempt: Attempt) -> list[str]:
    """If the model turned its sizes into plain numbers, the failing axis still tells."""
    cut = attempt.failure and attempt.failure.cut
    if attempt.involved or not cut or not cut.step or cut.axis is None:
        return attempt.involved
    dims = [d for dims in cut.step.inputs[:1] for d in dims[cut.axis : cut.axis + 1]]
    return [name for name in attempt.reading.names if _varying(tuple(dims), [name])]


def _ends(attempt: Attempt, cut: Cut, names: list[str]) -> list[tuple[Step, Dims]]:
    """The tensors that the failure is about, each with the step that made it."""
    if cut.step is not None:
        pairs = zip(cut.step.producers, cut.step.inputs, strict=True)
        ends = {_varying(dims, names): step for step, dims in pairs if step}
        return [(step, dims) for dims, step in ends.items() if dims]
    if isinstance(cut.condition, bool):
        return []
    tested = set(subexpressions(cut.condition))
    for step in reversed(attempt.steps):
        for dims in step.outputs:
            if tested.intersection(varying := _varying(dims, names)):
                return [(step, varying)]
    return []


def _varying(dims: Dims, names: Collection[str]) -> Dims:
    return tuple(dim for dim in dims if isinstance(dim, Expr) and not dim.names.isdisjoint(names))


def _way_to(step: Step, after: Dims, names: list[str], position: dict[Step, int]) -> list[_Change]:
    changes: list[_Change] = []  # from the failure backwards
    while sources := [
        (producer, before)
        for producer, dims in zip(step.producers, step.inputs, strict=True)
        if producer and (before := _varying(dims, names))
    ]:
        producer, before = max(sources, key=lambda source: position.get(source[0], -1))
        changes.append(_Change(step, before, after))
        # Changes that end at the formulas which they began with, as in attention, say nothing.
        undone = (i for i, change in enumerate(changes) if set(change.after) == set(before))
        del changes[next(undone, len(changes)) :]
        step, after = producer, before
    return changes[::-1]


def _shared_length(one: list[_Change], other: list[_Change]) -> int:
    same = [a.after == b.after for a, b in zip(one, other, strict=False)]
    return [*same, False].index(False)


def _rounding(attempt: Attempt, change: _Change) -> str:
    """How a strided op lost track of a size, if it did."""
    step = change.step
    for axis, symbolic in step.facts.get("windows", {}).items():
        window = Window(*map(attempt.number, symbolic))
        if window.transposed or window.stride == 1 or step.inputs[0][axis] not in change.before:
            continue
        size, stride = attempt.number(step.inputs[0][axis]), int(window.stride)  # type: ignore[arg-type]
        if window.output(stride * size) == size:  # it divides, so a multiple would be exact
            if size % stride:
                way = "up" if attempt.number(window.output(size)) * stride > size else "down"
                return f"{_indivisible(size, stride)}, so this rounds {way}"
        elif left := (size + window.before + window.after - window.extent) % stride:
            return f"the last window {'overhangs' if window.ceil_mode else f'leaves {left} over'}"
    if len(change.before) == len(change.after) == 1 and "windows" not in step.facts:
        size, result = attempt.sizes(change.before + change.after)
        if 0 < result < size and size % result and "slices" not in step.facts:
            return f"{size} does not scale to {result} by a whole factor"
    return ""


def _indivisible(size: int, stride: int) -> str:
    return f"{size} is odd" if stride == 2 else f"{size} is no multiple of {stride}"
