"""Holds traces against real torch."""

import itertools
from unittest.mock import patch

import pytest
import torch
from torch.utils._pytree import tree_map

from sizesolver.algebra.bounds import bounds
from sizesolver.algebra.evaluate import evaluate
from sizesolver.algebra.expr import is_arbitrary
from sizesolver.frontends.python.mode import why_no_rule
from sizesolver.frontends.python.subject import Subject
from sizesolver.frontends.python.tracer import Tracer
from sizesolver.ir.context import NeedsLimit, Untraceable
from sizesolver.ir.tensor import ShapeTensor, shape_only, span, tensors_in
from sizesolver.sets.region import Region


class FellBack(AssertionError):
    """The trace did not get through on rules alone."""


class RuleCrashed(AssertionError):
    """A rule raised by mistake. Unlike `FellBack`, no test may pass over it."""


def fail_on_crash(why):
    """`why` is what the user would be told about an op that is left to the real kernel."""
    if "hit a bug in sizesolver" in why:
        raise RuleCrashed(why)


@pytest.fixture(autouse=True)
def fallbacks():
    """Why rules left ops to their kernels. That hides a crash from answers, but not from a test."""
    reasons = _Shared()

    def noted(*cause):
        reasons.append(why_no_rule(*cause))
        return reasons[-1]

    with patch("sizesolver.frontends.python.mode.why_no_rule", noted):
        yield reasons
    for reason in reasons:
        fail_on_crash(reason)


def _described(value):
    return [(tuple(tensor.shape), tensor.dtype) for tensor in tensors_in(value)]


def _trace(function, shapes):
    """The trace, and for each of its outputs the dtypes."""
    dtypes = _Shared()

    def traced(*args, **kwargs):
        value = function(*args, **kwargs)
        dtypes.append([tensor.dtype for tensor in tensors_in(value)])
        return value

    subject = Subject(traced, shapes)
    try:
        with _no_real_ops():
            trace = Tracer(subject, generalises=True).trace(Region.box(subject.names, {}))
    except (NeedsLimit, Untraceable) as signal:
        fail_on_crash(str(signal))
        raise FellBack(str(signal)) from None
    trace.solver.prove()
    return subject, trace, dtypes[len(dtypes) - len(trace.outputs) :]


class _Shared(list):
    """A list that the sandbox does not copy."""


def _at(dims, values, real):
    """For a count that the data decides: the one within its bounds that is nearest the real one."""
    hull = {name: (size, size) for name, size in values.items()}
    ends = [bounds(dim, hull) if is_arbitrary(dim) else [evaluate(dim, values)] * 2 for dim in dims]
    wanted = itertools.chain(real, itertools.repeat(0))
    return tuple(min(max(size, low), high) for (low, high), size in zip(ends, wanted, strict=False))


def _compare(trace, dtypes, point, call):
    """Whether torch ran the call. It is not asked where the trace promises nothing."""
    values = dict(zip(trace.domain.names, point, strict=True))
    cuts = [cut for cut in trace.cuts if point in cut.lost]
    if any(not cut.certain for cut in cuts):
        return False
    try:
        with torch.no_grad():
            expected, error = _described(call()), None
    except Exception as raised:
        expected, error = None, raised
    claimed = None
    for output, kinds in zip(trace.outputs, dtypes, strict=True):
        if point in output.region:
            real = [dims for dims, _ in expected or ()]
            pairs = itertools.zip_longest(output.shapes, real[: len(output.shapes)], fillvalue=())
            shapes = [_at(dims, values, sizes) for dims, sizes in pairs]
            claimed = list(zip(shapes, kinds, strict=True))
    why = [cut.reason.format(*[evaluate(v, values) for v in cut.values]) for cut in cuts]
    assert claimed == expected, f"at {values}: traced {claimed or why}, torch {expected or error!r}"
    return error is None


def assert_matches_torch(function, *shapes, upto=12):
    """Acceptance, output shapes and dtypes agree at every size up to `upto`; returns the trace."""
    subject, trace, dtypes = _trace(function, shapes)
    for point in itertools.product(range(1, upto + 1), repeat=len(subject.names)):
        sizes = dict(zip(subject.names, point, strict=True))
        args, kwargs = subject.arguments(
            lambda spec, dtype, sizes=sizes: torch.zeros(
                [sizes.get(dim, dim) for dim in spec.dims], dtype=dtype
            )
        )
        _compare(trace, dtypes, point, lambda a=args, k=kwargs: function(*a, **k))
    return trace


def sizes_that_run(function, shapes, inputs_at, sizes):
    """Those of `sizes` at which torch runs and the trace agrees; `shapes` have one name."""
    _, trace, dtypes = _trace(function, shapes)
    return [n for n in sizes if _compare(trace, dtypes, (n,), lambda n=n: function(*inputs_at(n)))]


def assert_call_matches_torch(function, *args, **kwargs):
    """One call agrees with torch when its tensors are swapped for shape-only ones."""

    def swapped(value):
        if not isinstance(value, torch.Tensor):
            return value
        with torch._C.DisableTorchFunction():
            tensor = shape_only(value)
            ShapeTensor.span.fset(tensor, span(value))  # a model may not set it
        return tensor

    def traced(_):
        shape_args, shape_kwargs = tree_map(swapped, (args, kwargs))
        return function(*shape_args, **shape_kwargs)

    _, trace, dtypes = _trace(traced, ["()"])
    _compare(trace, dtypes, (), lambda: function(*args, **kwargs))


def _no_real_ops():
    def refuse(run, func, args, kwargs, why, **_):
        raise NeedsLimit(f"{func} {why}")

    return patch("sizesolver.frontends.python.mode.run_for_real", refuse)
