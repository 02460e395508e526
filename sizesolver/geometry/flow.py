"""Carrying one axis of a tensor through later steps: where it lies, and a value that goes along."""

from collections.abc import Container, Iterable, Sequence
from typing import Generic, NamedTuple, Protocol, TypeVar

from sizesolver.algebra.expr import Dim, cancel, product
from sizesolver.geometry.facts import Facts, keeps_all
from sizesolver.geometry.graph import Graph, StepAxis
from sizesolver.ir.moves import Axes, Broadcast, Link, Plain, Regroup, Slide, Taps, Whole
from sizesolver.ir.records import Dims, Step

Carried = TypeVar("Carried")


class Place(NamedTuple):
    """Position i lies at the indices `(any*size + i)*inner + any` of the tensor's `axis`."""

    axis: int
    size: Dim
    inner: Dim = 1


class Dependence(NamedTuple, Generic[Carried]):
    """One way in which a tensor depends on the followed axis.

    The dependence varies along `place` as `value` says, along the `loose` axes in a way that is
    not followed, and along no other axis.
    """

    place: Place | None
    loose: frozenset[int]
    value: Carried


class Transfer(Protocol[Carried]):
    """What each move does to the carried value, which speaks of `size` positions."""

    untraced: Carried
    mixing: Sequence[Plain]  # the moves after which each position counts as reading all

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
    """The dependences of each of `steps`. They are carried no further than the steps in `stops`."""

    def __init__(
        self,
        graph: Graph,
        steps: Sequence[Step],
        origin: StepAxis,
        transfer: Transfer[Carried],
        value: Carried,
        stops: Container[Step | None] = (),
    ) -> None:
        self.transfer, self.facts = transfer, graph.facts
        place = Place(origin.axis, origin.dims[origin.axis])
        self.dependences = {origin.step: [Dependence(place, frozenset(), value)]}
        for step in steps:
            edges, found = graph.edges.get(step, ()), []
            for source, link, _ in edges:
                if source is None:
                    found.append(Dependence(None, _wide(step.outputs[0]), transfer.untraced))
                elif source in self.dependences and source not in stops:
                    given = self.dependences[source]
                    same = link is Whole.SAME
                    found += given if same else [self._across(d, link, source, step) for d in given]
            if found:
                self.dependences[step] = found if len(found) == 1 else self._merged(found)

    def _merged(self, dependences: Iterable[Dependence[Carried]]) -> list[Dependence[Carried]]:
        kept: dict[tuple[Place | None, bool], Dependence[Carried]] = {}
        for dependence in dependences:
            place, loose, value = dependence
            if place is None and not loose and self.transfer.absorbs(value):
                return [dependence]
            for other, _ in kept:
                if place and other and other[::2] == place[::2]:
                    place = other if self.facts.same(other.size, place.size) else place
            if (earlier := kept.get((place, bool(loose)))) is not None:
                loose, value = loose | earlier.loose, self.transfer.joined(earlier.value, value)
            kept[place, bool(loose)] = Dependence(place, loose, value)
        return list(kept.values())

    def _across(
        self, dependence: Dependence[Carried], link: Link, source: Step, step: Step
    ) -> Dependence[Carried]:
        if isinstance(link, Axes):
            return self._along_axes(dependence, link, step.inputs[step.producers.index(source)])
        if isinstance(link, Regroup):
            return self._regrouped(dependence, link)
        place, _, value = dependence
        value = self.transfer.scattered(value, place.size if place else 1)
        return Dependence(None, _wide(step.outputs[0]), self.transfer.doubted(value))

    def _along_axes(
        self, dependence: Dependence[Carried], link: Axes, dims: Dims
    ) -> Dependence[Carried]:
        transfer, (place, _, value) = self.transfer, dependence
        loose: set[int | None] = set(link.uneven)
        gathered = False
        for axis in dependence.loose:
            target, move = link.moves[axis]
            if move in transfer.mixing:
                gathered = True
            elif move is not Plain.SPREAD:
                loose.add(target)
                value = value if keeps_all(move, self.facts) else transfer.doubted(value)
        if place is None:
            value = transfer.gathered(value) if gathered and not loose else value
            return Dependence(None, _axes(loose), value)
        target, move = link.moves[place.axis]
        if move in transfer.mixing:
            return Dependence(None, _axes(loose), transfer.mixed(value, place.size))
        size, moved = place.size, value if move in (Plain.KEEP, Plain.SPREAD) else None
        if isinstance(move, Slide | Taps | Broadcast) and self.facts.same(size, dims[place.axis]):
            size = len(move.taps) if isinstance(move, Taps) else move.outputs
            moved = transfer.moved(value, move)
        if moved is None:
            value = transfer.scattered(value, place.size)
            value = value if keeps_all(move, self.facts) else transfer.doubted(value)
            return Dependence(None, _axes({target, *loose}), value)
        if target is None or move is Plain.SPREAD:
            return Dependence(None, _axes(loose), transfer.collapsed(moved))
        if target not in [link.moves[axis][0] for axis in dependence.loose]:
            loose.discard(target)
        return Dependence(Place(target, size, place.inner), _axes(loose), moved)

    def _regrouped(self, dependence: Dependence[Carried], link: Regroup) -> Dependence[Carried]:
        place, _, value = dependence
        groups = _groups(link, self.facts)
        loose = frozenset(new for axis in dependence.loose for new in groups[axis][1])
        if place is None:
            return Dependence(None, loose, value)
        if place.size == 1:
            return Dependence(None, loose, self.transfer.collapsed(value))
        old, new = groups[place.axis]
        stride = place.inner * product(link.before[a] for a in old if a > place.axis)
        if len(new) == 1:
            return Dependence(Place(new[0], place.size, stride), loose, value)
        for axis in new:
            inner, rest = cancel(stride, product(link.after[a] for a in new if a > axis))
            if rest == 1 and cancel(link.after[axis], inner * place.size)[1] == 1:
                return Dependence(Place(axis, place.size, inner), loose, value)
        return Dependence(None, loose | {*new}, self.transfer.scattered(value, place.size))


def _axes(axes: Iterable[int | None]) -> frozenset[int]:
    return frozenset(axis for axis in axes if axis is not None)


def _wide(dims: Dims) -> frozenset[int]:
    return frozenset(axis for axis, size in enumerate(dims) if size != 1)


def _groups(link: Regroup, facts: Facts) -> dict[int, tuple[list[int], list[int]]]:
    """For each old axis, the shortest runs of old and of new axes that hold the same elements."""
    before, after = link
    old = [axis for axis, size in enumerate(before) if not facts.same(size, 1)]
    new = [axis for axis, size in enumerate(after) if not facts.same(size, 1)]
    groups: dict[int, tuple[list[int], list[int]]] = {a: ([], []) for a in range(len(before))}
    while old:
        cuts = (
            (i, j)
            for i in range(1, len(old))
            for j in range(1, len(new))
            if facts.same(product(before[a] for a in old[:i]), product(after[a] for a in new[:j]))
        )
        i, j = next(cuts, (len(old), len(new)))
        groups.update(dict.fromkeys(old[:i], (old[:i], new[:j])))
        old, new = old[i:], new[j:]
    return groups
