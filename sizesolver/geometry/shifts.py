"""Showing that a recorded path computes on a tile what it computes on the whole, along one axis.

Each tensor is in one of these states. What is not shown to be in another is `Blocked`.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from enum import Enum
from fractions import Fraction
from functools import reduce
from typing import Any, NamedTuple, TypeAlias

import torch

from sizesolver.algebra.bounds import trend
from sizesolver.algebra.evaluate import subexpressions
from sizesolver.algebra.expr import Expr, Floor, Symbol
from sizesolver.algebra.ratio import Ratio
from sizesolver.geometry.lanes import Border, Both, Lane, Mover, Unlike
from sizesolver.geometry.links import Chain, exact_chains, joined_axis
from sizesolver.ir.moves import Axes, Broadcast, Plain, Regroup, Resize, Slide, Whole, Window
from sizesolver.ir.ops import Growth, Role, written_by
from sizesolver.ir.records import Dims, Result, Site, Step, Trace
from sizesolver.ir.structures import mapped
from sizesolver.ir.tensor import ShapeTensor
from sizesolver.rules.indexing import parse_index


class Alike(Enum):
    FIXED = "the same in every tile and in the whole, as a weight is"
    UNIFORM = "the same all along the one axis that grows"


class Addresses(NamedTuple):
    """The indices that a max pool returns, which count from the start of the tile."""

    lane: Lane
    pool: Step


class Blocked(NamedTuple):
    site: Site
    why: str  # completes a sentence about it

    def __str__(self) -> str:
        return f"{self.site} {self.why}"


State: TypeAlias = Alike | Lane | Border | Addresses | Blocked


class Stretch(NamedTuple):
    """An input's or an output's axis. A tile of T positions gives it `T*scale + extra`."""

    axis: int
    scale: Fraction
    extra: Fraction
    lead: int = 0  # of those, so many at the start and at the end differ from the whole's
    trail: int = 0

    def at(self, size: int) -> int:
        return int(size * self.scale + self.extra)

    @staticmethod
    def between(one: Sequence[int], other: Sequence[int], size: int, gap: int) -> Stretch | None:
        """From a tensor's shape at `size`, and at `gap` more. None unless just one axis grows."""
        axes = [axis for axis, (a, b) in enumerate(zip(one, other, strict=False)) if a != b]
        if len(axes) != 1 or len(one) != len(other):
            return None
        scale = Fraction(other[axes[0]] - one[axes[0]], gap)
        return Stretch(axes[0], scale, one[axes[0]] - size * scale) if scale > 0 else None


class Shifts(NamedTuple):
    """How tiles may lie along one axis. A tensor that does not follow it has no stretch."""

    outputs: tuple[Stretch | None, ...]
    period: int
    least: int = 1
    wraps: bool = False
    inputs: tuple[Stretch | None, ...] = ()


def period_of(trace: Trace, name: str) -> int:
    """A step of `name` after which the rounding in every size repeats."""
    dims = {dim for step in trace.steps for dims in step.outputs for dim in dims}
    nodes = {node for dim in dims if isinstance(dim, Expr) for node in subexpressions(dim)}
    trends = [trend(node) for node in nodes if isinstance(node, Floor)]
    return math.lcm(*(Fraction(t.slopes.get(Symbol(name), 0), t.scale).denominator for t in trends))


def shifts_of(
    trace: Trace, name: str, tile: Mapping[str, int], whole: Mapping[str, int]
) -> Shifts | Blocked:
    """Both sizes take the one path of `trace`, and differ in `name` alone. Raises Misaligned."""
    walk = _Walk(Mover(name, tile, whole))
    for step in trace.steps:
        if step.func is not None:
            walk.take(step)
    return walk.conclusion(trace.outputs[0])


