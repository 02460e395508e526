"""How a tensor of a tile stands to that of the whole, and keeping that up through writes."""

from __future__ import annotations

from contextlib import suppress
from enum import Enum
from typing import Any, NamedTuple, TypeAlias

from sizesolver.geometry.tiling.lanes import Border, Lane, Mover, Unlike
from sizesolver.ir.ops import written_by
from sizesolver.ir.records import Dims, Site, Step
from sizesolver.ir.tensor import ShapeTensor

_UNTRACED = "takes a tensor whose making was not traced, such as random numbers or a changed buffer"


class Alike(Enum):
    FIXED = "the same in every tile and in the whole, as a weight is"
    UNIFORM = "the same all along the one axis that grows"


class Addresses(NamedTuple):
    """The indices that a max pool returns, which count from the start of the tile."""

    lane: Lane
    pool: Step


class Blocked(NamedTuple):
    """What is not shown to be in another state."""

    site: Site
    why: str  # completes a sentence about it

    def __str__(self) -> str:
        return f"{self.site} {self.why}"


State: TypeAlias = Alike | Lane | Border | Addresses | Blocked


def lane_of(mover: Mover, state: State, dims: Dims) -> Lane:
    if isinstance(state, Border):
        raise Unlike(f"reads values from one end of {mover.name} everywhere")
    if isinstance(state, Addresses):
        raise Unlike("uses a pool's indices, which count from the start of the input")
    return state if isinstance(state, Lane) else mover.along(dims)


class _Held(NamedTuple):
    tensor: Any
    step: Step
    dims: Dims
    state: State


class States:
    """The state of each tensor so far."""

    def __init__(self, mover: Mover) -> None:
        self.mover = mover
        self._held: dict[int, _Held] = {}  # by the tensor's id
        self._memories: dict[int, set[int]] = {}  # the tensors that may share one's memory

    def of(self, tensor: Any, source: Step | None, dims: Dims, reader: Site) -> State:
        is_input = source is not None and source.func is None
        if type(tensor) is not ShapeTensor and not is_input:
            return Alike.FIXED
        if source and is_input and id(tensor) not in self._held:
            self._hold(_Held(tensor, source, dims, self._of_input(source, dims)))
        # A copy that left no step, as `Variable(x)` makes, names the step of its original.
        for each in [tensor, *(source.results if source and len(source.results) == 1 else ())]:
            if (held := self._held.get(id(each))) and held.step is source and held.dims == dims:
                self._share(tensor, each)
                return held.state
        return Blocked(reader, _UNTRACED)

    def _of_input(self, step: Step, dims: Dims) -> State:
        try:
            return self.mover.along(dims) if self.mover.varying_axes(dims) else Alike.FIXED
        except Unlike:
            return Blocked(step.site, f"does not have {self.mover.name} on just one axis")

    def note(self, step: Step, made: list[State]) -> None:
        """The states of a step's results."""
        written = {id(tensor) for tensor in written_by(step.func, step.args, step.kwargs)}
        written |= self._held.keys() & {*map(id, step.results)} - {*map(id, step.tensors)}  # out=
        for tensor, dims, state in zip(step.results, step.outputs, made, strict=True):
            cropped = self._cropped(tensor) if id(tensor) in written else set()
            new = _Held(tensor, step, dims, state)
            if cropped & {id(other) for other in step.tensors if other is not tensor}:
                why = f"overwrites positions of {self.mover.name} that it reads"
                new = new._replace(state=Blocked(step.site, why))
            self._hold(new)
            if step.op.may_alias:
                self._share(tensor, step.tensors[0])
            for key in self._memories[id(tensor)] - {id(tensor)} if id(tensor) in written else ():
                if held := self._held.get(key):
                    in_line = not cropped & {key, id(tensor)}
                    self._held[key] = held._replace(state=self._overwritten(held, new, in_line))

    def _cropped(self, tensor: Any) -> set[int]:
        """The views of its memory that leave out an end of the axis, and so may lie shifted."""
        covered = {}
        for key in self._memories.get(id(tensor), set()) & self._held.keys():
            with suppress(Unlike):
                held = self._held[key]
                lane = lane_of(self.mover, held.state, held.dims)
                covered[key] = lane.length.tile / lane.scale
        return {key for key, length in covered.items() if length < max(covered.values())}

    def _hold(self, held: _Held) -> None:
        self._held[id(held.tensor)] = held
        self._share(held.tensor, (getattr(held.tensor, "aliases", None) or [held.tensor])[0])

    def _share(self, tensor: Any, other: Any) -> None:
        one, two = (self._memories.setdefault(id(each), {id(each)}) for each in (tensor, other))
        if one is not two:
            two |= one
            self._memories |= dict.fromkeys(one, two)

    def _overwritten(self, held: _Held, written: _Held, in_line: bool) -> State:
        """A tensor, after a write to one that shares its memory."""
        if held.state is written.state is Alike.FIXED or isinstance(held.state, Blocked):
            return held.state
        if isinstance(written.state, Blocked):
            return written.state
        with suppress(Unlike):
            own, other = (lane_of(self.mover, each.state, each.dims) for each in (held, written))
            if in_line and own.length == other.length:
                return own.within(other.low, other.high)
        return Blocked(written.step.site, f"writes to a part of {self.mover.name} through a view")
