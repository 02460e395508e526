"""Carrying one axis of a tensor through later steps: where it lies, and a value that goes along."""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from typing import Generic, NamedTuple, Protocol, TypeVar

from sizesolver.algebra.expr import Dim, cancel, product
from sizesolver.geometry.facts import Known, keeps_all
from sizesolver.geometry.graph import Graph, Origin
from sizesolver.ir.moves import Axes, Broadcast, Link, Move, Plain, Regroup, Slide, Table, Whole
from sizesolver.ir.records import Dims, Step

Value = TypeVar("Value")


class Place(NamedTuple):
    """Position i lies at the indices `(any*size + i)*inner + any` of the tensor's `axis`."""

    axis: int
    size: Dim
    inner: Dim = 1


class Strand(NamedTuple, Generic[Value]):
    """One way in which a tensor depends on the followed axis.

    The dependence varies along `place` as `value` says, along the `loose` axes in a way that is
    not followed, and along no other axis.
    """

    place: Place | None
    loose: frozenset[int]
    value: Value


class Cargo(Protocol[Value]):
    """What is carried. `size` is the number of positions that `value` speaks of."""

    untraced: Value
    causal_is_mix: bool

    def moved(self, value: Value, move: Slide | Table | Broadcast) -> Value | None:
        """None if the positions cannot be followed through `move`."""

    def mixed(self, value: Value, size: Dim) -> Value: ...
    def collapsed(self, value: Value) -> Value: ...
    def scattered(self, value: Value, size: Dim) -> Value: ...
    def gathered(self, value: Value) -> Value: ...
    def doubted(self, value: Value) -> Value: ...
    def joined(self, value: Value, other: Value) -> Value: ...
    def absorbs(self, value: Value) -> bool: ...


