"""Finding the model and the arguments behind an error, and checking them."""

from __future__ import annotations

import re
import traceback
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from types import FrameType
from typing import Any

import torch
from torch import nn

from sizesolver.budget import Budget
from sizesolver.commands.check.check import check
from sizesolver.commands.check.diagnosis import Diagnosis
from sizesolver.commands.explain.recording import LiveCall, Sketch
from sizesolver.errors import SizeSolverError
from sizesolver.ir.call import InputSpec, Value
from sizesolver.ir.structures import mapped
from sizesolver.ir.tensor import tensors_in

_BUDGET = Budget(seconds=5)
_MOST_CANDIDATES = 3
_ABOUT_SIZES = re.compile(
    r"size|shape|dim|channel|divisible|broadcast|length|height|width|out of (range|bounds)"
    r"|values to unpack|\dD\b|multiple of|^$",
    re.IGNORECASE,
)
_WRAPPERS = (nn.DataParallel, nn.parallel.DistributedDataParallel)
_CALLS = {"_wrapped_call_impl", "__call__"}


def diagnose(error: BaseException, earlier: Sequence[LiveCall]) -> Diagnosis | None:
    """None unless `error` is about a size, and a call of a model accounts for it."""
    if isinstance(error, torch.cuda.OutOfMemoryError) or not _ABOUT_SIZES.search(str(error)):
        return None
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    for call in _failing_calls(frames):
        if (found := _checked(call)) is not None and not found.ok:
            return found
    # The model has returned, and what it returned does not fit what came next.
    given = {tuple(tensor.shape) for frame in frames for tensor in _tensors_of(frame)}
    for call in list(reversed(earlier))[:_MOST_CANDIDATES]:
        found = _checked(call)
        if (
            found is not None
            and found.outputs
            and (found.kind == "spill" or given & {*found.outputs})
        ):
            return found
    return None


def _failing_calls(frames: list[FrameType]) -> Iterator[LiveCall]:
    """That of the outermost model in the traceback."""
    for caller, frame in zip([None, *frames], frames, strict=False):
        names, name = frame.f_locals, frame.f_code.co_name
        model = names.get("self")
        if not isinstance(model, nn.Module) or isinstance(model, nn.modules.loss._Loss):
            continue
        if name in _CALLS and {"args", "kwargs"} <= names.keys():
            yield LiveCall(model, names["args"], names["kwargs"])
            return
        if name == "forward" and caller is not None:  # called by name: its `x` may be rebound
            inputs = [tensor for tensor in _tensors_of(caller) if tensor.dim() > 1]
            yield from (LiveCall(model, (x,), {}) for x in inputs if len(inputs) == 1)


def _tensors_of(frame: FrameType) -> list[torch.Tensor]:
    values = [value for value in frame.f_locals.values() if isinstance(value, torch.Tensor | tuple)]
    found = {id(tensor): tensor for tensor in tensors_in(values) if not tensor.is_nested}
    return list(found.values())


def _checked(call: LiveCall) -> Diagnosis | None:
    model = getattr(call.model, "_orig_mod", call.model)  # inside torch.compile's wrapper
    while isinstance(model, _WRAPPERS):
        model = getattr(model.module, "_orig_mod", model.module)
    args, kwargs = [list(map(_as_argument, part)) for part in (call.args, call.kwargs.values())]
    with suppress(SizeSolverError), warnings.catch_warnings(action="ignore"):
        return check(
            model, *args, kwargs=dict(zip(call.kwargs, kwargs, strict=True)), budget=_BUDGET
        )
    return None


def _as_argument(value: Any) -> Any:
    """A live value in the terms of `check`, to which text and lists of ints would be shapes."""

    def holds_tensor(part: Any) -> bool:
        found: list[Any] = []
        mapped(lambda leaf, _: found.append(leaf) or leaf, part, lambda p: type(p) is Sketch)  # type: ignore[func-returns-value]
        return any(isinstance(leaf, torch.Tensor | Sketch) for leaf in found)

    def convert(leaf: Any, place: Any) -> Any:
        if type(leaf) is Sketch:
            return InputSpec(tuple(leaf.shape), str(leaf.dtype).removeprefix("torch."))
        if isinstance(leaf, torch.Tensor) and leaf.numel():
            return InputSpec(tuple(leaf.shape), str(leaf.dtype).removeprefix("torch."), data=leaf)
        return Value(leaf)

    return mapped(convert, value, lambda part: type(part) is Sketch or not holds_tensor(part))
