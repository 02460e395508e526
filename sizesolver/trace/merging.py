"""Joining the paths through a module when it returns, so that branches add instead of multiply."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import nn
from torch.overrides import handle_torch_function
from torch.utils._pytree import tree_flatten, tree_unflatten

from sizesolver.algebra.bounds import bounds
from sizesolver.algebra.expr import Dim, with_ceilings
from sizesolver.algebra.logic import Compare, Truth, eq
from sizesolver.rules.api import RULES
from sizesolver.sets.region import Region
from sizesolver.trace import frames
from sizesolver.trace.numbers import Real, Shape, Size, from_model
from sizesolver.trace.run import Fork, Run, Scope
from sizesolver.trace.tensor import ShapeTensor, new_tensor, tensors_in

if TYPE_CHECKING:
    from sizesolver.trace.sandbox import Sandbox

_VALUES = {type(None), bool, int, float, str, Size, Real, Shape, torch.Size, torch.dtype}


class _Outcome(NamedTuple):
    fork: Fork  # where its path ended
    value: Any


class _Differ(Exception):
    """Two results cannot be written as one."""


def call_merging(
    run: Run, sandbox: Sandbox, module: nn.Module, path: str, args: Any, kwargs: Any
) -> Any:
    """Call `module` once for each path through it, and go on with as many as agree.

    The rest are left to the enclosing call, which runs again for them.
    """
    scope = Scope(path)
    call = module._call_impl
    if type(module) in RULES:
        call = partial(handle_torch_function, type(module), (), module)
    entry = run.because, run.data_choices, run.ops, len(run.reshaped_in_place)
    arguments = (
        None
        if len(args) == 1 and type(args[0]) is ShapeTensor and not kwargs
        else _frozen((args, kwargs))
    )
    outcomes: list[_Outcome] = []
    run.scopes.append(scope)
    try:
        while True:
            try:
                value, error = call(*args, **kwargs), None
            except Exception as raised:
                value, error = None, raised
                vars(error).setdefault("module_path", path)
            if scope.forks or outcomes:
                here = Fork(run.region, run.because, run.data_choices)
                changed = {id(tensor) for tensor in run.reshaped_in_place[entry[3] :]}
                repeatable = (
                    run.tracer.merge
                    and not run.on_stand_in
                    and (arguments is None or arguments == _frozen((args, kwargs)))
                    and not changed & set(map(id, tensors_in((args, kwargs))))
                    and sandbox.is_unchanged(module)
                )
                if repeatable:
                    if error is None:
                        outcomes.append(_Outcome(here, value))
                    elif frames.inside_try():
                        run.scopes[-2].forks.append(here)
                    else:
                        run.died(error)
                    if not scope.forks:
                        return _merged(run, scope, outcomes, entry)
                    run.follow(scope.forks.pop())
                    run.ops = entry[2]
                    continue
                scope.forks += [outcome.fork for outcome in outcomes]
            if error is not None:
                raise error
            return value
    finally:
        run.scopes.pop()
        if scope.forks:
            run.scopes[-1].forks += scope.forks
            run.scopes[-1].tests += scope.tests


def _frozen(value: Any) -> Any:
    """Equal before and after a call only if the call cannot have changed `value`."""
    kind = type(value)
    if kind in _VALUES or issubclass(kind, torch.Tensor):
        return id(value)
    if kind is dict:
        return _frozen([*value, *value.values()])
    return [_frozen(item) for item in value] if kind in (tuple, list) else object()


def _merged(run: Run, scope: Scope, outcomes: list[_Outcome], entry: Any) -> Any:
    region, value = outcomes[0].fork.region, outcomes[0].value
    left: list[Fork] = []
    for fork, other in outcomes[1:]:
        try:
            value = _join(run, region, value, fork.region, other)
            region |= fork.region
        except _Differ:
            left.append(fork)
    scope.forks += left
    alone = len(outcomes) == 1 or left
    run.follow(outcomes[0].fork._replace(region=region) if alone else Fork(region, *entry[:2]))
    return value


def _join(run: Run, region: Region, value: Any, other_region: Region, other: Any) -> Any:
    holds = run.solver.holds

    def dim(one: Dim, two: Dim) -> Dim:
        for both in _common_formulas(one, two, run.scopes[-1].tests):
            if holds(region, eq(both, one)) and holds(other_region, eq(both, two)):
                return both
        raise _Differ

    def leaf(one: Any, two: Any) -> Any:
        kinds = {type(one), type(two)}
        if one is two:
            return one
        if kinds <= {int, Size}:
            joined = dim(from_model(one), from_model(two))
            return joined if isinstance(joined, int) else Size(joined)
        if kinds == {Shape} and len(one) == len(two):
            return Shape(map(leaf, one, two))
        if kinds == {ShapeTensor} and _alike(one, two):
            tensor = new_tensor(list(map(dim, one.dims, two.dims)), one.kind, one.memory)
            tensor.span = one.span if one.span == two.span else None
            tensor.from_data, tensor.step = one.from_data and two.from_data, one.step
            return tensor
        if len(kinds) == 1 and kinds <= {bool, float, str} and one == two:
            return one
        raise _Differ

    (leaves, structure), (other_leaves, other_structure) = tree_flatten(value), tree_flatten(other)
    if structure != other_structure:
        raise _Differ
    return tree_unflatten(list(map(leaf, leaves, other_leaves)), structure)


def _common_formulas(one: Dim, two: Dim, tests: list[Truth]) -> Iterator[Dim]:
    """Guesses at one formula for both: `H//2` if H is even, else `H//2 + 1`, is `(H + 1)//2`."""
    yield from (one, two)
    for test in dict.fromkeys(tests) if isinstance(one - two, int) else ():
        if isinstance(test, Compare) and test.operator != ">=":
            for remainder in (test.gap, -test.gap):
                low, high = bounds(remainder, {})
                if low == 0 and high < math.inf:
                    is_not_zero = (remainder + high) // (high + 1)
                    yield with_ceilings(one + (two - one) * is_not_zero)
                    yield with_ceilings(two + (one - two) * is_not_zero)


def _alike(one: ShapeTensor, two: ShapeTensor) -> bool:
    return (len(one.dims), one.kind, one.memory) == (len(two.dims), two.kind, two.memory)
