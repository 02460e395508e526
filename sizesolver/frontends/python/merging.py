"""Joining the paths through a call when it returns, so that branches add instead of multiply."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import partial
from types import FunctionType, MethodType
from typing import Any, NamedTuple

import torch
from torch.overrides import handle_torch_function
from torch.utils._pytree import tree_flatten, tree_unflatten

from sizesolver.algebra.bounds import bounds
from sizesolver.algebra.expr import (
    Arbitrary,
    Condition,
    Dim,
    Expr,
    factorise,
    is_arbitrary,
    product,
    with_ceilings,
)
from sizesolver.algebra.logic import Compare, Truth, all_of, eq
from sizesolver.frontends.python import frames, habits
from sizesolver.frontends.python.call_start import CallStart, is_tagged
from sizesolver.frontends.python.forks import Fork, Scope
from sizesolver.frontends.python.numbers import Shape, Size, from_model
from sizesolver.frontends.python.origins import of_input
from sizesolver.frontends.python.run import Run
from sizesolver.ir.context import MODEL_ERRORS, NeedsRewrite
from sizesolver.ir.tensor import Origin, ShapeTensor, new_tensor, shape_only
from sizesolver.rules.api import RULES
from sizesolver.rules.layouts import join_layouts
from sizesolver.sets.region import Region


class _Outcome(NamedTuple):
    fork: Fork  # where its path ended
    facts: tuple[Condition, ...]
    value: Any


class _Differ(Exception):
    """Two results cannot be written as one."""


class JoiningCall:
    """Calls a module, method or function once for each path, and goes on with all that agree.

    The rest are left to the enclosing call, which runs again for them.
    """

    def __init__(self, run: Run, callee: Any, path: str, args: Any, kwargs: Any) -> None:
        self.run, self.callee, self.args, self.kwargs = run, callee, args, kwargs
        self.is_module = type(callee) not in (FunctionType, MethodType)
        owner = callee.__self__ if type(callee) is MethodType else callee
        swaps = run.lessons.subject.swaps
        if self.is_module and swaps.is_first_call(type(callee)):
            swaps.swap_ahead(habits.members_of(type(callee), ["forward"]), run.isolation.swapped)
        visits = run.scopes[-1].visits
        visits[path] = visits.get(path, 0) + 1
        self.scope = Scope(path, [], run.facts, [], {}, {})
        self.entry, self.ops = (run.region, run.because, run.data_choices), run.ops
        self.start = CallStart(run, owner, (args, kwargs), is_helper=not self.is_module)

    def result(self) -> Any:
        run, scope = self.run, self.scope
        outcomes: list[_Outcome] = []
        run.scopes.append(scope)
        try:
            value, error = self._attempt()
            while (scope.forks or outcomes) and not self._is_in_vain() and self._is_repeatable():
                if error is None:
                    outcomes.append(_Outcome(run.here(), run.facts, value))
                elif frames.inside_try():  # the caller has to see this error for itself
                    run.scopes[-2].forks.append(run.here())
                else:
                    run.died(error)
                if not scope.forks:
                    return self._merged(outcomes)
                run.follow(scope.forks.pop())
                run.ops = self.ops
                value, error = self._attempt()
            scope.forks += [outcome.fork for outcome in outcomes]
            if error is not None:
                raise error
            return value
        finally:
            run.scopes.pop()
            if scope.forks:
                run.scopes[-1].forks += scope.forks
                run.scopes[-1].tests += scope.tests

    def _attempt(self) -> tuple[Any, BaseException | None]:
        callee, reshapes = self.callee, len(self.run.reshapes)
        call = callee._call_impl if self.is_module else callee
        if type(callee) in RULES:
            call = partial(handle_torch_function, type(callee), (), callee)
        try:
            return self.run.isolation.watched(call, *self.args, **self.kwargs), None
        except MODEL_ERRORS as error:
            vars(error).setdefault("module_path", self.scope.path)
            return None, error
        except NeedsRewrite as signal:
            is_unnoted = len(self.run.reshapes) == reshapes  # they are counted by their visits
            if not (
                signal.code
                and is_unnoted
                and self._is_repeatable()
                and self.run.resumes_after(signal)
            ):
                signal.code = None  # an outer call would miss the paths that have ended here
                raise
        self.run.ops = self.ops
        return self._attempt()

    def _is_in_vain(self) -> bool:
        """Whether the pass only goes on to find more functions to instrument."""
        return self.run.lessons.subject.swaps.pending

    def _is_repeatable(self) -> bool:
        return self.run.lessons.merge and not self.run.on_stand_in and self.start.still_holds()

    def _merged(self, outcomes: list[_Outcome]) -> Any:
        first, others = outcomes[0].fork, outcomes[1:]
        joined, region, apart = self._joined(outcomes[0], others)
        if apart:  # a later fork retraces the first's data and draws, so it can stand for no other
            alike = [other for other in others if other.fork.data_choices == first.data_choices]
            if len(alike) < len(others):
                joined, region, apart = self._joined(outcomes[0], alike)
                apart += [o.fork for o in others if o.fork.data_choices != first.data_choices]
        self.scope.forks += apart
        self.run.ties.keep(self._ties_of(joined), len(self.run.isolation.called))
        self.run.follow(
            (Fork(*self.entry) if others and not apart else first)._replace(region=region)
        )
        return joined

    def _joined(self, first: _Outcome, others: list[_Outcome]) -> tuple[Any, Region, list[Fork]]:
        apart = []
        for other in others:
            try:
                value = _join(self.run, first, other, self._outlives_the_call)
                if self.run.lessons.keeps_ties and self._ties_of(value):
                    raise _Differ
                region = first.fork.region | other.fork.region
                first = _Outcome(first.fork._replace(region=region), self.scope.facts, value)
            except _Differ:
                apart.append(other.fork)
        return first.value, first.fork.region, apart

    def _ties_of(self, value: Any) -> list[tuple[ShapeTensor, ShapeTensor]]:
        return self.run.ties.between(value, (self.args, self.kwargs))

    def _outlives_the_call(self, value: Any) -> bool:
        """Whether it is a list or dict that others hold, so that no copy can stand for it."""
        return issubclass(type(value), list | dict) and (
            self.run.isolation.outside.has_met(value) or _is_in(value, (self.args, self.kwargs))
        )


def _is_in(part: Any, whole: Any) -> bool:
    items = whole.values() if issubclass(type(whole), dict) else whole
    is_container = issubclass(type(whole), tuple | list | dict)
    return part is whole or (is_container and any(_is_in(part, item) for item in items))


def _join(run: Run, first: _Outcome, second: _Outcome, is_leaf: Callable[[Any], bool]) -> Any:
    counts: dict[tuple[Dim, Dim], Dim] = {}

    def holds(outcome: _Outcome, truth: Truth) -> bool:
        return run.holds_on(outcome.fork.region, outcome.facts, truth)

    def formula(one: Dim, two: Dim) -> Dim | None:
        """One for both. An area is joined side by side."""
        if one == two:
            return one
        (number, factors), (other_number, others) = _factors(one), _factors(two)
        if number == other_number and len(factors) == len(others) > 1:
            joined = [both for both in map(formula, factors, others) if both is not None]
            if len(joined) == len(factors):
                return product([number, *joined])
        for both in _common_formulas(one, two, run.scopes[-1].tests):
            if holds(first, eq(both, one)) and holds(second, eq(both, two)):
                return both
        return None

    def dim(one: Dim, two: Dim) -> Dim:
        if (both := formula(one, two)) is not None:
            return both
        if (one, two) not in counts:
            counts[one, two] = either_count(one, two)
        return counts[one, two]

    def either_count(one: Dim, two: Dim) -> Dim:
        """A new count, if the bound of one side's holds for the other too."""
        for high in (side.high for side in (one, two) if isinstance(side, Arbitrary)):
            sides = zip((first, second), (one, two), strict=True)
            if high is not None and all(holds(o, all_of(n >= 0, n <= high)) for o, n in sides):
                return run.count(0, high)
        raise _Differ

    def leaf(one: Any, two: Any) -> Any:
        if one is two:
            return one
        one, two = _as_shape_only(one), _as_shape_only(two)
        kinds = {type(one), type(two)}
        if kinds <= {int, Size}:
            joined = dim(from_model(one), from_model(two))
            return joined if isinstance(joined, int) else Size(joined)
        if kinds == {Shape} and len(one) == len(two):
            return Shape(map(leaf, one, two))
        if kinds == {ShapeTensor} and _alike(one, two):
            tensor = new_tensor(list(map(dim, one.dims, two.dims)), one.kind)
            join_layouts(tensor, (one, two), (first.fork.region, second.fork.region))
            if is_arbitrary(product(tensor.dims)):  # an empty side has no say in the values
                one, two = two if 0 in one.dims else one, one if 0 in two.dims else two
            same_span = one.span == two.span and type(one.span) is type(two.span)
            tensor.span = one.span if same_span else None
            tensor.origin = _joined_origin(one, two)
            tensor.from_data, tensor.step = one.from_data and two.from_data, one.step
            if one.is_python_number:
                tensor.is_python_number = True
            run.ties.join(tensor, one, two)
            return tensor
        if len(kinds) == 1 and kinds <= {bool, float, str} and one == two:
            return one
        raise _Differ

    leaves, structure = tree_flatten(first.value, is_leaf)
    other_leaves, other_structure = tree_flatten(second.value, is_leaf)
    if structure != other_structure:
        raise _Differ
    return tree_unflatten(list(map(leaf, leaves, other_leaves)), structure)


