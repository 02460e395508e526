"""Whether the positions at the border of a tensor reach a later one."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from sizesolver.algebra.expr import Dim, Floor, summands
from sizesolver.algebra.logic import Truth, all_of, any_of, eq, ne, negate
from sizesolver.errors import UndecidedError
from sizesolver.geometry.digits import count_of
from sizesolver.geometry.facts import Facts
from sizesolver.geometry.flow import Flow
from sizesolver.geometry.graph import Graph, StepAxis
from sizesolver.ir.moves import Axes, Broadcast, Plain, Slide, Taps, Whole
from sizesolver.ir.records import Step

_MOST_FORMULAS = 24
_MOST_PIECES = 4096


class Segment(NamedTuple):
    """Where `guard` holds, the positions `first..last` that exist are affected, if any."""

    first: Dim
    last: Dim
    guard: Truth = True
    sure: bool = True  # if not, they only may be


Pieces = tuple[Segment, ...]


class Borders:
    """Answers for the tensors that `ends` made, by way of `steps`. None is an unrecorded end."""

    def __init__(self, graph: Graph, steps: Sequence[Step], ends: Sequence[Step | None]) -> None:
        self.graph, self.steps, self.facts = graph, steps, graph.facts
        self._unrecorded = any(end is None or graph.overwritten(end, steps) for end in ends)
        # The steps whose every element reaches an end.
        self.whole = graph.wholly_reaching([end for end in ends if end is not None], steps)

    def kept(self, origin: StepAxis) -> Truth:
        """The condition that the first and the last position both reach an end."""
        last = origin.dims[origin.axis] - 1
        return all_of(self.reaches(origin, 0, 0), self.reaches(origin, last, last))

    def dropped(self, origin: StepAxis) -> tuple[Dim, Dim] | None:
        """How many positions at the start and at the end reach no end; None if not known."""
        if origin.step in self.whole:
            return 0, 0
        size = origin.dims[origin.axis]
        try:
            if isinstance(size, int):
                before = self._count(origin, size, at_end=False)
                return before, 0 if before == size else self._count(origin, size, at_end=True)
            if self.facts.holds(self.kept(origin)):
                return 0, 0
        except UndecidedError:
            return None
        return self._dropped_by_one_window(origin)

    def reaches(self, origin: StepAxis, first: Dim, last: Dim) -> Truth:
        """The condition that any of the positions `first..last` reaches an end."""
        if origin.step in self.whole:
            return True
        transfer = _Affected(self.facts)
        flow = Flow(self.graph, origin, transfer, (Segment(first, last),), self.whole)
        for step in self.steps:
            flow.add(step)
        arrived = [
            piece
            for step, dependences in flow.dependences.items()
            if step in self.whole
            for place, _, pieces in dependences
            for piece in transfer.mixed(pieces, count_of(place))
        ]
        surely = any_of(*[piece.guard for piece in arrived if piece.sure])
        perhaps = any_of(self._unrecorded, *[piece.guard for piece in arrived if not piece.sure])
        if not self.facts.holds(any_of(surely, negate(perhaps))):
            why = _obstacle(flow)
            raise UndecidedError(f"cannot tell whether the border reaches the output{why}")
        return surely

    def _count(self, origin: StepAxis, size: int, *, at_end: bool) -> int:
        def lost(count: int) -> bool:
            ends = (size - count, size - 1) if at_end else (0, count - 1)
            reached = self.facts.settled(self.reaches(origin, *ends))
            if not isinstance(reached, bool):
                raise UndecidedError("the count depends on a size")
            return not reached

        low, high = 0, 1  # `low` are lost; `high` are not, or do not exist
        while high <= size and lost(high):
            low, high = high, min(2 * high, size + 1)
        return low + bisect_left(range(low + 1, high), True, key=lambda count: not lost(count))

    def _dropped_by_one_window(self, origin: StepAxis) -> tuple[Dim, Dim] | None:
        """A formula, where the tensor's one use is a window whose whole output arrives."""
        source, axis = origin.step, origin.axis
        while True:
            edges = ((step, edge) for step in self.steps for edge in self.graph.edges.get(step, ()))
            uses = [(step, edge.chain) for step, edge in edges if edge.source is source]
            if len(uses) != 1:
                return None
            source, (link, *later) = uses[0]
            if not self.graph.keeps_all(later):
                return None
            if link is not Whole.SAME:
                break
        move = link.moves[axis][1] if isinstance(link, Axes) and source in self.whole else None
        if not isinstance(move, Slide) or move.window.transposed or move.window.dilation != 1:
            return None
        window, facts = move.window, self.facts
        start = (move.outputs - 1) * window.stride - window.before
        if not facts.holds(all_of(window.before < window.kernel, start < move.size)):
            return None
        return facts.larger(-window.before, 0), facts.larger(move.size - start - window.kernel, 0)


