"""An op without a rule: pin its sizes and let torch itself say what comes out."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map

from sizesolver.algebra.evaluate import evaluate
from sizesolver.algebra.expr import Expr, is_arbitrary
from sizesolver.algebra.ratio import Ratio
from sizesolver.frontends.python.arithmetic import concrete
from sizesolver.frontends.python.devices import on_cpu
from sizesolver.frontends.python.numbers import Shape
from sizesolver.frontends.python.run import Run
from sizesolver.frontends.python.sandbox import untouched_zeros
from sizesolver.ir import kernels
from sizesolver.ir.ops import Role, written_by
from sizesolver.ir.records import Site
from sizesolver.ir.tensor import UNKNOWN_LAYOUT, ShapeTensor, Span, origin, shape_only, tensors_in
from sizesolver.rules.api import names_with, op_of
from sizesolver.rules.dtypes import is_integral
from sizesolver.rules.spans import ramp
from sizesolver.solver import search

_NUMBERS = ("item", "tolist", "numpy", "__int__", "__index__", "__float__")
_MOST_ELEMENTS_TO_ASK = 2**24  # in an operand that is only made to see what torch does with it


def use_of_values(site: Site) -> str:
    """The obstacle where the op at `site` needs elements that are not known as formulas."""
    return f"{site.source or 'the model'} {_use(site.op)} a tensor that is computed from sizes"


def _use(op: str) -> str:
    if op in _NUMBERS:
        return "reads a number from"
    if op in names_with(Role.READ):
        return "tests"
    return "indexes with" if op in ("__getitem__", "__setitem__") else f"calls {op} with"


def run_for_real(
    run: Run,
    func: Any,
    args: list[Any],
    kwargs: dict[str, Any],
    reason: str,
    *,
    needs_data: bool = False,
) -> Any:
    """`reason` is the obstacle, if that takes a limit on sizes."""
    site = run.site()
    slices = [entry for entry in tree_leaves(args) if isinstance(entry, slice)]
    ends = tensors_in([(entry.start, entry.stop, entry.step) for entry in slices])
    shapes_only = [t for t in tensors_in([args, kwargs, ends]) if type(t) is ShapeTensor]
    read = tensors_in([args[op_of(func).reads], kwargs, ends])
    read = [tensor for tensor in read if type(tensor) is ShapeTensor]
    originals: dict[int, ShapeTensor] = {}

    def number(value: Any) -> Any:
        return concrete(value, reason) if isinstance(value, Expr | Ratio) else value

    def stand_in(tensor: ShapeTensor) -> torch.Tensor:
        made = _stand_in(tensor, number)
        originals[id(made)] = tensor
        return made

    whole_numbers = [tensor for tensor in read if not tensor.is_floating_point()]
    if any(not getattr(tensor, "from_data", True) for tensor in whole_numbers):
        run.wants_values()
    func, real_args, real_kwargs = on_cpu(func, *_made_real((args, kwargs), number, stand_in))
    unseen = [] if run.on_stand_in else [tensor for tensor in read if _grows_unseen(tensor)]
    if any(is_integral(tensor.dtype) and tensor.dtype is not torch.bool for tensor in unseen):
        raise run.untraceable(f"the model {_use(site.op)} integers that may grow with a size")
    result = _call(run, func, real_args, real_kwargs)
    if not shapes_only or (run.real_factories and not read):
        return result
    if any(made.is_quantized or made.layout is not torch.strided for made in tensors_in(result)):
        raise run.untraceable(f"{site.op} returns a quantized or sparse tensor")
    needs_data = needs_data or ShapeTensor in map(type, ends)
    if needs_data or not _shapes_follow_from_shapes(func, real_args, real_kwargs):
        if not all(tensor.from_data for tensor in shapes_only):
            run.wants_values()
        if any(
            origin(tensor).full is not None and not origin(tensor).from_floats for tensor in unseen
        ):
            raise run.untraceable(f"what {site.op} returns depends on a count over a mask")
        run.use_stand_in(f"what {site.op} returns depends on the data")
        return result

    def made_shape_only(value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        if id(value) in originals and not written_by(func, real_args, real_kwargs):
            return originals[id(value)]
        tensor = originals.get(id(value))
        if tensor is None:
            tensor = shape_only(value)
        tensor.dims, tensor.span = tuple(value.shape), None
        if any(t.memory is not None for t in shapes_only):
            tensor.memory = UNKNOWN_LAYOUT
        return tensor

    return tree_map(made_shape_only, result)


def error_of(run: Run, func: Any, args: list[Any], kwargs: dict[str, Any]) -> Exception | None:
    """What torch raises for this call at one of the sizes in play, if that can be seen."""
    outcome = sampled(run, func, args, kwargs)
    return outcome if isinstance(outcome, Exception) else None


def sampled(
    run: Run, func: Any, args: list[Any], kwargs: dict[str, Any], *, for_dtypes: bool = False
) -> Any:
    """What torch returns or raises at one of the sizes in play; None if that cannot be seen.

    `for_dtypes` takes a count that the data decides as 1, and avoids zeros, which some ops refuse.
    """
    point = next(iter(search.samples(run.region)), None)
    if point is None:
        return None

    def number(value: Any) -> Any:
        value = value.recipe if isinstance(value, Ratio) else value
        return 1 if for_dtypes and is_arbitrary(value) else evaluate(value, point)

    operands = [t for t in tensors_in([args, kwargs]) if type(t) is ShapeTensor]
    if any(math.prod(map(number, t.dims)) > _MOST_ELEMENTS_TO_ASK for t in operands):
        return None
    call = _made_real(
        (args, kwargs), number, lambda tensor: _stand_in(tensor, number, blank=not for_dtypes)
    )
    try:
        return _call(run, *on_cpu(func, *call))
    except Exception as error:
        return error.with_traceback(None)


def _call(run: Run, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    for tensor in written_by(func, args, kwargs):
        run.journal.protect(tensor)
    return kernels.call(func, args, kwargs)


def _made_real(
    call: Any, number: Callable[[Any], Any], stand_in: Callable[[ShapeTensor], torch.Tensor]
) -> Any:
    def made_real(value: Any) -> Any:
        if isinstance(value, slice):
            return slice(*map(made_real, (value.start, value.stop, value.step)))
        if type(value) is Shape:
            return torch.Size(map(made_real, value))
        if isinstance(value, Expr | Ratio):
            return number(value)
        return stand_in(value) if type(value) is ShapeTensor else value

    return tree_map(made_real, call)


def _unmasked_bounds(tensor: torch.Tensor) -> Span | None:
    """Bounds on the elements when nothing is masked out."""
    source = origin(tensor)
    return source.bounds_at(0 if source.full == 0 else 1) or getattr(tensor, "span", None)


def _grows_unseen(tensor: torch.Tensor) -> bool:
    """Whether a size may decide its elements, and its stand-in cannot hold the very same."""
    if not origin(tensor).grows:
        return False
    values = _unmasked_bounds(tensor)
    return values is None or (values.low != values.high and values.steps is None)


def _stand_in(
    tensor: ShapeTensor, number: Callable[[Any], Any], *, blank: bool = False
) -> torch.Tensor:
    """Made-up data. Where bounds are known it reaches them, as it does with a mask of all ones.

    With `blank`, activations are zeros, which cost nothing until they are read.
    """
    sizes, values = [number(dim) for dim in tensor.dims], _unmasked_bounds(tensor)
    fractions = tensor.is_floating_point() or tensor.is_complex()
    if fractions and (values is None or not origin(tensor).grows):
        if blank:
            return untouched_zeros(sizes, tensor.kind)
        return torch.rand(sizes, generator=torch.Generator().manual_seed(0)).to(tensor.kind)
    if values is None or 0 in sizes or not (values.attained or origin(tensor).grows):
        return torch.zeros(sizes, dtype=tensor.kind)
    low, high = number(values.low), number(values.high)
    if values.steps is None:
        made = torch.full(sizes, high)
        made.view(-1)[:-1][:1] = low
        return made.to(tensor.kind)
    made = torch.full(sizes, low - number(ramp(0, values.steps, sizes).low))
    for axis, step in enumerate(values.steps):
        made.movedim(axis, -1).add_(torch.arange(sizes[axis]), alpha=step)
    return made.to(tensor.kind)


def _shapes_follow_from_shapes(func: Any, args: Any, kwargs: Any) -> bool:
    """The meta device has no data, so an op that works there does not need any."""
    args, kwargs = tree_map(
        lambda v: torch.empty_like(v, device="meta") if isinstance(v, torch.Tensor) else v,
        (args, kwargs),
    )
    try:
        func(*args, **kwargs)
    except Exception:
        return False
    return True
