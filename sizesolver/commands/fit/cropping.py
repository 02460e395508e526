"""Which output axes follow a padded input axis in order, and how much of each to keep."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from itertools import combinations
from typing import Any, NamedTuple

from torch import Tensor

from sizesolver.algebra.expr import Dim, Expr
from sizesolver.commands.fit.axes import shared_name
from sizesolver.commands.fit.lengths import (
    ByName,
    kept_by_coordinates,
    kept_by_formula,
    scale,
    spacing,
)
from sizesolver.errors import UndecidedError
from sizesolver.geometry import coordinates
from sizesolver.geometry.facts import Facts
from sizesolver.geometry.graph import Graph
from sizesolver.geometry.order import AxisOrder, Track
from sizesolver.geometry.replay import Replay
from sizesolver.ir.ops import Role
from sizesolver.ir.records import Step, Trace
from sizesolver.ir.structures import Place, mapped

Crop = tuple[tuple[int, int], ...]  # axes of one tensor, each with the length to keep

WAY_OUT = "pass same_size=True if the output is as large as the input, or else crop=False"


class Follower(NamedTuple):
    """An output axis that runs along the input axis `name`, in order."""

    axis: int
    name: str
    length: Dim
    line: Tensor | None  # where its positions lie; needed if `length` is no formula

    def kept(self, given: ByName, padded: ByName) -> int:
        if isinstance(self.length, Expr):
            return kept_by_formula(self.length, self.name, given, padded)
        assert self.line is not None
        return kept_by_coordinates(self.line, given[self.name], padded[self.name])


class Doubt(NamedTuple):
    """Why the padding of the input axis `name` cannot be taken off an output axis."""

    axis: int
    name: str
    reason: str


class Output(NamedTuple):
    """One output tensor at one padded size. The axes that are in neither list are kept whole."""

    shape: tuple[int, ...]
    followers: list[Follower]
    doubts: list[Doubt]

    def crop(self, given: ByName, padded: ByName) -> Crop:
        for axis, name, reason in self.doubts:
            if given[name] != padded[name]:
                raise UndecidedError(
                    f"cannot take the padding of {shared_name(name)} off axis {axis} of the "
                    f"output {list(self.shape)}: {reason}; {WAY_OUT}"
                )
        lengths = [(follower.axis, follower.kept(given, padded)) for follower in self.followers]
        return tuple((axis, length) for axis, length in lengths if length < self.shape[axis])


class Solved(NamedTuple):
    """What the answer knows of an output tensor, over the valid sizes."""

    varying: Collection[int]  # the axes whose length changes
    free: Collection[str]  # the names that have more than one valid size
    by_data: bool  # whether some lengths depend on the data


def follow_outputs(
    trace: Trace, sizes: ByName, names: Sequence[str], solved: Callable[[int, int], Solved]
) -> list[Output]:
    """Follow the input axes `names` along the one path of `trace`, which `sizes` take."""
    result = trace.outputs[0]
    graph, replay = Graph(trace.steps, Facts(result.region)), Replay(sizes)
    orders = [AxisOrder(graph, replay, name) for name in names]
    outputs = []
    for index, (dims, step) in enumerate(zip(result.shapes, result.steps, strict=True)):
        known = solved(index, len(dims))
        readers = [_Reader(order, step, dims, known) for order in orders]
        output = Output(tuple(replay.shape(dims)), [], [])
        for axis in range(len(dims)):
            if _is_flattened(readers, axis):
                continue
            for reader in readers:
                if isinstance(verdict := reader.verdict(axis), Follower):
                    output.followers.append(verdict)
                elif verdict:
                    output.doubts.append(verdict)
        outputs.append(output)
    return outputs


class _Reader:
    """Judges the axes of one output tensor by the tracks of one input axis."""

    def __init__(
        self, order: AxisOrder, step: Step | None, dims: Sequence[Dim], solved: Solved
    ) -> None:
        self.order, self.name, self.step, self.dims = order, order.name, step, dims
        self.sizes, self.solved = order.replay.sizes, solved
        self.tracks = order.of(step, tuple(dims))

    def along(self, axis: int) -> Track | None:
        tracks = [track for track in self.tracks if axis in track.axes]
        return max(tracks, key=lambda track: track.lost, default=None)

    def verdict(self, axis: int) -> Follower | Doubt | None:
        """None if this input axis gives no reason to crop."""
        if self.order.replay.number(self.dims[axis]) <= 1:
            return None
        track = self.along(axis)
        return self._with_positions(axis, track) if track else self._without_positions(axis)

    def _is_constant(self, axis: int) -> bool:
        """Whether the length is shown to stay the same when the input's changes."""
        is_free = shared_name(self.name) in self.solved.free
        return is_free and isinstance(self.dims[axis], int) and axis not in self.solved.varying

    def _with_positions(self, axis: int, track: Track) -> Follower | Doubt | None:
        dim, cause = self.dims[axis], track.cause or self.step
        where = cause.site if cause else "the output"
        if track.lost:
            is_kept = track.signal or self._is_constant(axis)
            reason = f"positions cannot be followed through {where}"
            return None if is_kept else Doubt(axis, self.name, reason)
        if isinstance(dim, int) and track.resized:
            is_pooled = track.resized.op.role is Role.POOL
            if self._is_constant(axis) or (is_pooled and axis not in self.solved.varying):
                return None
        line = coordinates.line_along(track.at, axis)
        if self._is_within_blocks(axis, track, line) or (line is None and _holds_copies(track)):
            return None
        if line is None:
            return Doubt(axis, self.name, f"its positions are out of order after {where}")
        if isinstance(dim, Expr) and not self.has_name(dim):
            return Doubt(axis, self.name, f"its length follows another size, at {where}")
        if self._starts_with_size(axis, line):
            return Doubt(axis, self.name, f"where it starts depends on the size, at {where}")
        if isinstance(dim, Expr) and dim.names == {self.name}:
            return Follower(axis, self.name, dim, None)
        return Follower(axis, self.name, len(line), line)

    def _is_within_blocks(self, axis: int, track: Track, line: Tensor | None) -> bool:
        """Whether it runs within a block of fixed length, and another axis counts the blocks."""
        if isinstance(self.dims[axis], Expr):
            return False
        if line is not None:  # there is only one block
            return any(map(self.has_name, self.dims))
        return any(coordinates.line_along(track.at, other) is not None for other in track.axes)

    def has_name(self, dim: Dim) -> bool:
        return isinstance(dim, Expr) and self.name in dim.names

    def _starts_with_size(self, axis: int, line: Tensor) -> bool:
        """As `x[-4:]` and `x[L // 2:]` do: they grow more slowly than the end moves away."""
        dim, size, pace = self.dims[axis], self.sizes[self.name], spacing(line)
        before, after = float(line[0]), size - 1 - float(line[-1])
        if not before > pace or after > before + pace:
            return False
        if isinstance(dim, int):
            return self._is_constant(axis) or before > after + 2 * pace
        grows, per, _ = scale(dim, self.name, self.sizes)
        return dim.names == {self.name} and grows * pace < 0.9 * per

    def _without_positions(self, axis: int) -> Follower | Doubt | None:
        """An axis along which no input position varies."""
        dim = self.dims[axis]
        if isinstance(dim, Expr):  # built to size, as a pooled vector is when spread over the map
            return Follower(axis, self.name, dim, None) if dim.names == {self.name} else None
        if self._is_constant(axis) or any(t.axes and not t.lost for t in self.tracks):
            return None
        inputs = [step.args[0].dims for step in self.order.graph.inputs]
        in_place = any(len(d) == len(self.dims) > 2 and d[axis] == self.name for d in inputs)
        varies = axis in self.solved.varying
        # One sign alone can be chance: a count of boxes varies too, but with the data.
        signs = in_place + varies + (dim == self.sizes[self.name])
        if signs < 2 and not (varies and not self.solved.by_data):
            return None
        cause = self.order.mixed_by or self.step
        where = f"through {cause.site}" if cause else "into a tensor that was not traced"
        return Doubt(axis, self.name, f"positions cannot be followed {where}")


