"""Runs the rules at plain sizes, to compare what a trace hides: strides and element bounds."""

import warnings

import torch
from oracle import RuleCrashed, fail_on_crash
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

import sizesolver.rules  # noqa: F401 - registers the rules
from sizesolver.frontends.python.mode import why_no_rule
from sizesolver.ir import context
from sizesolver.ir.context import NoRule
from sizesolver.ir.tensor import UNKNOWN_LAYOUT, ShapeTensor, layout, new_tensor, span
from sizesolver.rules.api import RULES
from sizesolver.rules.strides import order_and_strides


class Rejected(Exception):
    pass


class PlainRun:
    """Stands in for a trace. With plain sizes, a condition that gets here is false."""

    region = None
    choices = 0
    facts = ()
    recording = False
    step = None

    def require(self, condition, reason, values, axis, certain, concern):
        raise Rejected(reason.format(*values)) if certain else NoRule

    def assume(self, what):
        raise NoRule

    def untraceable(self, reason):
        return NoRule(reason)

    def is_stale(self, tensor):
        return False

    def reshaping(self, tensor, target):
        pass

    def wants_integers(self):
        pass

    def __getattr__(self, name):
        raise NoRule(f"only a trace has {name}")


class RulesOnly(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        if func not in RULES:
            raise NoRule
        kwargs = {name: value for name, value in (kwargs or {}).items() if name != "out"}
        try:
            return RULES[func].rule(*args, **kwargs)
        except Rejected:
            raise
        except Exception as error:
            fail_on_crash(why_no_rule(RULES[func], error))
            raise NoRule(repr(error)) from error  # as in a trace, the real op would decide


def shape_only(tensor):
    made = new_tensor(tuple(tensor.shape), tensor.dtype, layout(tensor), span(tensor))
    made.from_data = False
    return made


def _by_rules(function, args, kwargs):
    token = context.active.set(PlainRun())
    try:
        args, kwargs = tree_map_only(torch.Tensor, shape_only, (args, kwargs))
        with RulesOnly():
            return function(*args, **kwargs)
    except (NoRule, RuleCrashed):
        raise
    except Exception as error:  # a rejection, or arguments that torch cannot parse
        return error
    finally:
        context.active.reset(token)


def _by_torch(function, args, kwargs):
    try:
        with warnings.catch_warnings(action="ignore"):
            return function(*args, **kwargs)
    except Exception as error:
        return error


def _difference(found, real, strides):
    if not isinstance(found, ShapeTensor):
        same = isinstance(found, torch.Tensor) or found == real
        return None if same else f"{found}, but torch gives {real}"
    if (found.dims, found.dtype) != (tuple(real.shape), real.dtype):
        return f"{found.dims} {found.dtype}, but torch gives {tuple(real.shape)} {real.dtype}"
    if not real.numel():
        return None
    if strides and found.memory is not UNKNOWN_LAYOUT:
        own = order_and_strides(found)[1]
        if any(n > 1 and a != b for n, a, b in zip(found.dims, own, real.stride(), strict=True)):
            return f"strides {own} for {found.dims}, but torch gives {real.stride()}"
    if found.span is not None:
        low, high, bounds = int(real.min()), int(real.max()), found.span
        if not bounds.low <= low <= high <= bounds.high or (
            bounds.attained and (low, high) != bounds[:2]
        ):
            return f"{bounds}, but the elements span {low}..{high}"
    return None


def disagreement(function, args=(), kwargs=None, *, strides=True):
    """How the rules differ from torch on one call, or None. Raises NoRule if they pass on it."""
    found = _by_rules(function, args, kwargs or {})
    real = _by_torch(function, args, kwargs or {})
    if isinstance(found, Exception) != isinstance(real, Exception):
        if isinstance(found, Exception):
            return f"rejected ({found}), but torch accepts it"
        return f"accepted, but torch raises: {str(real).splitlines()[0]}"
    if isinstance(found, Exception):
        return None
    found, real = tree_leaves(found), tree_leaves(real)
    if len(found) != len(real):
        return f"{len(found)} results, but torch gives {len(real)}"
    return next(filter(None, map(_difference, found, real, [strides] * len(real))), None)
