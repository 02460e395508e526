"""Receptive fields: the span of input positions that one output position reads.

Borders are left aside, as if the input went on, so a field can be wider than the input.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from enum import Enum
from fractions import Fraction
from functools import cache, reduce
from typing import NamedTuple, TypeAlias

from sizesolver.algebra.expr import Dim
from sizesolver.geometry.digits import has_channels
from sizesolver.geometry.facts import Facts
from sizesolver.geometry.flow import Dependence, Flow
from sizesolver.geometry.graph import Graph, StepAxis
from sizesolver.ir.moves import Broadcast, Plain, Regroup, Slide, Taps, Window
from sizesolver.ir.records import Step

Reach: TypeAlias = "tuple[Dim, Dim] | None"  # first and last; None for a gap that reads nothing

_MOST_TAPS = 2**18  # over all the phases of one window
_MOST_CHANNELS = 64  # that a reshape is taken to spread between two positions


class Phases(NamedTuple):
    """Position i reads `spans[i % period]`, moved on by `shift` for each whole period.

    Only upsampling makes the period longer than 1.
    """

    shift: Dim
    spans: tuple[Reach, ...]

    def at(self, position: Dim) -> Reach:
        period = len(self.spans)
        span = self.spans[position % period if period > 1 else 0]  # type: ignore[index]
        offset = position // period * self.shift
        return span and (span[0] + offset, span[1] + offset)


class Vague(Enum):
    GLOBAL = "global"
    UNKNOWN = "unknown"


Reading: TypeAlias = Phases | Vague


class Field(NamedTuple):
    """Along one axis. None is unknown; a global field is infinite and has no stride."""

    width: Dim | float | None
    stride: Dim | Fraction | None = None


class Fields:
    """The field of every step, along each spatial axis of the first input."""

    def __init__(self, graph: Graph) -> None:
        self._transfer = _Readings(graph.facts)
        self._field = cache(self._read)  # most steps leave the dependences as they were
        self._flows = [
            (origin, Flow(graph, origin, self._transfer, Phases(1, ((0, 0),))))
            for origin in graph.spatial_axes(graph.inputs[0])
        ]
        for step in graph.steps:
            for _, flow in self._flows:
                flow.add(step)
            chains = (edge.chain for edge in graph.edges.get(step, ()))
            if any(isinstance(link, Regroup) for chain in chains for link in chain):
                self._after_reshape(step)

    def _after_reshape(self, step: Step) -> None:
        """Drop the digits that make no difference, and see channels that have become positions."""
        flows = [flow for _, flow in self._flows if step in flow.dependences]
        used = Counter(axis for flow in flows for axis in _varying(flow.dependences[step]))
        alone = {axis: size for axis, size in enumerate(step.outputs[0]) if used[axis] == 1}
        for flow in flows:
            tidied = [_tidied(flow, each, alone) for each in flow.dependences[step]]
            flow.dependences[step] = flow.merged(tidied)

    def of(self, step: Step | None) -> tuple[Field, ...] | None:
        """None for a tensor that does not depend on the first input."""
        if step is None:
            return (Field(None),) * len(self._flows)
        if not self.reaches(step):
            return None
        return tuple(
            self._field(axis, flow, tuple(flow.dependences[step])) for axis, flow in self._flows
        )

    def reaches(self, step: Step) -> bool:
        return bool(self._flows) and step in self._flows[0][1].dependences

    def axes_of(self, step: Step) -> list[int | None]:
        """The axis of a step's output that each spatial axis has become, if it is one axis."""
        found: list[int | None] = []
        for _, flow in self._flows:
            dependences = flow.dependences.get(step, ())
            places = [each.place[0] for each in dependences if len(each.place) == 1]
            sizes, same = step.outputs[0], self._transfer.facts.same
            axes = {place.axis for place in places if same(place.size, sizes[place.axis])}
            found.append(axes.pop() if len(axes) == 1 else None)
        return found

    def _read(
        self, origin: StepAxis, flow: Flow[Reading], dependences: tuple[Dependence[Reading], ...]
    ) -> Field:
        facts = self._transfer.facts
        if any(dependence.value is Vague.GLOBAL for dependence in dependences):
            return Field(math.inf)
        if len({each.place and (each.place[0][::2], each.place[1:]) for each in dependences}) > 1:
            last = origin.dims[origin.axis] - 1
            readings = [each.value for each in dependences if not each.place]
            fixed = [reading.at(0) for reading in readings if isinstance(reading, Phases)]
            whole = any(s and facts.holds(s[0] <= 0) and facts.holds(s[1] >= last) for s in fixed)
            return Field(math.inf if whole else None)
        place, loose = dependences[0].place, {axis for each in dependences for axis in each.loose}
        if loose and not place:
            return Field(None)  # such as single positions, stacked in an order that is not followed
        reading = reduce(self._transfer.joined, [dependence.value for dependence in dependences])
        if has_channels(place):
            place, _, reading = flow.loosened(Dependence(place, frozenset(), reading))
        if not isinstance(reading, Phases) or any(digit.axis in loose for digit in place):
            return Field(None)
        widths: list[Dim] = [span[1] - span[0] + 1 for span in reading.spans if span]
        width = reduce(facts.larger, dict.fromkeys(widths or [0]))
        shift, period = reading.shift, len(reading.spans)
        if shift == 0 or (period > 1 and (len(place) > 1 or not isinstance(shift, int))):
            return Field(width)
        if isinstance(shift, int) and shift % period:
            return Field(width, Fraction(shift, period))
        return Field(width, shift // period)


def _tidied(
    flow: Flow[Reading], dependence: Dependence[Reading], alone: Mapping[int, Dim]
) -> Dependence[Reading]:
    """`alone` has the sizes of the axes that only one of the followed axes lies on."""
    if not dependence.place or dependence.place[0].axis not in alone:
        return dependence
    while len(dependence.place) > 1 and _is_constant(dependence.value, dependence.place[-1].size):
        dependence = flow.coarsened(dependence)
    (axis, _, inner), *lower = dependence.place
    spreads = not lower and isinstance(inner, int) and 1 < inner <= _MOST_CHANNELS
    return flow.widened(dependence, alone[axis]) if spreads else dependence


def _varying(dependences: Iterable[Dependence[Reading]]) -> set[int]:
    return {axis for place, loose, _ in dependences for axis in (*loose, *[d.axis for d in place])}


def _is_constant(reading: Reading, run: Dim) -> bool:
    """Whether each `run` of positions reads one span."""
    if not isinstance(reading, Phases) or not isinstance(run, int) or len(reading.spans) % run:
        return False
    return all(span == reading.spans[i - i % run] for i, span in enumerate(reading.spans))


class _Readings:
    periodic = True
    untraced: Reading = Vague.UNKNOWN
    # After a causal move, the last position reads everything.
    mixing: Sequence[Plain] = (Plain.MIX, Plain.BLEND, Plain.CAUSAL)

    def __init__(self, facts: Facts) -> None:
        self.facts = facts

    def moved(self, value: Reading, move: Slide | Taps | Broadcast) -> Reading:
        if not isinstance(value, Phases) or isinstance(move, Broadcast):
            return value
        if isinstance(move, Taps):
            period = len(value.spans)
            rounds = period // math.gcd(period, move.size)
            if rounds > 1 and rounds * len(move.taps) > _MOST_TAPS:
                return Vague.UNKNOWN
            starts = range(0, rounds * move.size, move.size)
            reads = [[start + tap for tap in taps] for start in starts for taps in move.taps]
            return self._reading(value, reads, rounds * move.size)
        window = move.window
        if window.transposed and window.stride == 1:
            window = window._replace(before=window.extent - 1 - window.before, transposed=False)
        if len(value.spans) == 1 and not window.transposed:
            low, high = value.at(-window.before), value.at(window.extent - 1 - window.before)
            return Phases(value.shift * window.stride, (low and high and (low[0], high[1]),))
        return self._by_phase(value, window)

    def _by_phase(self, value: Phases, window: Window) -> Reading:
        numbers = [number for number in window[:4] if isinstance(number, int)]
        if len(numbers) < 4:
            return Vague.UNKNOWN
        kernel, stride, dilation, before = numbers
        period = len(value.spans)
        outputs = period * stride if window.transposed else period // math.gcd(period, stride)
        if outputs * kernel > _MOST_TAPS:
            return Vague.UNKNOWN
        offsets = [tap * dilation - before for tap in range(kernel)]
        if window.transposed:
            reads = [
                [(out - offset) // stride for offset in offsets if (out - offset) % stride == 0]
                for out in range(outputs)
            ]
            return self._reading(value, reads, period)
        reads = [[out * stride + offset for offset in offsets] for out in range(outputs)]
        return self._reading(value, reads, outputs * stride)

    def _reading(self, value: Phases, reads: Sequence[Sequence[int]], advance: int) -> Phases:
        """One period of outputs reads `reads`; the next starts `advance` positions on."""
        spans = tuple(self._hull(map(value.at, positions)) for positions in reads)
        return Phases(value.shift * (advance // len(value.spans)), spans)

    def _hull(self, spans: Iterable[Reach]) -> Reach:
        if not (found := [span for span in spans if span]):
            return None
        lows, highs = zip(*found, strict=True)
        return reduce(self.facts.smaller, lows), reduce(self.facts.larger, highs)

    def mixed(self, value: Reading, size: Dim) -> Reading:
        return Vague.GLOBAL

    def collapsed(self, value: Reading) -> Reading:
        return Phases(0, (value.at(0),)) if isinstance(value, Phases) else value

    def scattered(self, value: Reading, size: Dim) -> Reading:
        return Vague.UNKNOWN

    def gathered(self, value: Reading) -> Reading:
        return Vague.GLOBAL if value is Vague.UNKNOWN else value

    def doubted(self, value: Reading) -> Reading:
        return Vague.UNKNOWN

    def absorbs(self, value: Reading) -> bool:
        return False  # the other dependences still tell where the axes lie

    def joined(self, value: Reading, other: Reading) -> Reading:
        if value == other:
            return value
        if not isinstance(value, Phases) or not isinstance(other, Phases):
            return Vague.GLOBAL if Vague.GLOBAL in (value, other) else Vague.UNKNOWN
        period = math.lcm(len(value.spans), len(other.spans))
        shift, other_shift = (each.shift * (period // len(each.spans)) for each in (value, other))
        if period > _MOST_TAPS or not self.facts.same(shift, other_shift):
            return Vague.UNKNOWN  # the branches drift apart, so no one width fits
        return Phases(shift, tuple(self._hull([value.at(i), other.at(i)]) for i in range(period)))