def _is_flattened(readers: Sequence[_Reader], axis: int) -> bool:
    """Whether the same elements of an axis run along several input axes, as patch tokens do."""
    found = [reader.along(axis) for reader in readers]
    tracks = [track for track in found if track and not track.lost and track.axes == {axis}]
    named = [reader for reader in readers if reader.has_name(reader.dims[axis])]
    if len(named) > 1 and len(tracks) == 1 and not all(reader.along(axis) for reader in named):
        return True  # only one row
    return any((one.at + other.at).isfinite().any() for one, other in combinations(tracks, 2))


def _holds_copies(track: Track) -> bool:
    """Whether one tensor runs over the positions several times, as its channels do if flattened."""
    cause = track.cause
    joins_several = cause and cause.op.role is Role.JOIN and len(set(map(id, cause.tensors))) != 1
    return not joins_several and coordinates.repeats(track.at)


def crop_all(value: Any, crops: list[Crop]) -> Any:
    """`value` with its tensors cropped, in the order of `tensors_in`."""
    remaining = iter(crops)

    def crop(tensor: Any, place: Place) -> Any:
        for axis, length in next(remaining, ()) if isinstance(tensor, Tensor) else ():
            tensor = tensor.narrow(axis, 0, length)
        return tensor

    return mapped(crop, value)
