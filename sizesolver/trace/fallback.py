"""An op without a rule: pin its sizes and let torch itself say what comes out."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch
from torch.utils._pytree import tree_map

from sizesolver.algebra.expr import Expr
from sizesolver.algebra.ratio import Ratio
from sizesolver.trace.devices import on_cpu
from sizesolver.trace.numbers import Shape, concrete
from sizesolver.trace.tensor import UNKNOWN_LAYOUT, ShapeTensor, shape_only, tensors_in
from sizesolver.trace.writes import written_by

if TYPE_CHECKING:
    from sizesolver.trace.run import Run


def run_for_real(run: Run, func: Any, args: list[Any], kwargs: dict[str, Any], why: str) -> Any:
    """`why` completes a sentence about the op, such as "has no rule"."""
    site = run.site()
    reason = f"{site.op} {why}"
    run.annotate({"fallback": True})  # what a rule had annotated so far is not the whole story
    shapes_only = [t for t in tensors_in([args, kwargs]) if type(t) is ShapeTensor]
    originals: dict[int, ShapeTensor] = {}

    def made_real(value: Any) -> Any:
        if isinstance(value, slice):
            return slice(*map(made_real, (value.start, value.stop, value.step)))
        if type(value) is Shape:
            return torch.Size(map(made_real, value))
        if isinstance(value, Expr | Ratio):
            return concrete(value, reason)
        if type(value) is not ShapeTensor:
            return value
        stand_in = _stand_in(value, [run.pin(dim, reason) for dim in value.dims])
        originals[id(stand_in)] = value
        return stand_in

    if any(not t.from_data and not t.is_floating_point() for t in shapes_only):
        run.wants_values()
    func, real_args, real_kwargs = on_cpu(func, *tree_map(made_real, (args, kwargs)))
    for tensor in written_by(func, real_args, real_kwargs):
        run.journal.protect(tensor)
    result = func(*real_args, **real_kwargs)
    if not shapes_only:
        return result
    if not _shapes_follow_from_shapes(func, real_args, real_kwargs):
        if not all(tensor.from_data for tensor in shapes_only):
            run.wants_values()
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


def _stand_in(tensor: ShapeTensor, sizes: list[int]) -> torch.Tensor:
    if tensor.is_floating_point() or tensor.is_complex():
        return torch.rand(sizes, generator=torch.Generator().manual_seed(0)).to(tensor.kind)
    return torch.zeros(sizes, dtype=tensor.kind)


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
