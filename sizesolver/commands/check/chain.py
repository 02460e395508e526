"""Following the sizes at fault back to the input, and finding the layer that is to blame."""

import math
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from sizesolver.algebra.evaluate import subexpressions
from sizesolver.algebra.expr import Expr, summands
from sizesolver.algebra.logic import Compare
from sizesolver.algebra.ratio import Ratio
from sizesolver.commands.check.attempt import Attempt
from sizesolver.commands.check.diagnosis import SizeChange
from sizesolver.ir.moves import Window
from sizesolver.ir.records import Cut, Dims, Step


class _Change(NamedTuple):
    step: Step
    before: Dims  # the axes that depend on the names at fault
    after: Dims


def chain_of(attempt: Attempt) -> tuple[SizeChange, ...]:
    """The longest way from the input to the failure. A shorter one is marked where it forks."""
    if not (cut := attempt.cut) or not (names := names_at_fault(attempt)):
        return ()
    position = {step: index for index, step in enumerate(attempt.steps)}
    if not (ends := _ends(attempt, cut, names)):
        return ()
    ways = [_plain(attempt, _way_to(step, dims, names, position)) for step, dims in ends]
    longest, *others = sorted(ways, key=len, reverse=True)
    same = [a.after == b.after for a, b in zip(longest, others[0] if others else (), strict=False)]
    fork = [*same, False].index(False)
    too_small = isinstance(cut.condition, Compare) and cut.condition.operator == ">="
    links = [
        SizeChange(change.step.site, attempt.sizes(change.before), attempt.sizes(change.after))
        for change in longest
    ]
    if others and fork < len(longest) and not too_small:
        if fork:
            links[fork - 1] = replace(links[fork - 1], remark="the other tensor branches off here")
        for index in range(fork, len(longest)):
            if remark := _rounding(attempt, longest[index]):
                links[index] = replace(links[index], remark=remark, cause=True)
                break
    for index, change in enumerate(longest):
        if remark := float_error(attempt, change.step):
            links[index] = replace(links[index], remark=remark, cause=True)
    return tuple(link for link in links if link.before != link.after or link.remark)


def names_at_fault(attempt: Attempt) -> list[str]:
    """If the model turned its sizes into plain numbers, the failing axis still tells."""
    cut = attempt.cut
    if attempt.involved or not cut or not cut.step or cut.axis is None:
        return attempt.involved
    dims = [d for dims in cut.step.inputs[:1] for d in dims[cut.axis : cut.axis + 1]]
    return [name for name in attempt.call.names if _varying(tuple(dims), [name])]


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
            varying = _varying(dims, names)
            if any(term in tested for dim in varying for term, _ in summands(dim)[1]):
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
        if set(before) != set(after):
            changes.append(_Change(step, before, after))
        step, after = producer, before
    return changes[::-1]


def _plain(attempt: Attempt, changes: list[_Change]) -> list[_Change]:
    """Without rearrangements that are undone again, as in attention or a window partition."""
    kept: list[_Change] = []
    starts: dict[frozenset[int], int] = {}  # where in `kept` each set of sizes was last met
    for change in changes:
        before, after = (frozenset(attempt.sizes(dims)) for dims in (change.before, change.after))
        starts.setdefault(before, len(kept))
        kept.append(change)
        if change.step.windows:
            starts.clear()
        elif after in starts:
            del kept[starts[after] :]
            starts = {sizes: index for sizes, index in starts.items() if index <= len(kept)}
    return kept


def _rounding(attempt: Attempt, change: _Change) -> str:
    """How a strided op lost track of a size, if it did."""
    step = change.step
    for axis, symbolic in step.windows.items():
        window = Window(*map(attempt.number, symbolic))
        if window.transposed or window.stride == 1 or step.inputs[0][axis] not in change.before:
            continue
        size, stride = attempt.number(step.inputs[0][axis]), int(window.stride)  # type: ignore[arg-type]
        if window.output(stride * size) == size:  # it divides, so a multiple would be exact
            if size % stride:
                way = "up" if attempt.number(window.output(size)) * stride > size else "down"
                flaw = "odd" if stride == 2 else f"no multiple of {stride}"
                return f"{size} is {flaw}, so this rounds {way}"
        elif left := (size + window.before + window.after - window.extent) % stride:
            return f"the last window {'overhangs' if window.ceil_mode else f'leaves {left} over'}"
    if len(change.before) == len(change.after) == 1 and not step.windows:
        size, result = attempt.sizes(change.before + change.after)
        if 0 < result < size and size % result and not step.op.copies:
            return f"{size} does not scale to {result} by a whole factor"
    return ""


def float_error(attempt: Attempt, step: Step) -> str:
    """A scale factor that should give a whole size, but falls just short of it in floats."""
    if not step.op.scaled_by:
        return ""
    factors = step.kwargs.get(step.op.scaled_by)
    factors = factors if isinstance(factors, tuple | list) else [factors] * len(step.inputs[0][2:])
    for dim, factor in zip(step.inputs[0][2:], factors, strict=False):
        if isinstance(factor, Ratio | float):
            size, scale = attempt.number(dim), attempt.number(Ratio.of(factor).recipe)
            if (scaled := size * scale) < round(scaled) and math.isclose(scaled, round(scaled)):
                return f"{size} * {scale} is {scaled} in floats, which rounds down"
    return ""
