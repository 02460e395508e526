"""What an op does beyond its result: to tensors that share memory, and through torch's modes."""

from __future__ import annotations

from typing import Any

import torch

from sizesolver.frontends.python.run import Run
from sizesolver.ir.ops import Op, Role
from sizesolver.ir.tensor import (
    UNKNOWN_LAYOUT,
    UNKNOWN_ORIGIN,
    Origin,
    ShapeTensor,
    layout,
    possible_base,
    refit,
    shape,
    shape_only,
    storage_key,
    tensors_in,
)
from sizesolver.rules.overlap import require_apart
from sizesolver.rules.pointwise import require_writable
from sizesolver.rules.spans import overwrite


class Effects:
    def __init__(self, run: Run) -> None:
        self.run = run
        self._has_leaves = False  # that autograd follows, among the shape-only tensors
        self.views: dict[int, list[ShapeTensor]] = {}  # of real tensors, by their storage

    def note_modes(self, func: Any, args: Any, kwargs: dict[str, Any]) -> None:
        """Tensors keep what the modes made of them, after those have ended."""
        run, first = self.run, args[0] if args else None
        if torch.is_inference_mode_enabled():
            run.has_inferred = True
        elif run.has_inferred and torch.is_grad_enabled():
            run.assume("autograd may use what inference mode made")
            run.has_inferred = False  # that run settles the rest of the path
        if func is torch.Tensor.requires_grad_ or (kwargs and kwargs.get("requires_grad")):
            self._has_leaves = run.has_graphs = True
        run.has_graphs = (
            run.has_graphs
            or torch.is_grad_enabled()
            or (type(first) is ShapeTensor and first.requires_grad)  # the model has set it
        )

    def before_write(self, op: Op, func: Any, target: torch.Tensor, read: Any) -> None:
        run = self.run
        if torch.is_grad_enabled() and (self._has_leaves or _may_be_guarded(target)):
            run.assume("autograd allows this write")
        if run.has_inferred and not torch.is_inference_mode_enabled():
            run.assume("inference mode allows this write")
        run.ties.before_write(target, tensors_in(read))
        if torch.is_autocast_enabled("cpu"):
            run.assume("this write takes the dtypes that autocast gave")
        if op.role is not Role.ASSIGNMENT:  # which writes to only a part
            elementwise = op.elementwise or func is torch.Tensor.copy_
            require_apart(target, tensors_in(read), elementwise=elementwise)

    def store(self, result: Any, out: Any, args: Any) -> None:
        """`out=`, which gives its tensor the size of the result."""
        run = self.run
        if not isinstance(out, torch.Tensor):
            raise run.untraceable("out= is given several tensors")
        if out.dtype is not result.dtype or torch.is_grad_enabled():
            run.assume("this op may write to out=")
        if shape(out) == shape(result):
            require_writable(out)
        elif type(out) is not ShapeTensor or out.aliases or id(out) in map(id, tensors_in(args)):
            raise run.untraceable("out= may have to be resized")
        else:
            is_plain = layout(result) is layout(out) is None
            out.dims, out.memory = shape(result), None if is_plain else UNKNOWN_LAYOUT
            out.exact_layout = None

    def note_write(self, target: ShapeTensor, *, changed: bool) -> None:
        """What was written to `target` is also in the tensors that share its memory."""
        grows = (target.origin or UNKNOWN_ORIGIN).grows
        for alias in target.aliases or [target]:
            alias.draw, alias.selected, alias.writes = None, None, alias.writes + 1
            if alias is not target:
                was = alias.origin or UNKNOWN_ORIGIN
                alias.origin = Origin(grows or was.grows)
                alias.from_data |= target.from_data
                is_changed = alias.origin != was or (changed and alias.known is not None)
                self.run.reshaped_in_place += [alias] if is_changed else []
        self.run.reshaped_in_place += [target] if changed else []
        if (real := target.real_base) is not None:
            self.run.stale[storage_key(real)] = real
            self.forget_views_of(real, but=target)

    def forget_values(self, target: torch.Tensor) -> None:
        if type(target) is ShapeTensor:
            target.origin = UNKNOWN_ORIGIN
            overwrite(target, None)
            self.note_write(target, changed=True)

    def forget_views_of(self, real: torch.Tensor, but: ShapeTensor | None = None) -> None:
        """`but` and its aliases have been told of the write already."""
        told = () if but is None else {*map(id, but.aliases or [but])}
        for view in self.views.get(storage_key(real), ()):
            if id(view) not in told:
                overwrite(view, None)
                view.origin = UNKNOWN_ORIGIN
                self.run.reshaped_in_place.append(view)

    def twin_of(self, tensor: torch.Tensor) -> Any:
        """What stands for a real tensor whose contents the trace could not compute, or None."""
        if type(replaced := self.run.stale.get(id(tensor))) is tuple:
            return replaced[0]
        if torch.nn.parameter.is_lazy(tensor) or not self.run.is_stale(tensor):
            return None
        twin = shape_only(tensor)
        twin.real_base, twin.cut_from = tensor, (tensor, range(tensor.dim()), {})
        return twin

    def replace_data(self, tensor: torch.Tensor, data: torch.Tensor) -> None:
        if type(tensor) is not ShapeTensor:
            self.run.stale[id(tensor)] = data, tensor
            self.run.journal.writes += 1
            return
        tensor.dims, tensor.kind, tensor.memory = shape(data), data.dtype, layout(data)
        tensor.span, tensor.from_data, tensor.exact_layout = None, True, None
        tensor.origin, tensor.selected, tensor.step = UNKNOWN_ORIGIN, None, None
        tensor.elements_of = None
        refit(tensor)
        for alias in tensor.aliases or ():
            alias.window_on = alias.cut_from = None
        self.run.reshaped_in_place.append(tensor)


def _may_be_guarded(tensor: torch.Tensor) -> bool:
    """Autograd refuses a write to a leaf that it follows, and to some views."""
    with torch._C.DisableTorchFunction():
        is_shared = possible_base(tensor) is not tensor or getattr(tensor, "aliases", None)
        return bool(is_shared) or tensor.requires_grad
