"""Carrying one axis of a tensor through later steps: where it lies, and a value that goes along."""

from collections.abc import Container, Iterable, Sequence
from functools import reduce
from typing import Generic, NamedTuple, Protocol, TypeVar

from sizesolver.algebra.expr import Dim
from sizesolver.geometry.digits import Digit, Place, count_of, has_channels, refinement, regrouped
from sizesolver.geometry.facts import keeps_all
from sizesolver.geometry.graph import Graph, StepAxis
from sizesolver.ir.moves import (
    Axes,
    Broadcast,
    Link,
    Plain,
    Regroup,
    Slide,
    Taps,
    Whole,
    Window,
)
from sizesolver.ir.records import Dims, Step

Carried = TypeVar("Carried")

_READ_WHOLE = Plain.MIX, Plain.BLEND
_LONGEST_TAP_LIST = 4096


class Dependence(NamedTuple, Generic[Carried]):
    """One way in which a tensor depends on the followed axis.

    The dependence varies along `place` as `value` says, along the `loose` axes in a way that is
    not followed, and along no other axis.
    """

    place: Place
    loose: frozenset[int]
    value: Carried


class Transfer(Protocol[Carried]):
    """What each move does to the carried value, which speaks of `size` positions."""

    untraced: Carried
    mixing: Sequence[Plain]  # the moves after which each position counts as reading all
    periodic: bool  # whether it leaves the borders aside, so that a table of taps may repeat

    def moved(self, value: Carried, move: Slide | Taps | Broadcast) -> Carried | None:
        """None if the positions cannot be followed through `move`."""

    def mixed(self, value: Carried, size: Dim) -> Carried: ...
    def collapsed(self, value: Carried) -> Carried: ...
    def scattered(self, value: Carried, size: Dim) -> Carried: ...
    def gathered(self, value: Carried) -> Carried: ...
    def doubted(self, value: Carried) -> Carried: ...
    def joined(self, value: Carried, other: Carried) -> Carried: ...
    def absorbs(self, value: Carried) -> bool: ...