def _obstacle(flow: Flow[Pieces]) -> str:
    for step, dependences in flow.dependences.items():
        if any(not piece.sure for dependence in dependences for piece in dependence.value):
            return f": positions cannot be followed through {step.site}"
    return ""


class _Affected:
    """The positions that a part of the input affects.

    A piece may reach past the ends of its axis, which spares most formulas a Max or a Min.
    """

    untraced: Pieces = (Segment(0, 0, sure=False),)
    mixing: Sequence[Plain] = (Plain.MIX, Plain.BLEND)
    periodic = False

    def __init__(self, facts: Facts) -> None:
        self.facts = facts

    def _present(self, pieces: Pieces, size: Dim) -> Iterator[Segment]:
        """The pieces, each guarded by having a position that exists."""
        for first, last, guard, sure in pieces:
            pairs = (first, last), (0, last), (first, size - 1), (1, size)
            tests = [self.facts.settled(_at_most(low, high)) for low, high in pairs]
            if (guard := all_of(guard, *tests)) is not False:
                yield Segment(first, last, guard, sure)

    def moved(self, value: Pieces, move: Slide | Taps | Broadcast) -> Pieces | None:
        moved: list[Segment] = []
        for piece in self._present(value, move.size):
            if isinstance(move, Broadcast):
                spread = all_of(piece.guard, ne(move.size, move.outputs))
                moved += [piece, Segment(0, move.outputs - 1, spread, piece.sure)]
                continue
            found = _looked_up(piece, move) if isinstance(move, Taps) else self._slid(piece, move)
            if found is None:
                return None
            moved += found
        return self._tidy(moved)

    def _slid(self, piece: Segment, slide: Slide) -> list[Segment] | None:
        facts, (window, size, count, border) = self.facts, slide
        kernel, stride, dilation, before = window[:4]
        if slide.rolls and not facts.holds(all_of(before <= size, -before <= size)):
            return None
        first, last = piece.first, piece.last
        dense = dilation == 1 or kernel == 1
        # Clip, unless positions past an end would affect nothing that the end itself does not.
        if window.transposed:
            reach = before >= 0, (size - 1) * stride - before + kernel >= count
        else:
            reach = before < kernel, (count - 1) * stride - before < size
        if not (dense and border == "constant" and facts.holds(reach[0])):
            first = facts.larger(first, 0)
        if not (dense and border == "constant" and facts.holds(reach[1])):
            last = facts.smaller(last, size - 1)
        if dense:
            starts, width = [-before], kernel
        elif facts.holds(last - first + 1 >= dilation) and not window.transposed:
            starts, width = [-before], window.extent
        elif isinstance(kernel, int):
            starts, width = [tap * dilation - before for tap in range(kernel)], 1
        else:
            return None
        if not window.transposed:
            spans = [(-((s + width - 1 - first) // stride), (last - s) // stride) for s in starts]
        elif facts.holds(width >= stride):
            spans = [(first * stride + s, last * stride + s + width - 1) for s in starts]
        else:
            first, last = facts.larger(first, 0), facts.smaller(last, size - 1)
            length = last - first + 1
            if not isinstance(length, int) or length * len(starts) > _MOST_PIECES:
                return None
            lows = [(first + i) * stride + s for i in range(length) for s in starts]
            spans = [(low, low + width - 1) for low in lows]
        pieces = [piece._replace(first=low, last=high) for low, high in spans]
        return pieces + _copies(piece._replace(first=first, last=last), slide)

    def _tidy(self, pieces: Iterable[Segment]) -> Pieces:
        """The same positions in fewer pieces; past a limit, some are given up as doubtful."""
        pending = list(dict.fromkeys(piece for piece in pieces if piece.guard is not False))
        numeric = all(type(p.first) is type(p.last) is int and p.guard is True for p in pending)
        if numeric:
            pending.sort(key=lambda piece: (piece.sure, piece.first))
        kept: list[Segment] = []
        for piece in pending:
            for index in range(max(len(kept) - 1, 0) if numeric else 0, len(kept)):
                if (union := self._union(kept[index], piece)) is not None:
                    kept[index] = union
                    break
            else:
                kept.append(piece)
        most = _MOST_PIECES if numeric else _MOST_FORMULAS
        return tuple(kept) if len(kept) <= most else (*kept[: most // 2], _ANYWHERE)

    def _union(self, one: Segment, other: Segment) -> Segment | None:
        holds = self.facts.holds
        if one.sure != other.sure:
            return None
        if one[:2] == other[:2]:
            return one._replace(guard=any_of(one.guard, other.guard))
        for outer, inner in ((one, other), (other, one)):
            if not holds(outer.first <= inner.first):
                continue
            alike = outer.guard is inner.guard
            if holds(outer.last >= inner.last):
                if alike or holds(any_of(outer.guard, negate(inner.guard))):
                    return outer
            elif alike and holds(all_of(inner.last >= outer.last, inner.first <= outer.last + 1)):
                return outer._replace(last=inner.last)
        return None

    def mixed(self, value: Pieces, size: Dim) -> Pieces:
        return self._tidy(Segment(0, 0, p.guard, p.sure) for p in self._present(value, size))

    scattered = mixed

    def collapsed(self, value: Pieces) -> Pieces:
        return self.mixed(value, 1)

    def gathered(self, value: Pieces) -> Pieces:
        return value

    def doubted(self, value: Pieces) -> Pieces:
        return tuple(piece._replace(sure=False) for piece in value)

    def joined(self, value: Pieces, other: Pieces) -> Pieces:
        return value if value == other else self._tidy(value + other)

    def absorbs(self, value: Pieces) -> bool:
        return Segment(0, 0) in value


_ANYWHERE = Segment(0, 2**63, sure=False)


def _at_most(low: Dim, high: Dim) -> Truth:
    """`low <= high`, as a remainder where it is one: (x + r)//d <= x//d means x % d < d - r."""
    constant, terms = summands(high - low)
    floors = {weight: term for term, weight in terms if isinstance(term, Floor)}
    if len(terms) == 2 and floors.keys() == {1, -1}:
        (x, d), other = (floors[1].dividend, floors[1].divisor), floors[-1]
        r = other.dividend - x - constant * d
        if isinstance(r, int) and isinstance(d, int) and d == other.divisor and 0 < r < d:
            return eq(x % d, 0) if r == d - 1 else x % d <= d - r - 1
    return low <= high


def _looked_up(piece: Segment, table: Taps) -> list[Segment] | None:
    first, last = piece.first, piece.last
    if not isinstance(first, int) or not isinstance(last, int):
        return None
    hit = [out for out, taps in enumerate(table.taps) if any(first <= t <= last for t in taps)]
    return [piece._replace(first=out, last=out) for out in hit]


def _copies(piece: Segment, slide: Slide) -> list[Segment]:
    """Where padding other than a constant repeats a clipped piece."""
    first, last, guard, sure = piece
    before, size = slide.window.before, slide.size
    if slide.border == "reflect":
        mirrors = before, before + 2 * (size - 1)
        return [Segment(mirror - last, mirror - first, guard, sure) for mirror in mirrors]
    if slide.border == "circular":
        return [Segment(first + s, last + s, guard, sure) for s in (before - size, before + size)]
    if slide.border == "replicate":
        return [
            Segment(0, before, all_of(guard, eq(first, 0)), sure),
            Segment(before + size - 1, slide.outputs - 1, all_of(guard, eq(last, size - 1)), sure),
        ]
    return []