def _as_shape_only(value: Any) -> Any:
    """What a path returns where it has found nothing is often a real, empty tensor."""
    return shape_only(value) if type(value) is torch.Tensor and not value.numel() else value


def _joined_origin(one: ShapeTensor, two: ShapeTensor) -> Origin:
    """Positions whose bounds differ keep their paths apart: a table may set each a limit."""
    first, second = one.origin or of_input(one), two.origin or of_input(two)
    if (first, one.span) == (second, two.span):
        return first
    grows = first.grows or second.grows
    positions = not one.is_floating_point() and one.kind is not torch.bool
    if positions and (grows or one.span or two.span):
        raise _Differ
    return Origin(grows or one.from_data != two.from_data or bool(one.span and two.span))


def _factors(value: Dim) -> tuple[int, list[Expr]]:
    number, factors = factorise(value)
    return number, sorted(factors, key=lambda factor: sorted(factor.names))


def _common_formulas(one: Dim, two: Dim, tests: list[Truth]) -> Iterator[Dim]:
    """Guesses at one formula for both: `H//2` if H is even, else `H//2 + 1`, is `(H + 1)//2`."""
    yield from (one, two)
    for remainder, high in _remainders(tests, getattr(one, "names", frozenset())):
        is_not_zero = (remainder + high) // (high + 1)
        for even, other in ((one, two), (two, one)):
            for base in (even, even - remainder):  # the same, where the remainder is 0
                if isinstance(other - base, int):
                    yield with_ceilings(base + (other - base) * is_not_zero)


def _remainders(tests: list[Truth], names: frozenset[str]) -> Iterator[tuple[Dim, int]]:
    """Those that were tested, with their highest values.

    Those of `names` come first: another's may fit by chance, and tie a height to a width.
    """
    equations = [t for t in dict.fromkeys(tests) if isinstance(t, Compare) and t.operator != ">="]
    for test in sorted(equations, key=lambda test: not test.names <= names):
        for remainder in (test.gap, -test.gap):
            low, high = bounds(remainder, {})
            if low == 0 and high < math.inf:
                yield remainder, high


def _alike(one: ShapeTensor, two: ShapeTensor) -> bool:
    is_bare = not (is_tagged(one) or is_tagged(two))
    forms = {(len(tensor.dims), tensor.kind, tensor.is_python_number) for tensor in (one, two)}
    return is_bare and len(forms) == 1