class Flow(Generic[Carried]):
    """The dependences of each step that is added. They are carried no further than `stops`."""

    def __init__(
        self,
        graph: Graph,
        origin: StepAxis,
        transfer: Transfer[Carried],
        value: Carried,
        stops: Container[Step | None] = (),
    ) -> None:
        self.graph, self.facts, self.transfer, self.stops = graph, graph.facts, transfer, stops
        place = (Digit(origin.axis, origin.dims[origin.axis]),)
        self.dependences = {origin.step: [Dependence(place, frozenset(), value)]}

    def add(self, step: Step) -> None:
        found: list[Dependence[Carried]] = []
        for source, chain, _ in self.graph.edges.get(step, ()):
            if source is None:
                found.append(Dependence((), _wide(step.outputs[0]), self.transfer.untraced))
            elif source in self.dependences and source not in self.stops:
                given = self.dependences[source]
                for link in chain:
                    if link is not Whole.SAME:
                        given = [self._across(dependence, link, step) for dependence in given]
                found += given
        if found:
            self.dependences[step] = found if len(found) == 1 else self.merged(found)

    def refined(self, dependence: Dependence[Carried], place: Place) -> Dependence[Carried]:
        """The same dependence on a finer `place`, if it can be stated there."""
        coarse, loose, value = dependence
        factor = None if coarse == place else refinement(coarse, place, self.facts)
        if factor is None or (factor > 1 and any(digit.axis in loose for digit in place)):
            return dependence
        if factor == 1:
            return Dependence(place, loose, value)
        repeat = Slide(Window(factor, factor, transposed=True), count_of(coarse), count_of(place))
        moved = self.transfer.moved(value, repeat)
        return dependence if moved is None else Dependence(place, loose, moved)

    def widened(self, dependence: Dependence[Carried], size: Dim) -> Dependence[Carried]:
        """With each index of its axis, which has `size`, as a position."""
        return self.refined(dependence, (Digit(dependence.place[0].axis, size),))

    def coarsened(self, dependence: Dependence[Carried]) -> Dependence[Carried]:
        """The positions that differ only in the lowest digit, taken as one."""
        place, loose, value = dependence
        merge = Slide(Window(place[-1].size, place[-1].size), count_of(place), count_of(place[:-1]))
        moved = self.transfer.moved(value, merge)
        assert moved is not None  # a window without gaps is always followed
        return Dependence(place[:-1], loose, moved)

    def loosened(self, dependence: Dependence[Carried]) -> Dependence[Carried]:
        """With only the highest digit followed."""
        loose = dependence.loose | {digit.axis for digit in dependence.place[1:]}
        while len(dependence.place) > 1:
            dependence = self.coarsened(dependence)
        return dependence._replace(loose=loose)

    def merged(self, dependences: Sequence[Dependence[Carried]]) -> list[Dependence[Carried]]:
        kept: dict[tuple[Place, bool], Dependence[Carried]] = {}
        places = dict.fromkeys(dependence.place for dependence in dependences)
        for dependence in dependences:
            place, loose, value = reduce(self.refined, places, dependence)
            if not place and not loose and self.transfer.absorbs(value):
                return [dependence]
            if (earlier := kept.get((place, bool(loose)))) is not None:
                loose, value = loose | earlier.loose, self.transfer.joined(earlier.value, value)
            kept[place, bool(loose)] = Dependence(place, loose, value)
        return list(kept.values())

    def _across(
        self, dependence: Dependence[Carried], link: Link, step: Step
    ) -> Dependence[Carried]:
        if isinstance(link, Axes):
            return self._along_axes(dependence, link)
        if isinstance(link, Regroup):
            return self._regrouped(dependence, link)
        value = self.transfer.scattered(dependence.value, count_of(dependence.place))
        return Dependence((), _wide(step.outputs[0]), self.transfer.doubted(value))

    def _along_axes(self, dependence: Dependence[Carried], link: Axes) -> Dependence[Carried]:
        transfer = self.transfer
        while len(dependence.place) > 1 and link.moves[dependence.place[-1].axis][1] in _READ_WHOLE:
            dependence = self.coarsened(dependence)
        if not transfer.periodic and len(dependence.place) == 1:
            move = link.moves[dependence.place[0].axis][1]
            if isinstance(move, Slide | Taps):
                dependence = self.widened(dependence, move.size)
        tapped = self._by_taps(dependence, link) if transfer.periodic else None
        place, value = tapped or (dependence.place, dependence.value)
        loose = self._uneven(link, dependence.loose | {d.axis for d in place if not tapped})
        gathered = False
        for axis in dependence.loose:
            target, move = link.moves[axis]
            if move in (_READ_WHOLE if place else transfer.mixing):
                gathered = True
            elif move is not Plain.SPREAD:
                loose.add(target)
                value = value if keeps_all(move, self.facts) else transfer.doubted(value)
        if tapped:
            return Dependence(place, _axes(loose), value)
        if not place:
            value = transfer.gathered(value) if gathered and not loose else value
            return Dependence((), _axes(loose), value)
        return self._placed(dependence._replace(value=value), link, loose)

    def _uneven(self, link: Axes, varying: Container[int]) -> set[int | None]:
        """Apart from the borders, the taps of a window differ only along the axis it slides on."""
        listing = {taps.holder for taps in link.taps if self.transfer.periodic}
        listing -= {taps.holder for taps in link.taps if taps.axis in varying}
        return {*link.uneven - listing}

    def _placed(
        self, dependence: Dependence[Carried], link: Axes, loose: set[int | None]
    ) -> Dependence[Carried]:
        """Where the digits go. `loose` are the result's axes that are loose anyway."""
        transfer, (place, _, value) = self.transfer, dependence
        moves = [link.moves[digit.axis] for digit in place]
        if all(move in transfer.mixing for _, move in moves):
            return Dependence((), _axes(loose), transfer.mixed(value, count_of(place)))
        (target, move), (top, *lower) = moves[0], place
        moved = None
        if all(axis is not None and how is Plain.KEEP for axis, how in moves[1:]):
            if move is Plain.KEEP or (move is Plain.SPREAD and not lower):
                moved = value
            elif isinstance(move, Slide | Taps | Broadcast) and self.facts.same(
                top.size, move.size
            ):
                top = top._replace(size=len(move.taps) if isinstance(move, Taps) else move.outputs)
                whole = _on_all_digits(move, count_of(lower)) if lower else move
                moved = None if whole is None else transfer.moved(value, whole)
        if moved is None or (lower and target is None):
            if has_channels(place) and move not in transfer.mixing:
                return self._along_axes(self.loosened(dependence), link)
            value = transfer.scattered(value, count_of(place))
            if not all(keeps_all(how, self.facts) for _, how in moves):
                value = transfer.doubted(value)
            unmixed = [axis for axis, how in moves if how not in _READ_WHOLE]
            return Dependence((), _axes([*loose, *unmixed]), value)
        if target is None or move is Plain.SPREAD:
            return Dependence((), _axes(loose), transfer.collapsed(moved))
        if not lower and target not in _targets(link, dependence.loose):
            loose.discard(target)
        digits = zip((top, *lower), _targets(link, [digit.axis for digit in place]), strict=True)
        return Dependence(tuple(d._replace(axis=axis) for d, axis in digits), _axes(loose), moved)

    def _by_taps(self, dependence: Dependence[Carried], link: Axes) -> tuple[Place, Carried] | None:
        """Where each tap of a window has an index of its own, that index is one more digit."""
        place, _, value = dependence
        taps = next((each for each in link.taps if place and each.axis == place[0].axis), None)
        if taps is None:
            return None
        target, slide = link.moves[taps.axis]
        if not isinstance(slide, Slide) or not self.facts.same(slide.size, place[0].size):
            return None
        tap = Digit(taps.holder, slide.window.kernel, taps.inner)
        given, made = ((tap,), ()) if slide.window.transposed else ((), (tap,))
        if target is None or place[1:] != given or 1 in (slide.outputs, tap.size):
            return None
        table = _tap_table(slide.window)
        moved = None if table is None else self.transfer.moved(value, table)
        return None if moved is None else ((Digit(target, slide.outputs), *made), moved)

    def _regrouped(self, dependence: Dependence[Carried], link: Regroup) -> Dependence[Carried]:
        place, _, value = dependence
        groups = self.graph.groups_of(link)
        loose = frozenset(new for axis in dependence.loose for new in groups[axis][1])
        if not place:
            return Dependence((), loose, value)
        if count_of(place) == 1:
            return Dependence((), loose, self.transfer.collapsed(value))
        if (digits := regrouped(place, link, groups, self.facts)) is not None:
            return Dependence(digits, loose, value)
        loose |= {new for digit in place for new in groups[digit.axis][1]}
        return Dependence((), loose, self.transfer.scattered(value, count_of(place)))