class Flow(Generic[Value]):
    """The strands of each of `steps`. They are carried no further than the steps in `stops`."""

    def __init__(
        self,
        graph: Graph,
        steps: Sequence[Step],
        origin: Origin,
        cargo: Cargo[Value],
        value: Value,
        stops: Container[Step | None] = (),
    ) -> None:
        self.cargo, self.known = cargo, graph.known
        place = Place(origin.axis, origin.dims[origin.axis])
        self.strands = {origin.step: [Strand(place, frozenset(), value)]}
        for step in steps:
            edges, found = graph.edges.get(step, ()), []
            for source, link, _ in edges:
                if source is None:
                    found.append(Strand(None, _wide(step.outputs[0]), cargo.untraced))
                elif source in self.strands and source not in stops:
                    if link is Whole.SAME:
                        found += self.strands[source]
                    else:
                        dims = (
                            step.inputs[step.producers.index(source)] if type(link) is Axes else ()
                        )
                        found += [self._across(s, link, dims, step) for s in self.strands[source]]
            if found:
                self.strands[step] = found if len(found) == 1 else self._merged(found)

    def _merged(self, strands: Iterable[Strand[Value]]) -> list[Strand[Value]]:
        kept: dict[tuple[Place | None, bool], Strand[Value]] = {}
        for strand in strands:
            place, loose, value = strand
            if place is None and not loose and self.cargo.absorbs(value):
                return [strand]
            for other, _ in kept:
                if place and other and other[::2] == place[::2]:
                    place = other if self.known.same(other.size, place.size) else place
            if (earlier := kept.get((place, bool(loose)))) is not None:
                loose, value = loose | earlier.loose, self.cargo.joined(earlier.value, value)
            kept[place, bool(loose)] = Strand(place, loose, value)
        return list(kept.values())

    def _across(self, strand: Strand[Value], link: Link, dims: Dims, step: Step) -> Strand[Value]:
        if isinstance(link, Axes):
            return self._along_axes(strand, link, dims)
        if isinstance(link, Regroup):
            return self._regrouped(strand, link)
        value = self.cargo.scattered(strand.value, strand.place.size if strand.place else 1)
        return Strand(None, _wide(step.outputs[0]), self.cargo.doubted(value))

    def _along_axes(self, strand: Strand[Value], link: Axes, dims: Dims) -> Strand[Value]:
        cargo, (place, _, value) = self.cargo, strand
        loose: set[int | None] = set(link.uneven)
        gathered = False
        for axis in strand.loose:
            target, move = link.moves[axis]
            if self._mixes(move):
                gathered = True
            elif move is not Plain.SPREAD:
                loose.add(target)
                value = value if keeps_all(move, self.known) else cargo.doubted(value)
        if place is None:
            value = cargo.gathered(value) if gathered and not loose else value
            return Strand(None, _axes(loose), value)
        target, move = link.moves[place.axis]
        if self._mixes(move):
            return Strand(None, _axes(loose), cargo.mixed(value, place.size))
        size, moved = place.size, value if move in (Plain.KEEP, Plain.SPREAD) else None
        if isinstance(move, Slide | Table | Broadcast) and self.known.same(size, dims[place.axis]):
            size = len(move.taps) if isinstance(move, Table) else move.outputs
            moved = cargo.moved(value, move)
        if moved is None:
            value = cargo.scattered(value, place.size)
            value = value if keeps_all(move, self.known) else cargo.doubted(value)
            return Strand(None, _axes({target, *loose}), value)
        if target is None or move is Plain.SPREAD:
            return Strand(None, _axes(loose), cargo.collapsed(moved))
        if target not in [link.moves[axis][0] for axis in strand.loose]:
            loose.discard(target)
        return Strand(Place(target, size, place.inner), _axes(loose), moved)

    def _mixes(self, move: Move) -> bool:
        return move in (Plain.MIX, Plain.BLEND) or (
            move is Plain.CAUSAL and self.cargo.causal_is_mix
        )

    def _regrouped(self, strand: Strand[Value], link: Regroup) -> Strand[Value]:
        place, _, value = strand
        groups = _groups(link, self.known)
        loose = frozenset(new for axis in strand.loose for new in groups[axis][1])
        if place is None:
            return Strand(None, loose, value)
        if place.size == 1:
            return Strand(None, loose, self.cargo.collapsed(value))
        old, new = groups[place.axis]
        stride = place.inner * product(link.before[a] for a in old if a > place.axis)
        if len(new) == 1:
            return Strand(Place(new[0], place.size, stride), loose, value)
        for axis in new:
            inner, rest = cancel(stride, product(link.after[a] for a in new if a > axis))
            if rest == 1 and cancel(link.after[axis], inner * place.size)[1] == 1:
                return Strand(Place(axis, place.size, inner), loose, value)
        return Strand(None, loose | {*new}, self.cargo.scattered(value, place.size))


def _axes(axes: Iterable[int | None]) -> frozenset[int]:
    return frozenset(axis for axis in axes if axis is not None)


def _wide(dims: Dims) -> frozenset[int]:
    return frozenset(axis for axis, size in enumerate(dims) if size != 1)


def _groups(link: Regroup, known: Known) -> dict[int, tuple[list[int], list[int]]]:
    """For each old axis, the shortest runs of old and of new axes that hold the same elements."""
    before, after = link
    old = [axis for axis, size in enumerate(before) if not known.same(size, 1)]
    new = [axis for axis, size in enumerate(after) if not known.same(size, 1)]
    groups: dict[int, tuple[list[int], list[int]]] = {a: ([], []) for a in range(len(before))}
    while old:
        cuts = (
            (i, j)
            for i in range(1, len(old))
            for j in range(1, len(new))
            if known.same(product(before[a] for a in old[:i]), product(after[a] for a in new[:j]))
        )
        i, j = next(cuts, (len(old), len(new)))
        groups.update(dict.fromkeys(old[:i], (old[:i], new[:j])))
        old, new = old[i:], new[j:]
    return groups
