"""Loops over a size, proved by induction.

The first turns and the last one run as they are. One turn stands for all those between: it has to
leave everything as it found it, but for lists, and counters and tensors that grow by a fixed step.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from types import CodeType, FrameType
from typing import Any

import torch

from sizesolver.algebra.bounds import bounds
from sizesolver.algebra.expr import Dim, Expr, Reach, is_arbitrary
from sizesolver.algebra.logic import all_of, eq
from sizesolver.frontends.python import code_flow, frames
from sizesolver.frontends.python.counters import Counters
from sizesolver.frontends.python.growing_list import GrowingList
from sizesolver.frontends.python.instrumenting import is_instrumented
from sizesolver.frontends.python.loop_state import LoopState, forget_values
from sizesolver.frontends.python.numbers import for_model
from sizesolver.frontends.python.running import current
from sizesolver.ir.context import Restart, active, larger, smaller
from sizesolver.ir.records import Dims
from sizesolver.ir.tensor import ShapeTensor, shape

LOOP = "a loop runs over a size"
_FEW_TURNS = 16
_RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


class Turns(Sequence[Any]):
    """What a `for` is about to run over. Any other use pins `length`."""

    def __init__(self, length: Dim, item: Callable[[Dim], Any]) -> None:
        self.length, self.item = length, item

    def __len__(self) -> int:
        return current().pin(larger(self.length, 0), LOOP)

    def __getitem__(self, index: Any) -> Any:
        return list(self)[index]

    def __iter__(self) -> Iterator[Any]:
        # Between `enumerate` and us, say, there is a count that would miss the skipped turns.
        if code_flow.current_step(next(frames.foreign_frames())) == "GET_ITER":
            return self._by_induction()
        current().leaving_symbols()
        return map(self.item, range(len(self)))

    def __reversed__(self) -> Any:
        return Turns(self.length, lambda turn: self.item(self.length - 1 - turn))

    def _by_induction(self) -> Iterator[Any]:
        frame = next(frames.foreign_frames())
        if code_flow.current_step(frame) == "FOR_ITER" and shows_all_state(frame):
            yield from by_induction(frame, self.length, self.item)
        else:
            yield from map(self.item, range(len(self)))


def by_induction(frame: FrameType, length: Dim, item: Callable[[Dim], Any]) -> Iterator[Any]:
    """The loop in `frame` takes one item before each turn."""
    run = current()
    run.lessons.has_generalised = True
    induction = _Induction(frame, length)
    for turn in range(induction.first):
        if not run.branch(turn < length):
            return
        induction.look_before(turn)
        yield item(turn)
    if run.branch(length >= induction.first + 2):
        any_turn = run.count(induction.first, length - 2, Reach.ALL)
        induction.begin(any_turn)
        yield item(any_turn)
        induction.end(any_turn, length - 1 - induction.first)
    if run.branch(length > induction.first):
        yield item(length - 1)


def turns_of(length: Dim, item: Callable[[Dim], Any], op: str = "") -> Turns | None:
    """None unless a `for` is about to take them, as `op` gives them, and there may be many."""
    run, inside = current(), (op, "handle_torch_function")
    callers = (f for f in frames.foreign_frames() if not _is_torchs(f.f_code, inside))
    frame = next(callers, None)
    if isinstance(length, int) or frame is None or not run.lessons.generalises:
        return None
    is_taken = frames.is_model_code(frame.f_code) and code_flow.feeds_a_loop(frame)
    return Turns(length, item) if is_taken and are_many(length) else None


def are_many(turns: Dim) -> bool:
    low, high = bounds(turns, current().region.hull)
    return high - low > _FEW_TURNS or is_arbitrary(turns)


def _is_torchs(code: CodeType, names: Sequence[str]) -> bool:
    return code.co_name in names and not frames.is_model_code(code)


def _as_turns(value: Any) -> Turns | None:
    if type(value) is ShapeTensor and value.dims:
        return turns_of(value.dims[0], lambda turn: value.select(0, for_model(turn)))
    return value if type(value) is Turns else None


def rows_of(tensor: torch.Tensor) -> Sequence[torch.Tensor]:
    turns = _as_turns(tensor)
    return tensor.unbind(0) if turns is None else turns


def enumerated(iterable: Any, start: Any = 0) -> Any:
    turns = _as_turns(iterable)
    if turns is None:
        return enumerate(iterable, start)
    return Turns(turns.length, lambda turn: (start + for_model(turn), turns.item(turn)))


def zipped(*iterables: Any, strict: bool = False) -> Any:
    parts = [turns for turns in map(_as_turns, iterables) if turns is not None]
    lengths = [part.length for part in parts]
    if not parts or len(parts) < len(iterables) or (strict and len(set(lengths)) > 1):
        return zip(*iterables, strict=strict)
    return Turns(reduce(smaller, lengths), lambda turn: tuple(p.item(turn) for p in parts))


def new_list(made: list[Any]) -> list[Any]:
    """What a list display or comprehension gives in instrumented code."""
    run = active.get()
    if run is None or not run.lessons.looping_code:
        return made
    frame = next(frames.foreign_frames())
    if frames.name_of(frame.f_code) not in run.lessons.looping_code:
        return made
    run.lists.append(GrowingList(made, frame))
    return run.lists[-1]  # type: ignore[no-any-return]


def shows_all_state(frame: FrameType) -> bool:
    """A generator's caller has state of its own, and a comprehension keeps its result unnamed."""
    code, run = frame.f_code, current()
    if code.co_flags & _RESUMABLE or not code.co_flags & inspect.CO_OPTIMIZED:
        return False
    if code_flow.has_step(code, "MAP_ADD", "SET_ADD"):
        return False
    if not code_flow.has_step(code, "BUILD_LIST"):
        return True
    is_new = frames.name_of(frame.f_code) not in run.lessons.looping_code
    run.lessons.looping_code.add(frames.name_of(frame.f_code))
    if is_new:
        run.lessons.subject.swaps.request(frame)
        raise Restart
    run.leaving_symbols()
    return is_instrumented(code)


