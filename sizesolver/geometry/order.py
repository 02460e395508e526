"""Following the order of an input axis's positions through a recorded path, at one size."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from sizesolver.algebra.expr import Expr
from sizesolver.geometry import coordinates
from sizesolver.geometry.graph import Graph, output_index, unrecorded
from sizesolver.geometry.links import Chain, joined_axis, moves_of_first
from sizesolver.geometry.replay import Replay
from sizesolver.ir.moves import Axes, Link, Plain, Regroup, Resize, Slide, Spectrum, Taps, Whole
from sizesolver.ir.ops import Role
from sizesolver.ir.records import Dims, Step


@dataclass(frozen=True, eq=False)
class Track:
    """One way in which the elements of a tensor stand for positions of the followed axis."""

    at: Tensor  # see `coordinates`
    cause: Step | None = None  # what took them out of order
    lost: bool = False  # `at` then says only which axes hold the positions
    signal: Track | None = None  # on an axis of frequencies, what the transform was given
    resized: Step | None = None  # what last resized them to a literal
    age: int = 0  # how many ops they have passed

    @cached_property
    def axes(self) -> frozenset[int]:
        return coordinates.varying_axes(self.at)


class AxisOrder:
    """The tracks of the input axes named `name`, in every tensor."""

    def __init__(self, graph: Graph, replay: Replay, name: str) -> None:
        self.graph, self.replay, self.name = graph, replay, name
        self.mixed_by: Step | None = None  # the last op to merge all positions into one
        self.escaped_by: Step | None = None  # the last to write them where no step follows
        self._tracks: dict[Step | None, list[Track]] = {}
        self._pieces: dict[Step | None, list[list[Track]]] = {}  # of a split, by output
        for step in self.graph.steps:
            if found := self._of_input(step.outputs[0]) if step.func is None else self._after(step):
                self._tracks[step] = found

    def of(self, made: Step | None, dims: Dims) -> list[Track]:
        """The tracks, when the path ends, of the tensor with `dims` that `made` returned."""
        if made is None:
            return self._lost(self.escaped_by, dims) if self.escaped_by else []
        return self._read(made, None, dims, self.graph.writes_behind(made))

    def _named(self, dims: Dims) -> list[int]:
        return [a for a, dim in enumerate(dims) if isinstance(dim, Expr) and self.name in dim.names]

    def _counted(self, dims: Dims, axis: int) -> Track:
        return Track(coordinates.counting(self.replay.number(dims[axis]), axis, len(dims)))

    def _of_input(self, dims: Dims) -> list[Track]:
        return [self._counted(dims, axis) for axis in self._named(dims)]

    def _lost(self, step: Step, dims: Dims, axes: Iterable[int] | None = None) -> list[Track]:
        tracks = [self._counted(dims, a) for a in (range(len(dims)) if axes is None else axes)]
        return [replace(track, cause=step, lost=True) for track in tracks if track.axes]

    def _read(
        self, made: Step | None, tensor: Tensor | None, dims: Dims, writes: Iterable[Step]
    ) -> list[Track]:
        tracks = self._tracks.get(made, [])
        if made and made in self._pieces and dims in made.outputs:
            index = output_index(made, tensor, dims)
            tracks = self._pieces[made][made.outputs.index(dims) if index is None else index]
            if index is None:
                tracks = [replace(track, cause=made, lost=True) for track in tracks]
        elif made and tracks and dims != made.outputs[0]:  # another piece, or a recurrent state
            tracks = [t for t in tracks if _holds(t, made.outputs[0], dims)]
        for write in writes:
            for track in self._tracks.get(write, ()):
                fits = _holds(track, write.outputs[0], dims)
                more = [track] if fits else self._lost(write, dims, self._named(dims) or None)
                tracks = _joined([*tracks, *more], write)
        return tracks

    def _after(self, step: Step) -> list[Track]:
        given = []
        for tensor, source, dims in zip(step.tensors, step.producers, step.inputs, strict=True):
            if self.escaped_by and unrecorded(tensor, source):
                given.append(self._lost(self.escaped_by, dims, self._named(dims) or None))
            else:
                # In `x[i] += y` the write through the view is also the value.
                writes = self.graph.overwrites.get((step, source), ())
                given.append(self._read(source, tensor, dims, set(writes) - set(step.producers)))
        if not any(given):
            return []
        if self.graph.escapes(step):
            self.escaped_by = step
        if self._split(step, given[0]) or 0 in self.replay.shape(step.outputs[0]):
            return []
        if (axis := joined_axis(step)) is not None:
            found = self._concatenated(step, given, axis)
        elif step.op.role is Role.ASSIGNMENT:
            found = self._assigned(step, given)
        else:
            found = []
            for index, chain in enumerate(self.graph.order_chains(step)):
                found += [t for old in given[index] for t in self._through(step, index, chain, old)]
            for axis, move in moves_of_first(step).items():
                if isinstance(move, Resize):
                    found = [self._resized(step, axis, move, track) for track in found]
                elif isinstance(move, Spectrum):
                    found = [t for old in found for t in self._transformed(step, axis, move, old)]
        found = _joined(found, step)
        if not any(track.axes for track in found) and self.mixed_by is step:
            # A matrix as large as the axis maps it onto another: a transform, for all we know.
            found += self._lost(step, step.outputs[0], self._named(step.outputs[0]))
        return [replace(track, age=track.age + 1) for track in found]

    def _split(self, step: Step, tracks: list[Track]) -> bool:
        """Note the tracks of each piece, if the step cuts across the positions."""
        if len(step.outputs) < 2 or len(step.inputs) > 1 or not step.op.copies:
            return False
        (chain,), rank = self.graph.order_chains(step), len(step.outputs[0])
        if all(self._across(track.at, chain[0], rank) is not None for track in tracks):
            return False
        shape = self.replay.shape(step.inputs[0])
        parts = [self.replay.run_for_all(step, {0: track.at.expand(shape)}) for track in tracks]
        if not all(parts):
            return False
        self._pieces[step] = []
        for piece in zip(*parts, strict=True):
            held = [(track, at) for track, at in zip(tracks, piece, strict=True) if at.numel()]
            self._pieces[step].append([_moved(t, coordinates.compact(at), step) for t, at in held])
        return True

    def _through(self, step: Step, index: int, chain: Chain, track: Track) -> list[Track]:
        if not chain:
            return []
        at: Tensor | None = track.at
        for link in chain:
            rank = len(link.moves if len(chain) > 1 and type(link) is Axes else step.outputs[0])
            at = None if at is None else self._across(at, link, rank)
        if at is None and index == 0 and step.op.copies:
            at = self.replay.run(step, {0: track.at.expand(self.replay.shape(step.inputs[0]))})
            if at is not None:
                return [_moved(track, coordinates.compact(at), step, is_cause=True)]
        if at is None:
            cause = track.cause if track.lost and track.cause else step
            return self._lost(cause, step.outputs[0], _reach(step, index, chain, track))
        if track.axes and at.numel() == 1 and _mixes(chain, track):
            self.mixed_by = step
            return []
        return [_moved(track, at, step)]

    def _across(self, at: Tensor, link: Link, rank: int) -> Tensor | None:
        if link is Whole.SAME:
            return at
        if isinstance(link, Regroup):
            return coordinates.reshaped(at, *map(self.replay.shape, link))
        if at.numel() == 1:
            return at.view([1] * rank)
        if not isinstance(link, Axes):
            return None
        targets = {}
        for axis in coordinates.varying_axes(at):
            target, move = link.moves[axis]
            if move is Plain.MIX:
                at = at.nanmean(axis, keepdim=True)
            elif move in (Plain.SHUFFLE, Plain.PICK) or isinstance(move, Taps):
                return None
            elif isinstance(move, Slide):
                at = self._slid(at, axis, move)
            if target is not None and at.shape[axis] > 1:
                targets[target] = axis
        shape = [at.shape[targets[a]] if a in targets else 1 for a in range(rank)]
        order = [targets[a] for a in sorted(targets)]
        if order == sorted(order):
            return at if list(at.shape) == shape else at.reshape(shape)
        return at.movedim(order, list(range(len(order)))).reshape(shape)

    def _slid(self, at: Tensor, axis: int, slide: Slide) -> Tensor:
        """An output position stands for the centre of its window."""
        window = slide.window
        extent, stride, before = self.replay.shape((window.extent, window.stride, window.before))
        count = self.replay.number(slide.outputs)
        if stride == 1 and extent > 1 and count == at.shape[axis]:
            return at
        centre = (extent - 1) / 2 - before
        start, pace = (-centre / stride, 1 / stride) if window.transposed else (centre, stride)
        return coordinates.sampled(at, axis, start, pace, count)

    def _resized(self, step: Step, axis: int, move: Resize, track: Track) -> Track:
        if axis not in track.axes:
            return track
        size, count = self.replay.shape((move.size, move.outputs))
        at = coordinates.sampled(track.at, axis, (size / count - 1) / 2, size / count, count)
        return replace(track, at=at, resized=step if isinstance(move.outputs, int) else None)

    def _transformed(self, step: Step, axis: int, move: Spectrum, track: Track) -> list[Track]:
        """A Fourier transform turns positions into frequencies, and its inverse turns them back."""
        if axis not in track.axes:
            return [track]
        lost = self._lost(step, step.outputs[0], track.axes)
        if len(track.axes) > 1:
            return lost
        if not move.inverse:
            at = coordinates.sampled(track.at, axis, 0, 1, self.replay.number(move.length))
            return [replace(t, signal=None if track.lost else replace(track, at=at)) for t in lost]
        shape = self._counted(step.outputs[0], axis).at.shape
        if track.signal is None or track.signal.at.numel() != shape[axis]:
            return lost
        return [replace(track.signal, at=track.signal.at.view(shape))]

    def _concatenated(self, step: Step, given: list[list[Track]], axis: int) -> list[Track]:
        rank = len(step.outputs[0])
        pieces = []
        for dims, own in zip(step.inputs, given, strict=True):
            if 0 in (shape := self.replay.shape(dims)):
                continue
            if len(dims) < rank:
                pieces.append((1, [replace(track, at=track.at.unsqueeze(axis)) for track in own]))
            else:
                pieces.append((shape[axis], own))
        every = [track for _, tracks in pieces for track in tracks]
        kinds = {track.axes for track in every if axis in track.axes}
        if not kinds and all(tracks and (n == 1 or tracks[0].axes) for n, tracks in pieces):
            first, last = pieces[0][1][0], pieces[-1][1][0]
            if (first.lost and not first.axes) or coordinates.lie_apart(first.at, last.at):
                kinds = {first.axes | {axis}}  # positions or frames, as from a loop
        found, placed = [], set()
        for kind in sorted(kinds, key=sorted):
            parts = [next((t for t in ts if t.axes <= kind), None) for _, ts in pieces]
            chosen = [part for part in parts if part]
            placed.update(chosen)
            lead = max(chosen, key=lambda track: (track.lost, len(track.axes)))
            shape = [max(part.at.shape[a] for part in chosen) for a in range(rank)]
            blocks = [
                (part.at if part else _NOWHERE).expand([*shape[:axis], length, *shape[axis + 1 :]])
                for (length, _), part in zip(pieces, parts, strict=True)
            ]
            found.append(_moved(lead, torch.cat(blocks, axis), step, is_cause=True))
        return found + [t for t in every if t not in placed and axis not in t.axes]

    def _assigned(self, step: Step, given: list[list[Track]]) -> list[Track]:
        """`target[index] = value`."""
        target, last = given[0], len(given) - 1
        if not isinstance(step.args[2], Tensor) or not given[last]:
            return target
        shape, found = self.replay.shape(step.inputs[0]), []
        for track in given[last]:
            value = track.at.expand(self.replay.shape(step.inputs[last]))
            written = self.replay.run(step, {0: _NOWHERE.expand(shape), last: value})
            if written is None:
                dims = step.outputs[0]
                return target + self._lost(step, dims, self._named(dims) or None)
            # Along an axis that holds no positions, it does not matter which part was written.
            written = coordinates.compact(written)
            held = {a for t in target for a in t.axes} | set(self._named(step.inputs[0]))
            for axis in coordinates.varying_axes(written) - held if held else ():
                mean = written.nanmean(axis, keepdim=True)
                written = mean if coordinates.agree(written, mean.expand_as(written)) else written
            found.append(_moved(track, written, step))
        return target + found


_NOWHERE = torch.tensor(math.nan, dtype=torch.float64, device="cpu")


def _holds(track: Track, dims: Dims, other: Dims) -> bool:
    """Whether a track of a tensor with `dims` can be one of a tensor with the `other` dims."""
    return len(dims) == len(other) and all(dims[axis] == other[axis] for axis in track.axes)


def _mixes(chain: Chain, track: Track) -> bool:
    link = chain[0]
    return isinstance(link, Axes) and any(link.moves[a][1] is Plain.MIX for a in track.axes)


def _reach(step: Step, index: int, chain: Chain, track: Track) -> list[int]:
    """The output axes that an op may put the positions on, where it is not followed."""
    link, dims, result = chain[0], step.inputs[index], step.outputs[0]
    if isinstance(link, Axes):
        moves = [link.moves[axis] for axis in track.axes]
        if all(target is not None or move is Plain.MIX for target, move in moves):
            return [target for target, _ in moves if target is not None]
    spared = {a for a, dim in enumerate(dims[: len(result)]) if dim == result[a]} - track.axes
    return [axis for axis in range(len(result)) if axis not in spared]


def _moved(track: Track, at: Tensor, step: Step, *, is_cause: bool = False) -> Track:
    if at is track.at:
        return track
    cause = track.cause
    if not track.lost:
        is_line = len(coordinates.varying_axes(at)) <= 1
        cause = step if is_cause or cause is None else cause
        cause = None if is_line and coordinates.rises(at.flatten()) else cause
    return replace(track, at=at, cause=cause)


def _joined(tracks: Sequence[Track], step: Step) -> list[Track]:
    """One track for each set of axes. Tracks that meet there must agree on the order."""
    if len(tracks) < 2:
        return list(tracks)
    kept: dict[frozenset[int], Track] = {}
    # Frequencies that are added to positions only mix them, so they come last.
    for track in sorted(tracks, key=lambda t: (t.signal is not None, not t.lost, t.age)):
        first = kept.setdefault(track.axes, track)
        if first is track or first.lost or track.signal or not track.axes:
            continue
        if first.at.shape != track.at.shape or not coordinates.agree(first.at, track.at):
            kept[track.axes] = replace(first, cause=track.cause or first.cause or step, lost=True)
        elif first.at is not track.at and (holes := first.at.isnan()).any():
            kept[track.axes] = _moved(first, torch.where(holes, track.at, first.at), step)
    # What is the same all over a window, such as its keys, adds nothing to the order within it.
    return [t for axes, t in kept.items() if (t.lost and axes) or not any(axes < o for o in kept)]
