"""One pass through `forward`: the sizes still in play, and what rules and numbers ask of them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from itertools import pairwise
from types import FrameType
from typing import Any

import torch

from sizesolver.algebra.bounds import bounds
from sizesolver.algebra.evaluate import evaluate, is_opaque, subexpressions
from sizesolver.algebra.expr import Arbitrary, Condition, Dim, Expr, Reach, is_arbitrary
from sizesolver.algebra.logic import Truth, either, eq, negate
from sizesolver.algebra.ratio import Ratio
from sizesolver.algebra.recipes import is_logarithm
from sizesolver.frontends.python import arbitraries, disguise, frames, loops
from sizesolver.frontends.python.failures import Failures
from sizesolver.frontends.python.forks import Fork, Scope
from sizesolver.frontends.python.guesses import Chance
from sizesolver.frontends.python.hashing import Hashing
from sizesolver.frontends.python.isolation import Isolation
from sizesolver.frontends.python.lessons import Lessons
from sizesolver.frontends.python.numbers import for_model, shape_for_model
from sizesolver.frontends.python.running import PythonTracing
from sizesolver.frontends.python.ties import Ties
from sizesolver.frontends.python.while_loops import WhileLoops
from sizesolver.frontends.python.writes import Journal
from sizesolver.ir import reshapes
from sizesolver.ir.context import NeedsData, NeedsLimit, NeedsRewrite, Restart, Signal, Untraceable
from sizesolver.ir.ops import Concern, Role, op_name
from sizesolver.ir.records import Cut, Dims, Flatten, Reshape, Site, Step, Trace
from sizesolver.ir.tensor import ShapeTensor, shape, storage_key
from sizesolver.rules.api import op_of
from sizesolver.sets.pattern import TooIntricate
from sizesolver.sets.region import Point, Region
from sizesolver.solver import arbitrary, search

MOST_VALUES_TO_PIN = 256  # without giving up on an answer for all sizes
_MOST_DATA_TESTS = 200
_OPS_OF_A_PREAMBLE = 16  # so few that they are quickly followed again
_MOST_PARTINGS = 32  # on one path, between merges
_MOST_OUTCOMES = 64  # of one guess
_MOST_GUESSES = 6  # on one path, between merges
_MOST_CHOICES = 128  # ways that data and draws can fall, within one module at one size


class Run(PythonTracing):
    isolation: Isolation
    call_joining: Callable[..., Any]  # calls a function so that its paths are joined
    has_numpy_numbers = False  # a size that is computed may be one of numpy's scalars
    towards: Point | None = None  # the size whose side of each test comes first

    def __init__(self, lessons: Lessons, trace: Trace, root: Scope, fork: Fork) -> None:
        self.lessons, self.trace, self.solver = lessons, trace, trace.solver
        self.recording, self.real_factories = lessons.record, lessons.real_factories
        self.limited, self.pins_keys = lessons.limited, lessons.pins_keys
        self.unwatched: Callable[..., Any] = operator.call  # for code of our own alone
        self.scopes = [root]
        self.func: Any = None  # the op in progress
        self.step: Step | None = None
        self._met: dict[Truth, Region] = {}  # where each requirement last held throughout
        self.ops = 0
        self.model_calls = 0  # of functions in the model's own code
        self.flattens: list[Flatten] = []  # since the last linear layer
        self.hashing = Hashing(self)
        self.has_drawn = self.has_run_backward = self.claims = False
        self.has_graphs = self.has_inferred = False
        self.stale: dict[int, Any] = {}  # real tensors that shape-only values were written to
        self.reshaped_in_place: list[ShapeTensor] = []
        self.ties = Ties()
        self.on_stand_in = False
        self.tensors: set[Dims] = set()
        self.reshapes: list[Reshape] = []
        self.choices = 0  # how often data, a draw or a turn has chosen the way
        self.open_loops: list[Site] = []  # of which one turn is standing for many
        self.while_loops = WhileLoops()
        self.lists: list[Any] = []  # that such a turn may add to
        self.signal: Signal | None = None
        self.failures = Failures(self)
        self.follow(fork)

    def follow(self, fork: Fork) -> None:
        self.region, self.because, self.data_choices = fork
        scope = self.scopes[-1]
        scope.visits.clear()
        self.facts = scope.facts  # what tests have shown of arbitrary integers
        if fork.data_choices:
            scope.attempts[fork.region] = scope.attempts.get(fork.region, 0) + 1
            if scope.attempts[fork.region] > _MOST_CHOICES:
                place = fork.data_choices[-1][0].place[-3]
                raise Untraceable(f"data or random draws choose among too many paths, at {place}")
        self.last_test: Truth = True
        self.after_data_test = False
        self._data_tests = self._partings = 0

    @property
    def journal(self) -> Journal:
        return self.isolation.journal

    @property
    def has_python_backward(self) -> bool:
        return self.isolation.has_python_backward

    @has_python_backward.setter
    def has_python_backward(self, value: bool) -> None:
        self.isolation.has_python_backward = value

    def here(self) -> Fork:
        """The current path, as something to come back to."""
        return Fork(self.region, self.because, self.data_choices)

    def site(self, op: str | None = None) -> Site:
        name = op_name(self.func) if op is None else op
        return Site(name, self.scopes[-1].path, frames.current_source())

    # What is known

    def holds(self, condition: Truth) -> bool:
        if isinstance(condition, bool):
            return condition
        return self.holds_on(self.region, self.facts, condition)

    def holds_on(self, region: Region, facts: Sequence[Condition], condition: Truth) -> bool:
        if is_arbitrary(condition):
            return arbitrary.always(region, condition, facts)
        return self.unwatched(self.solver.holds, region, condition)  # type: ignore[no-any-return]

    def choose(self, condition: Truth, then: Dim, otherwise: Dim) -> Dim:
        if then == otherwise or self.holds(condition):
            return then
        return otherwise if self.holds(negate(condition)) else either(condition, then, otherwise)

    def settled(self, value: Expr) -> Dim:
        """`value` as a number, if bounds leave it only one."""
        if self.lessons.keep_formulas:
            return value
        low, high = bounds(value, self.region.hull, self.region.known_bounds)
        return low if low == high else value  # type: ignore[no-any-return]

    def shown(self, sizes: Dim | Dims) -> Any:
        return self.unwatched(shape_for_model if isinstance(sizes, tuple) else for_model, sizes)

    def printed(self, outline: str) -> str:
        return disguise.printed(outline)

    def example_of(self, value: Expr | Ratio) -> Any:
        """A value that it takes, for text that only people read."""
        point = next(iter(search.samples(self.region)), dict.fromkeys(self.region.names, 1))
        return evaluate(value.recipe if isinstance(value, Ratio) else value, point)

    def narrowed(self, condition: Truth) -> Region:
        try:
            return self.solver.restrict(self.region, condition)
        except TooIntricate as error:
            raise NeedsLimit(f"{error}, at {self.site()}", self._open_names(condition)) from None

    def _open_names(self, node: Any) -> set[str]:
        """The names in `node` that have several values left, and no limit."""
        names = node.names & self.lessons.unlimited if self.limited else node.names
        return {name for name in names if len({*self.region.hull[name]}) > 1}

    def _is_limited(self, node: Any) -> bool:
        return self.limited and not self._open_names(node)

    # Requirements and branches

    def require(
        self,
        condition: Truth,
        reason: str,
        values: Any,
        axis: int | None,
        certain: bool,
        concern: Concern,
    ) -> None:
        if self._met.get(condition) is self.region:
            return
        if is_arbitrary(condition):
            needed, shown, is_certain = arbitraries.needs_of_sizes(self, condition, values)
            self.require(needed, reason, shown, axis, certain and is_certain, concern)
            if not self.holds(condition):
                raise self.untraceable("an op may fail for some data, or at some index of a loop")
            return
        kept = self.narrowed(condition)
        if kept is self.region:
            self._met[condition] = kept
            return
        lost = self.solver.outside(self.region, kept)
        cut = Cut(
            condition, reason, values, self.site(), lost, axis, certain, self.step, concern=concern
        )
        if not kept:
            if not certain and frames.inside_try():  # whether the handler runs is open too
                self._lose(cut)
            raise self.rejection(cut)
        if certain and frames.inside_try():
            self.postpone(Fork(lost, negate(condition), self.data_choices))
        else:
            self._lose(cut)
        self.region = kept

    def branch(self, condition: Truth) -> bool:
        if isinstance(condition, bool):
            return condition
        if is_opaque(condition) and frames.may_take_extreme():
            self.leaving_symbols()
        if is_arbitrary(condition):
            return arbitraries.branch(self, condition)
        try:
            kept = self.unwatched(self.solver.restrict, self.region, condition)
        except TooIntricate as error:
            if self.limited or (outcome := self.guess(2)) is None:
                reason = f"{error}, at {self.site('')}"
                raise NeedsLimit(reason, self._open_names(condition)) from None
            self.region = copy(self.region)  # what rules keep for it is for this outcome alone
            return bool(outcome)
        self.last_test = condition if kept else negate(condition)
        self.after_data_test = self.after_data_test and frames.about_to_raise()
        if kept and kept is not self.region:
            self._partings += 1
            if self._partings > _MOST_PARTINGS and not self._is_limited(condition):
                reason = f"a loop keeps testing a size, at {self.site('')}"
                raise NeedsLimit(reason, self._open_names(condition))
            rest = self.unwatched(self.solver.outside, self.region, kept)
            if self.towards is not None and self.towards in rest:
                self.postpone(Fork(kept, condition, self.data_choices))
                self.region = rest
                self.because = self.last_test = negate(condition)
                return False
            self.postpone(Fork(rest, negate(condition), self.data_choices))
            self.region, self.because = kept, condition
        return bool(kept)

    def postpone(self, fork: Fork) -> None:
        self._join_in_helper()
        self.scopes[-1].forks.append(fork)
        self.scopes[-1].tests.append(fork.because)

    def _join_in_helper(self) -> None:
        """Each path through a function that pads the input, say, would run all that follows."""
        is_early = self.ops <= _OPS_OF_A_PREAMBLE and not (self.trace.chance or self.recording)
        if is_early and self.lessons.merge and self.lessons.learns_that_a_helper_forks():
            raise NeedsRewrite

    def branch_on_data(self, *, from_data: bool, from_sizes: bool = False) -> bool:
        if from_sizes and not self.recording:
            if (guessed := self.guess(2)) is not None:
                return bool(guessed)
            self.wants_values()
        self._join_in_helper()
        self._data_tests += 1
        if self._data_tests > _MOST_DATA_TESTS:
            raise self.untraceable("a loop runs until a tensor's values end it")
        if not from_data and self.lessons.data_tests_disagree:
            self.wants_values()
        self.lessons.data_test = self.site("")
        outcome = bool(self.take_chance(2, drawn=False))
        self.after_data_test = from_data
        return outcome

    def choose_draw(self, count: int) -> int:
        """Follow each of so many ways for a draw to fall; a size has to work in all."""
        if count > _MOST_CHOICES:
            raise self.untraceable("a random draw has too many values to follow")
        return self.take_chance(count, drawn=True)

    def guess(self, count: int) -> int | None:
        if not self.lessons.may_guess or count > _MOST_OUTCOMES:
            return None
        if sum(chance.guessed > 0 for chance, _ in self.data_choices) > _MOST_GUESSES:
            self.lessons.give_up_short_cut()
            raise Restart
        self.lessons.guesses.any_made, self.after_data_test = True, False
        return self.take_chance(count, drawn=False, guessed=count)

    def _visit(self) -> tuple[Any, ...]:
        """Tells this point of the path from all others, in the same way on each attempt."""
        spot = self._spot()
        visits = self.scopes[-1].visits
        visits[spot] = visits.get(spot, 0) + 1
        calls = [
            (inner.path, outer.visits.get(inner.path)) for outer, inner in pairwise(self.scopes)
        ]
        return (*calls, *spot, visits[spot])

    def _spot(self) -> tuple[Any, ...]:
        return self.site(""), next(frames.foreign_frames()).f_lasti

    def take_chance(self, count: int, *, drawn: bool, guessed: int = 0) -> int:
        self.choices += 1
        self.trace.chance = self.site("")
        chance = Chance(self._visit(), drawn, guessed)
        outcome = dict(self.data_choices).get(chance)
        if outcome is None:
            for other in range(1, count):
                self.postpone(
                    Fork(self.region, self.because, (*self.data_choices, (chance, other)))
                )
            outcome = 0
            self.data_choices += ((chance, outcome),)
        return outcome

    def pin(self, value: Dim, reason: str = "") -> int:
        if isinstance(value, int):
            return value
        low, high = bounds(value, self.region.hull)
        if low == high:
            return int(low)
        if is_arbitrary(value):
            raise self.untraceable("Python needs the value of a loop's index or of the data")
        points = search.samples(self.region)
        if not points and self.limited and (point := search.member(self.region)):
            points = [dict(zip(self.region.names, point, strict=True))]  # relations hid it
        if points and self.holds(eq(value, number := int(evaluate(value, points[0])))):
            return number
        if not points or (high - low >= MOST_VALUES_TO_PIN and not self._is_limited(value)):
            site = self.site("" if reason else None)
            reason = reason or "the number of results depends on a size"
            raise NeedsLimit(f"{reason}, at {site}", self._open_names(value))
        kept = self.narrowed(eq(value, number))
        scope = self.scopes[0]
        if any(map(is_logarithm, subexpressions(value))):
            self.lessons.logarithm = self.site("")
            scope = self.scopes[-1]  # the sizes stay formulas, so these paths are likely to join
        if rest := self.solver.outside(self.region, kept):
            scope.forks.append(Fork(rest, True, self.data_choices))
        self.region = kept
        return number

    def pieces(self, count: Dim) -> int:
        """Unpacking the results leaves only one choice."""
        if not isinstance(count, int) and op_of(self.func).role is Role.SPLIT:
            wanted = frames.unpacked_into(op_name(self.func))
            if wanted is not None and not self.branch(eq(count, wanted)):
                raise self.failure(f"{wanted} names cannot take that many pieces", ValueError)
        return self.pin(count)

    # Counts in the data, and turns of loops

    def count(self, low: Dim, high: Dim | None, reach: Reach = Reach.UNKNOWN) -> Dim:
        if low == high:
            return low
        if not self.lessons.generalises or self.on_stand_in:
            raise NeedsData("what it returns depends on the data")
        self.lessons.has_generalised = True
        return Arbitrary(self._visit(), low, high, reach)

    def rows_of(self, tensor: torch.Tensor) -> Iterator[torch.Tensor]:
        return iter(loops.rows_of(tensor))

    def need_loops_closed(self) -> None:
        """A turn that stands for others has to come to its end, and to be counted as many."""
        if self.open_loops:
            raise self.lessons.unroll_further(self.open_loops[-1])
        if any(each.times for each in self.lists) and self.isolation.may_read_raw_lists:
            raise Untraceable("a list that a loop has filled may be read by C code")

    # Failures

    def failure(self, reason: str, kind: type[Exception]) -> Exception:
        """What Python itself raises at every size still in play."""
        cut = Cut(negate(self.last_test), reason, (), self.site(""), self.region)
        return self.failures.raised(kind, cut)

    def rejection(self, cut: Cut) -> Exception:
        """What torch raises for an op's unmet requirement."""
        return self.failures.raised(op_of(self.func).raises, cut)

    def is_failure(self, error: BaseException) -> bool:
        return error in self.failures

    def died(self, error: BaseException) -> None:
        """Record that `error` ends the current path."""
        self.step = None
        self.raise_signal()
        self.need_loops_closed()
        if (cut := self.failures.cut_for(error)) is not None:
            self._lose(cut)

    def raise_signal(self) -> None:
        if self.signal is not None:
            raise self.signal

    def _lose(self, cut: Cut) -> None:
        if self.on_stand_in:
            raise Untraceable(self.trace.stand_in)
        drawn = {chance.drawn for chance, _ in self.data_choices} == {True}
        self.trace.cuts.append(replace(cut, drawn=True) if drawn else cut)

    # Where symbols end

    def untraceable(self, reason: str) -> Untraceable:
        return Untraceable(f"{reason}, at {self.site('')}".removesuffix(", at "))

    def in_compiled_code(self) -> Untraceable:
        """Once the caller is instrumented, a later pass may find a way around."""
        callers = (f for f in frames.foreign_frames() if frames.is_model_code(f.f_code))
        if (frame := next(callers, None)) is not None:
            self.lessons.subject.swaps.request(frame)
        return self.untraceable("a tensor goes to TorchScript or a C++ extension")

    def leaving_symbols(self, frame: FrameType | None = None) -> None:
        """Begin again, if instrumenting `frame`, or else the caller, may keep it symbolic."""
        frame = frame or next(frames.foreign_frames(), None)
        if frame is not None and self.lessons.subject.swaps.request(frame):
            signal = NeedsRewrite()
            signal.code = frame.f_code
            raise signal

    def resumes_after(self, signal: NeedsRewrite) -> bool:
        """Instrument the function at once, if the innermost call can then simply be made again.

        Chances and turns are told apart by places in the bytecode, which would move.
        """
        has_places = self.trace.chance or self.open_loops or self.facts
        is_watched = self.recording or self.lessons.watch or self.isolation.draws.seeded_states()
        if self.signal is not signal or signal.code is None or has_places or is_watched:
            return False
        if not self.lessons.subject.swaps.swap_now(signal.code, self.isolation.swapped):
            return False
        self.signal = None
        self.follow(self.here())
        return True

    def wants_integers(self, index: torch.Tensor) -> None:
        self.lessons.use_integer_input(shape(index))

    def wants_values(self) -> None:
        """From now on build tensors such as `arange(h)` for real, as their values are read."""
        if not self.real_factories:
            self.lessons.real_factories = self.site()
            raise Restart

    def wants_autograd(self) -> None:
        self.isolation.need_autograd()

    def use_stand_in(self, reason: str) -> None:
        reason = f"{reason}, at {self.site('')}"
        if self.lessons.count_matters_at not in (None, frames.current_source()):
            reason += f", and may matter at {self.lessons.count_matters_at}"
        if self.has_drawn:  # one made-up value cannot stand for every draw
            raise Untraceable(reason)
        if not self.limited or self.lessons.unlimited:
            raise NeedsLimit(reason)
        self.on_stand_in = True
        self.trace.stand_in = self.trace.stand_in or reason

    def is_stale(self, tensor: torch.Tensor) -> bool:
        return bool(self.stale) and storage_key(tensor) in self.stale

    # Notes for later stages

    def assume(self, what: str) -> None:
        _, before = self.trace.assumptions.get(site := self.site(), (what, self.region))
        self.trace.assumptions[site] = what, before | self.region

    def reshaping(self, tensor: torch.Tensor, target: Any) -> None:
        dims, target = shape(tensor), tuple(target)
        if reshapes.may_matter(dims, target) and not any(map(is_arbitrary, dims + target)):
            fixed = [self.is_fixed(dim) for dim in dims + target]
            site = self.site()
            flatten, spill = reshapes.classify(dims, target, fixed, site, self.region, self.ops)
            if flatten or spill:
                self.lessons.guesses.note(
                    (site.source, dims, target, self.region), self.data_choices
                )
            self.flattens += [flatten] if flatten else []
            self.trace.flattens += [flatten] if flatten else []
            self.trace.spills += [spill] if spill else []
            self.reshapes.append(Reshape(site, dims, target, self.region))

    def is_fixed(self, dim: Dim) -> bool:
        return isinstance(dim, int)

    def entering_linear(self, weight: torch.Tensor | None, features: Dim | None = None) -> None:
        if self.flattens:
            last = reshapes.fed_to_head(self.flattens, features)
            last.head, last.head_width = self.site(), None if weight is None else shape(weight)[-1]
            self.flattens = []
