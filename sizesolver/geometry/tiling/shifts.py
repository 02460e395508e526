"""Following a recorded path along one axis, to see which part of a tile's outputs is right."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from fractions import Fraction
from functools import reduce
from typing import Any, NamedTuple

import torch

from sizesolver.algebra.bounds import trend
from sizesolver.algebra.evaluate import subexpressions
from sizesolver.algebra.expr import Expr, Floor, Symbol
from sizesolver.algebra.ratio import Ratio
from sizesolver.geometry.links import Chain, exact_chains, joined_axis
from sizesolver.geometry.tiling.lanes import Border, Both, Lane, Mover, Unlike
from sizesolver.geometry.tiling.placing import assigned, joined
from sizesolver.geometry.tiling.states import Addresses, Alike, Blocked, State, States, lane_of
from sizesolver.ir.moves import Axes, Broadcast, Plain, Regroup, Resize, Slide, Whole
from sizesolver.ir.ops import Growth, Role, written_by
from sizesolver.ir.records import Dims, Result, Site, Step, Trace
from sizesolver.ir.structures import mapped
from sizesolver.ir.tensor import ShapeTensor, Span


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
        self.states = States(mover)

    def conclusion(self, result: Result) -> Shifts | Blocked:
        mover, stretches = self.mover, list[Stretch | None]()
        if any(mover.at(number).varies for number in result.numbers):
            return Blocked(Site("", "the model", None), f"returns a number made from {self.name}")
        for tensor, step, dims in zip(result.tensors, result.steps, result.shapes, strict=True):
            site = step.site if step else Site("", "the output", None)
            try:
                state = self.states.of(tensor, step, dims, site)
                if isinstance(state, Blocked):
                    return state
                stretches.append(None if state is Alike.FIXED else self._stretch(state, dims))
            except Unlike as why:
                return Blocked(site, str(why))
        return Shifts(tuple(stretches), mover.period, mover.least, mover.wraps)

    def _stretch(self, state: State, dims: Dims) -> Stretch:
        lane = lane_of(self.mover, state, dims)
        lane = lane.finer(lane.inner)
        if lane.length != self.mover.at(dims[lane.axis]):
            raise Unlike(f"gives an output in which {self.name} is merged with another axis")
        extra = lane.length.tile - self.mover.sizes.tile * lane.scale
        return Stretch(lane.axis, lane.scale, extra, lane.low, lane.length.tile - lane.high)

    def _grows(self, dims: Dims) -> bool:
        return bool(self.mover.varying_axes(dims))

    def take(self, step: Step) -> None:
        operands = zip(step.tensors, step.producers, step.inputs, strict=True)
        given = [self.states.of(*operand, step.site) for operand in operands]
        try:
            made = self._by_values(step) or self._results(step, given)
        except Unlike as why:
            made = [Blocked(step.site, str(why))] * len(step.results)
        self.states.note(step, made)

    def _by_values(self, step: Step) -> list[State] | None:
        """Where sizes alone decide the values, and they are known: however they were computed."""
        mover, values = self.mover, _values(step.results[0])
        if len(step.results) > 1:
            return None
        if values and values.low == values.high and not self._grows(step.outputs[0]):
            return None if mover.at(values.low).varies else [Alike.FIXED]
        if step.op.growth is not Growth.THRESHOLD or len(step.args) != 2 or step.kwargs:
            return None
        # `arange(n) >= n - 8` is a mask: the same from each position to the next, but at one.
        ramp, number = _values(step.args[0]), step.args[1]
        if not (ramp and ramp.attained and ramp.steps and isinstance(number, int | Expr)):
            return None
        rising = [axis for axis, rise in enumerate(ramp.steps) if rise]
        if rising != mover.varying_axes(step.inputs[0]) or sum(ramp.steps) != 1 or len(rising) > 1:
            return None
        lane, edge = mover.along(step.outputs[0]), mover.at(number - ramp.low)
        if edge.growth not in (0, lane.length.growth):
            return None
        return [lane.within(0, edge.tile) if edge.varies else lane.within(edge.tile + 1, lane.high)]

    def _results(self, step: Step, given: list[State]) -> list[State]:
        is_assignment = step.op.role is Role.ASSIGNMENT
        chains: list[Chain] = (
            [(Whole.OPAQUE,)] * len(given) if is_assignment else exact_chains(step)
        )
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
        if is_assignment and self._grows(step.outputs[0]):
            return [assigned(self.mover, step, given)]
        if is_assignment:
            return [self._combined(step, given, step.outputs[0])]
        if step.op.addresses is not None:
            given[step.op.addresses] = self._addressed(step, given[step.op.addresses])
        if (axis := joined_axis(step)) in self.mover.varying_axes(step.outputs[0]):
            return [joined(self.mover, step, axis, given)]  # type: ignore[arg-type]
        moved = [self._moved(step, index, given[index], chains[index]) for index in read]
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
        is_indexed = step.op.role is Role.ASSIGNMENT or step.func is torch.Tensor.__getitem__
        if step.op.uniform:
            is_value = step.op.role is Role.FILL or written_by(step.func, step.args, step.kwargs)
            places = [place for place in places if is_value and len(place) == 2]
        elif is_indexed and self._grows(step.inputs[0]):
            places = [place for place in places if place[:2] != (0, 1)]  # an index is looked into
        elif step.op.growth is Growth.NEVER and chains and chains[0] != (Whole.OPAQUE,):
            # An op that only moves values takes sizes. One that computes may take an `eps`, too.
            takes_sizes = step.op.copies or step.op.role is Role.RESHAPE
            takes_sizes |= any(isinstance(move, Resize) for move in moves)
            is_grouped = step.op.role is Role.CONVOLUTION  # it shuffles its channels alone
            if Plain.PICK not in moves and (is_grouped or Plain.SHUFFLE not in moves):
                places = [place for place in places if len(place) == 2 and not takes_sizes]
        if places:
            raise Unlike(f"computes with a number made from {self.name}")

    def _varies(self, number: Expr | Ratio) -> bool:
        return self.mover.at(number).varies

    def _moved(self, step: Step, index: int, state: State, chain: Chain) -> State:
        """An operand's state, in terms of the result."""
        dims, mover = step.inputs[index], self.mover
        if state is Alike.UNIFORM and not self._keeps_uniform(dims, chain):
            state = mover.along(dims)
        if isinstance(state, Addresses):
            return lane_of(self.mover, state, dims)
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


def _values(tensor: Any) -> Span | None:
    """Those that it had all along, if no data decides them."""
    is_settled = type(tensor) is ShapeTensor and not (tensor.from_data or tensor.writes)
    return tensor.span if is_settled else None


_ONE = Both(1, 1)


def _numbers(step: Step) -> list[tuple[Any, Expr | Ratio]]:
    """The arguments that are made from sizes, each with its place among args and kwargs."""
    found: list[tuple[Any, Expr | Ratio]] = []

    def note(value: Any, place: Any) -> None:
        parts = (value.start, value.stop, value.step) if isinstance(value, slice) else [value]
        found.extend((place, part) for part in parts if isinstance(part, Expr | Ratio))

    leaves = torch.Size | torch.Tensor | Expr | Ratio
    mapped(note, (step.args, step.kwargs), lambda part: isinstance(part, leaves))
    return found