def _on_all_digits(move: Slide | Taps | Broadcast, lower: Dim) -> Slide | None:
    """A move of the highest digit, as one of whole positions; `lower` of them share that digit."""
    if not isinstance(move, Slide) or move.window.stride != 1:
        return None
    if move.border != "constant" and not move.rolls:
        return None
    window = move.window
    scaled = {name: getattr(window, name) * lower for name in ("dilation", "before", "after")}
    return Slide(window._replace(**scaled), move.size * lower, move.outputs * lower, move.border)


def _tap_table(window: Window) -> Taps | None:
    """One period of what is read by `unfold`, whose position is `patch*kernel + tap`, or `fold`."""
    numbers = [number for number in window[:4] if isinstance(number, int)]
    if len(numbers) < 4 or not 0 < numbers[0] <= _LONGEST_TAP_LIST:
        return None
    kernel, stride, dilation, before = numbers
    offsets = [tap * dilation - before for tap in range(kernel)]
    if not window.transposed:
        return Taps(tuple((offset,) for offset in offsets), stride)
    reads: list[list[int]] = [[] for _ in range(stride)]
    for tap, offset in enumerate(offsets):
        reads[offset % stride].append(tap - offset // stride * kernel)
    return Taps(tuple(map(tuple, reads)), kernel)


def _targets(link: Axes, axes: Iterable[int]) -> list[int]:
    return [target for axis in axes if (target := link.moves[axis][0]) is not None]


def _axes(axes: Iterable[int | None]) -> frozenset[int]:
    return frozenset(axis for axis in axes if axis is not None)


def _wide(dims: Dims) -> frozenset[int]:
    return frozenset(axis for axis, size in enumerate(dims) if size != 1)