class _Induction:
    """The step from one turn of the loop in `frame` to the next."""

    def __init__(self, frame: FrameType, length: Dim) -> None:
        self.run, self.frame, self.length = current(), frame, length
        self.site = self.run.site("")
        self.first: int = self.run.lessons.first_turns.get(self.site, 1)
        self.lists = [each for each in self.run.lists if each.maker is frame]
        self.growing: list[GrowingList] = []

    def _state(self) -> LoopState:
        own, names = self.frame.f_locals, self.frame.f_code.co_names
        roots: dict[Any, Any] = {
            name: own[name] for name in sorted(code_flow.carried_names(self.frame) & {*own})
        }
        roots |= {("global", name): self.frame.f_globals.get(name) for name in names}
        roots |= {id(holder): holder.read() for holder in self.run.isolation.outside.changed()}
        roots["seeded", "draws"] = self.run.isolation.draws.seeded_states()
        for each in self.lists:
            if id(each) not in map(id, self.growing):
                roots["items", id(each)] = [each.items, each.times.copy()]
            elif each.last_is_read:
                roots["last", id(each)] = each.items[-1]
        return self.run.isolation.unwatched(LoopState, roots, self.lists)  # type: ignore[no-any-return]

    def look_before(self, turn: int) -> None:
        if turn == self.first - 1:
            self.lengths = [len(each.items) for each in self.lists]
            self.earlier = self._state()

    def begin(self, turn: Dim) -> None:
        """Put things as they would be before `turn`, if each turn does what the latest one did."""
        pairs = zip(self.lists, self.lengths, strict=True)
        self.growing = [each for each, length in pairs if len(each.items) > length]
        self.lengths = [len(each.items) for each in self.growing]
        self.before, self.choices, self.region = self._state(), self.run.choices, self.run.region
        self.steps: dict[Any, Dims] = {}  # by path, what a turn adds to a tensor that it changes
        for path, held in self.before.tensors.items():
            earlier = self.earlier.tensors.get(path)
            if not held.is_same(earlier):
                was = earlier.dims if earlier and earlier.form == held.form else held.dims
                self.steps[path] = tuple(a - b for a, b in zip(held.dims, was, strict=True))
                forget_values(held.tensor).dims = self._dims(path, turn - self.first)
        self.counters = Counters(self.frame, self.earlier, self.before)
        self.counters.advance(turn - self.first)
        for each in self.growing:
            each.open_turns += 1
        self.run.open_loops.append(self.site)

    def _dims(self, path: Any, turns: Dim) -> Dims:
        pairs = zip(self.before.tensors[path].dims, self.steps[path], strict=True)
        return tuple(size + turns * step for size, step in pairs)

    def end(self, turn: Dim, turns: Dim) -> None:
        """Confirm that guess, and put things as they are after so many `turns`."""
        after = self._state()
        lists = list(zip(self.growing, self.lengths, strict=True))
        if not self._repeats(after, turn, lists) or self.run.open_loops.pop() != self.site:
            raise self.run.lessons.unroll_further(self.site)
        for path in self.steps:
            self.before.tensors[path].tensor.dims = self.before.tensors[path].dims
        for path in self.steps:
            forget_values(after.tensors[path].tensor).dims = self._dims(path, turns)
        self.counters.advance(turns)
        for each, length in lists:
            each.open_turns -= 1
            each.repeat_from(length, turns)
            for item in each.items[length:]:
                if type(item) is ShapeTensor:
                    forget_values(item)

    def _repeats(self, after: LoopState, turn: Dim, lists: list[tuple[GrowingList, int]]) -> bool:
        counters, before = self.counters, self.before
        if counters.others_in(after) != counters.others_in(before):
            return False
        if after.tensors.keys() != before.tensors.keys():
            return False
        if not counters.have_advanced(after, turn + 1 - self.first):
            return False
        grows = any(step != 0 for steps in self.steps.values() for step in steps)
        if (grows or lists or counters.steps) and self.run.choices != self.choices:
            return False  # other turns may add otherwise
        if self.run.region != self.region and (counters.steps or self._growth_depends_on_length()):
            return False  # the guess was not confirmed for the sizes that it has cut
        for each, length in lists:
            added = each.items[length:]
            if not all(isinstance(item, torch.Tensor) for item in added):
                return False
            times = [times for place, times in each.times.items() if place >= length]
            if any(map(is_arbitrary, [*times, *(n for item in added for n in shape(item))])):
                return False
        return all(self._continues(path, held, turn) for path, held in after.tensors.items())

    def _growth_depends_on_length(self) -> bool:
        """If not, a loop that ends just before a failing turn has shown how that turn begins."""
        names: frozenset[str] = getattr(self.length, "names", frozenset())
        return any(
            isinstance(number, Expr) and number.names & names
            for path, steps in self.steps.items()
            for size, step in zip(self.before.tensors[path].dims, steps, strict=True)
            for number in ((size, step) if step != 0 else ())
        )

    def _continues(self, path: Any, held: Any, turn: Dim) -> bool:
        before = self.before.tensors[path]
        if path not in self.steps:
            return before.is_same(held)
        expected = self._dims(path, turn + 1 - self.first)
        return held.form == before.form and self.run.holds(all_of(*map(eq, held.dims, expected)))