class _Walk:
    def __init__(self, mover: Mover) -> None:
        self.mover, self.name = mover, mover.name
        self._held: dict[int, tuple[Any, Step, Dims, State]] = {}  # by the tensor's id
        self._memories: dict[int, set[int]] = {}  # the tensors that may share one's memory

    def conclusion(self, result: Result) -> Shifts | Blocked:
        mover, stretches = self.mover, list[Stretch | None]()
        if any(mover.at(number).varies for number in result.numbers):
            return Blocked(Site("", "the model", None), f"returns a number made from {self.name}")
        for tensor, step, dims in zip(result.tensors, result.steps, result.shapes, strict=True):
            site = step.site if step else Site("", "the output", None)
            try:
                state = self._state(tensor, step, dims, site)
                if isinstance(state, Blocked):
                    return state
                stretches.append(None if state is Alike.FIXED else self._stretch(state, dims))
            except Unlike as why:
                return Blocked(site, str(why))
        return Shifts(tuple(stretches), mover.period, mover.least, mover.wraps)

    def _stretch(self, state: State, dims: Dims) -> Stretch:
        lane = self._lane(state, dims)
        lane = lane.finer(lane.inner)
        if lane.length != self.mover.at(dims[lane.axis]):
            raise Unlike(f"gives an output in which {self.name} is merged with another axis")
        extra = lane.length.tile - self.mover.sizes.tile * lane.scale
        return Stretch(lane.axis, lane.scale, extra, lane.low, lane.length.tile - lane.high)

    def _lane(self, state: State, dims: Dims) -> Lane:
        if isinstance(state, Border):
            raise Unlike(f"reads values from one end of {self.name} everywhere")
        if isinstance(state, Addresses):
            raise Unlike("uses a pool's indices, which count from the start of the input")
        return state if isinstance(state, Lane) else self.mover.along(dims)

    # Which state a tensor is in

    def _state(self, tensor: Any, source: Step | None, dims: Dims, site: Site) -> State:
        if type(tensor) is not ShapeTensor and (source is None or source.func is not None):
            return Alike.FIXED
        if source is not None and source.func is None and id(tensor) not in self._held:
            try:
                state: State = self.mover.along(dims) if self._grows(dims) else Alike.FIXED
            except Unlike:
                state = Blocked(source.site, f"has {self.name} on several axes")
            self._hold(tensor, source, dims, state)
        # A copy that left no step, as `Variable(x)` makes, names the step of its original.
        for each in [tensor, *(source.results if source and len(source.results) == 1 else ())]:
            if (held := self._held.get(id(each))) and held[1] is source and held[2] == dims:
                self._share(tensor, each)
                return held[3]
        return Blocked(site, "takes a tensor whose making was not traced")

    def _grows(self, dims: Dims) -> bool:
        return bool(self.mover.varying_axes(dims))

    def _hold(self, tensor: Any, step: Step, dims: Dims, state: State) -> None:
        self._held[id(tensor)] = tensor, step, dims, state
        self._share(tensor, (getattr(tensor, "aliases", None) or [tensor])[0])

    def _share(self, tensor: Any, other: Any) -> None:
        one, two = (self._memories.setdefault(id(each), {id(each)}) for each in (tensor, other))
        if one is not two:
            two |= one
            self._memories |= dict.fromkeys(one, two)

    def take(self, step: Step) -> None:
        operands = zip(step.tensors, step.producers, step.inputs, strict=True)
        given = [self._state(*operand, step.site) for operand in operands]
        try:
            made = self._results(step, given)
        except Unlike as why:
            made = [Blocked(step.site, str(why))] * len(step.results)
        written = {id(tensor) for tensor in written_by(step.func, step.args, step.kwargs)}
        written |= self._held.keys() & {*map(id, step.results)} - {*map(id, step.tensors)}  # out=
        for tensor, dims, state in zip(step.results, step.outputs, made, strict=True):
            self._hold(tensor, step, dims, state)
            if step.op.may_alias:
                self._share(tensor, step.tensors[0])
            for key in self._memories[id(tensor)] - {id(tensor)} if id(tensor) in written else ():
                if held := self._held.get(key):
                    self._held[key] = *held[:3], self._overwritten(held, state, dims, step)

    def _overwritten(
        self, held: tuple[Any, Step, Dims, State], written: State, dims: Dims, step: Step
    ) -> State:
        """A tensor, after a write to one that shares its memory."""
        own_dims, state = held[2:]
        if state is written is Alike.FIXED or isinstance(state, Blocked):
            return state
        if isinstance(written, Blocked):
            return written
        with suppress(Unlike):
            own, other = self._lane(state, own_dims), self._lane(written, dims)
            if own.length == other.length:
                return own.within(other.low, other.high)
        return Blocked(step.site, f"writes to a part of {self.name} through a view")

    # What a step makes of them

    def _results(self, step: Step, given: list[State]) -> list[State]:
        is_assignment = step.op.role is Role.ASSIGNMENT
        chains = [(Whole.OPAQUE,)] * len(given) if is_assignment else exact_chains(step)
        if step.op.addresses is not None:
            chains[step.op.addresses] = chains[0]
        read = [index for index, chain in enumerate(chains) if chain]
        states, count = [given[index] for index in read], len(step.results)
        if blocked := next((state for state in states if isinstance(state, Blocked)), None):
            return [blocked] * count
        if step.op.role in (Role.DRAW, Role.UNIFORM_DRAW):
            raise Unlike("draws random numbers")
        if step.irregular:
            raise Unlike(step.irregular)
        self._confirm_numbers(step, [chains[index] for index in read])
        if is_assignment:
            return [self._assigned(step, given)]
        if step.op.addresses is not None:
            given[step.op.addresses] = self._addressed(step, given[step.op.addresses])
        moved = [self._moved(step, index, given[index], chains[index]) for index in read]
        if (axis := joined_axis(step)) in self.mover.varying_axes(step.outputs[0]):
            return [self._joined(step, axis, given)]  # type: ignore[arg-type]
        made = [self._combined(step, moved, dims) for dims in step.outputs]
        if step.op.role is Role.POOL and count > 1 and isinstance(made[1], Lane):
            made[1] = Addresses(made[1], step)
        return made

    def _confirm_numbers(self, step: Step, chains: Sequence[Chain]) -> None:
        """A number made from the size may only say how long the followed axis is."""
        places = [place for place, number in _numbers(step) if self._varies(number)]
        moves = [
            move
            for chain in chains
            for link in chain
            if isinstance(link, Axes)
            for _, move in link.moves
        ]
        if step.op.uniform:
            is_value = step.op.role is Role.FILL or written_by(step.func, step.args, step.kwargs)
            places = [place for place in places if is_value and len(place) == 2]
        elif step.op.role is Role.ASSIGNMENT or step.func is torch.Tensor.__getitem__:
            places = [place for place in places if place[:2] != (0, 1)]  # an index is looked into
        elif step.op.growth is Growth.NEVER and chains and chains[0] != (Whole.OPAQUE,):
            places = places if Plain.PICK in moves or Plain.SHUFFLE in moves else []
        if places:
            raise Unlike(f"computes with a number made from {self.name}")

    def _varies(self, number: Expr | Ratio) -> bool:
        return self.mover.at(number).varies

    def _moved(self, step: Step, index: int, state: State, chain: Chain) -> State:
        """An operand's state, in terms of the result."""
        dims, mover = step.inputs[index], self.mover
        if joined_axis(step) in mover.varying_axes(step.outputs[0]):
            return state
        if state is Alike.UNIFORM and not self._keeps_uniform(dims, chain):
            state = mover.along(dims)
        if isinstance(state, Addresses):
            return self._lane(state, dims)
        for link in chain:
            followed = state.axis if isinstance(state, Lane) else None
            for axis, (_, move) in enumerate(link.moves) if isinstance(link, Axes) else ():
                if axis != followed and isinstance(move, Slide):
                    for number in move.window[:4]:
                        mover.fixed(number)
                elif axis != followed and isinstance(move, Resize):
                    mover.fixed(move.scale)
            if isinstance(state, Lane):
                state = mover.across(state, link, step.tensors[index].dtype)
        if state is Alike.FIXED and not self._spreads(step, chain):
            raise Unlike(f"stretches a tensor of fixed size over {self.name}, as a table is")
        return state

    def _keeps_uniform(self, dims: Dims, chain: Chain) -> bool:
        (link, *rest), axes = chain, self.mover.varying_axes(dims)
        if isinstance(link, Axes):
            move = link.moves[axes[0]][1]
            return not rest and (move is Plain.KEEP or self.mover.keeps(move))
        if isinstance(link, Regroup):  # along a longer axis, its other values would come in turn
            grown = self.mover.varying_axes(link.after)
            lengths = [self.mover.at(link.after[axis]) for axis in grown]
            stride = math.prod(self.mover.at(dim).tile for dim in dims[axes[0] + 1 :])
            is_alike = lengths == [self.mover.at(dims[axes[0]])]
            rest_of = link.after[grown[0] + 1 :] if is_alike else ()
            return is_alike and stride == math.prod(self.mover.at(dim).tile for dim in rest_of)
        return link is Whole.SAME

    def _spreads(self, step: Step, chain: Chain) -> bool:
        """Whether a fixed operand looks the same from every position of the result."""
        grown = self.mover.varying_axes(step.outputs[0])
        return all(
            target not in grown
            or (isinstance(move, Broadcast) and self.mover.at(move.size) == _ONE)
            for link in chain
            if isinstance(link, Axes)
            for target, move in link.moves
        )

    def _combined(self, step: Step, moved: Sequence[State], dims: Dims) -> State:
        borders = {state for state in moved if isinstance(state, Border)}
        lanes = [state for state in moved if isinstance(state, Lane)]
        grows = self._grows(dims)
        if borders and (grows or lanes or len(borders) > 1):
            raise Unlike(f"reads values from one end of {self.name} everywhere")
        if lanes:
            lane = reduce(Lane.meeting, lanes)
            self.mover.confirm(lane, dims)
            return lane
        if not grows:
            if Alike.UNIFORM in moved:
                raise Unlike(f"reads the whole of {self.name}")
            return borders.pop() if borders else Alike.FIXED
        is_stated = bool(moved) and (Whole.OPAQUE,) not in exact_chains(step)[:1]
        if not (step.op.uniform or is_stated):
            raise Unlike(f"makes values that depend on the position along {self.name}")
        self.mover.along(dims)
        return Alike.UNIFORM

    def _joined(self, step: Step, axis: int, given: Sequence[State]) -> State:
        """One part grows, and the others pad it."""
        mover, rank = self.mover, len(step.outputs[0])
        parts = [(s, d) for s, d in zip(given, step.inputs, strict=True) if len(d) == rank]
        grown = [index for index, (_, dims) in enumerate(parts) if self._grows(dims)]
        if len(grown) != 1:
            raise Unlike(f"sets several tensors side by side along {self.name}")
        state, dims = parts[grown[0]]
        for index, (other, _) in enumerate(parts):
            mover.wraps |= isinstance(other, Border) and other.at_end != (index > grown[0])
        before = sum(sizes[axis] for _, sizes in parts[: grown[0]])
        shift = Slide(Window(1, before=before), dims[axis], step.outputs[0][axis])
        return self._shifted(self._lane(state, dims), shift, rank)

    def _shifted(self, lane: Lane, slide: Slide, rank: int) -> Lane:
        moves = tuple((axis, slide if axis == lane.axis else Plain.KEEP) for axis in range(rank))
        moved = self.mover.across(lane, Axes(moves), torch.float32)
        assert isinstance(moved, Lane)
        return moved

    def _addressed(self, step: Step, state: State) -> State:
        """Unpooling undoes a pool's count only with its windows, and on a map of its size."""
        if not self._grows(step.outputs[0]):
            return state
        if isinstance(state, Addresses):
            pool, at = state.pool, self.mover.at
            windows = [[window[:4] for window in each.windows.values()] for each in (pool, step)]
            sizes = [list(map(at, dims)) for dims in (pool.inputs[0], step.outputs[0])]
            if windows[0] == windows[1] and sizes[0] == sizes[1]:
                return state.lane
        raise Unlike("puts values at indices that no matching pool has made")

    def _assigned(self, step: Step, given: Sequence[State]) -> State:
        """`target[index] = value`."""
        mover, dims, (_, index, value) = self.mover, step.inputs[0], step.args
        has_value = isinstance(value, torch.Tensor)
        source, source_dims = (given[-1], step.inputs[-1]) if has_value else (Alike.FIXED, ())
        if not self._grows(dims):
            self._confirm_index_fixed(step)
            return self._combined(step, given, dims)
        lane = self._lane(given[0], dims)
        if len(given) > 1 + has_value:
            is_mask = isinstance(index, torch.Tensor) and index.dtype is torch.bool
            if not is_mask or source is not Alike.FIXED or source_dims:
                raise Unlike("writes at places that a tensor picks")
            if given[1] is Alike.FIXED:
                return lane
            return lane.meeting(self._lane(given[1], step.inputs[1]))
        tile, whole = (self._parsed(dims, index, side) for side in range(2))
        if tile.tensors or tile.axes != whole.axes:
            raise Unlike("writes at places that a list picks")
        for axis in {*tile.slices, *whole.slices} - {lane.axis}:
            if tile.slices.get(axis) != whole.slices.get(axis):
                raise Unlike(f"writes at a place that depends on {self.name}")
        lane = mover.spanning(lane, dims[lane.axis]) if lane.axis in tile.slices else lane
        size = mover.at(dims[lane.axis])
        ranges = (
            p.slices.get(lane.axis, (0, n, 1)) for p, n in zip((tile, whole), size, strict=True)
        )
        start, count, pace = (Both(*pair) for pair in zip(*ranges, strict=True))
        if pace.varies or start.growth not in (0, size.growth * (not count.varies)):
            raise Unlike(f"writes at a place that depends on {self.name}")
        if not count.varies:
            mover.wraps |= isinstance(source, Border) and source.at_end != start.varies
            end = start.tile + (count.tile - 1) * pace.tile + 1
            return lane.within(0, start.tile) if start.varies else lane.within(end, lane.high)
        if not self._grows(source_dims):
            written = self._lane(source, (dims[lane.axis],))  # refuses a border
            written = mover.placed(0, count, written.scale / pace.tile)
        else:
            written = self._lane(source, source_dims)
            if tile.axes[written.axis - len(source_dims)] != lane.axis:
                raise Unlike("combines each position with all others")
        if (start.tile, count, pace.tile) == (0, size, 1):
            return lane.meeting(replace(written, axis=lane.axis))
        spread = Window(1, pace.tile, before=-start.tile, transposed=True)
        moved = self._shifted(
            replace(written, axis=lane.axis), Slide(spread, count, dims[lane.axis]), len(dims)
        )
        return lane.meeting(moved)

    def _confirm_index_fixed(self, step: Step) -> None:
        if any(self._varies(number) for _, number in _numbers(step)):
            raise Unlike(f"writes at a place that depends on {self.name}")

    def _parsed(self, dims: Dims, index: Any, side: int) -> Any:
        def number(value: Any, _place: Any = ()) -> Any:
            if isinstance(value, slice):
                return slice(*map(number, (value.start, value.stop, value.step)))
            return self.mover.at(value)[side] if isinstance(value, Expr) else value

        return parse_index(list(map(number, dims)), mapped(number, index))


_ONE = Both(1, 1)


def _numbers(step: Step) -> list[tuple[Any, Expr | Ratio]]:
    """The arguments that are made from sizes, each with its place among args and kwargs."""
    found: list[tuple[Any, Expr | Ratio]] = []

    def note(value: Any, place: Any) -> None:
        parts = (value.start, value.stop, value.step) if isinstance(value, slice) else [value]
        found.extend((place, part) for part in parts if isinstance(part, Expr | Ratio))

    mapped(note, (step.args, step.kwargs), lambda part: isinstance(part, torch.Size | torch.Tensor))
    return found
