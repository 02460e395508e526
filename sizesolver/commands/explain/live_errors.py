"""Finding the model and the arguments behind an error, and checking them."""

import re
import traceback
import warnings
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from types import FrameType
from typing import Any

import torch
from torch import nn

from sizesolver.budget import Budget
from sizesolver.commands.check.attempt import abridged
from sizesolver.commands.check.check import check
from sizesolver.commands.check.diagnosis import Diagnosis
from sizesolver.commands.explain.recording import LiveCall, Sketch
from sizesolver.errors import SizeSolverError
from sizesolver.frontends.python.outside import Outside
from sizesolver.ir.call import InputSpec, Value
from sizesolver.ir.structures import mapped, parts_of

_BUDGET = Budget(seconds=5)
_ABOUT_SIZES = re.compile(
    r"size|shape|dim|channel|divisible|broadcast|length|height|width|\dD\b|multiple of",
    re.IGNORECASE,
)
_MAYBE_ABOUT_SIZES = re.compile(r"out of (range|bounds)|values to unpack|^$")
_WRAPPERS = (nn.DataParallel, nn.parallel.DistributedDataParallel)
_CALLS = {"_wrapped_call_impl", "__call__"}


def diagnose(error: BaseException, earlier: Sequence[LiveCall]) -> Diagnosis | None:
    """None unless `error` is about a size, and a call of a model accounts for it."""
    is_about_sizes = _ABOUT_SIZES.search(str(error))
    may_be = is_about_sizes or _MAYBE_ABOUT_SIZES.search(str(error))
    if not may_be or isinstance(error, torch.cuda.OutOfMemoryError):
        return None
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    alive = {id(tensor): tensor for frame in frames for tensor in _tensors_of(frame)}
    failing = list(_failing_calls(frames))
    for call in failing:
        found = _checked(call, alive)
        if found is not None and _is_same_failure(found, error):
            return found if is_about_sizes or found.suggestions else None
    if failing or not is_about_sizes:
        return None
    # The model has returned, and what it returned does not fit what came next.
    given, named = {tuple(tensor.shape) for tensor in alive.values()}, _numbers(str(error))
    for call in reversed(earlier):
        if (found := _checked(call, alive)) is None:
            continue
        if found.kind == "spill":
            sizes = [shape[0] for shape in found.outputs if shape]
        else:
            sizes = [size for shape in given & {*found.outputs} for size in shape]
        if named.intersection(sizes):
            return found
    return None


def _is_same_failure(found: Diagnosis, error: BaseException) -> bool:
    """Whether the check met the error that happened. Another device may word it otherwise."""
    site, said, message = found.site, found.torch_error, str(error)
    if site is None or found.kind == "spill":
        return False
    if said and said in (abridged(message), *map(abridged, message.splitlines())):
        return True
    if type(error).__module__.startswith("torch._dynamo") or message.startswith("Caught "):
        # The compiler and DataParallel tell of the place in words, and not in the traceback.
        source = site.source
        return f'{source.file}", line {source.line}' in message if source else site.op in message
    steps = list(traceback.walk_tb(error.__traceback__))
    if site.source is not None:
        is_there = site.source in [(frame.f_code.co_filename, line) for frame, line in steps]
    else:
        is_there = found.layer_type in [type(f.f_locals.get("self")).__name__ for f, _ in steps]
    return is_there and (said is None or _numbers(said) == _numbers(abridged(message)))


def _numbers(text: str) -> set[int]:
    return set(map(int, re.findall(r"\d+", text)))


def _failing_calls(frames: list[FrameType]) -> Iterator[LiveCall]:
    """That of the outermost model in the traceback."""
    for caller, frame in zip([None, *frames], frames, strict=False):
        names, name = frame.f_locals, frame.f_code.co_name
        model = names.get("self")
        if not isinstance(model, nn.Module) or isinstance(model, nn.modules.loss._Loss):
            continue
        if name in _CALLS and "args" in names and "kwargs" in names:
            recorded = names.get("recorded")
            as_it_is = LiveCall(weakref.ref(model), names["args"], names["kwargs"])
            yield recorded if type(recorded) is LiveCall else as_it_is
            return
        if name == "forward" and caller is not None:  # called by name: its `x` may be rebound
            inputs = [tensor for tensor in _tensors_of(caller) if tensor.dim() > 1]
            yield from (LiveCall(weakref.ref(model), (x,), {}) for x in inputs if len(inputs) == 1)


def _tensors_of(frame: FrameType) -> list[torch.Tensor]:
    """Its tensors, and those in its tuples and among the arguments of its call."""
    names = frame.f_locals
    values: list[Any] = [v for v in names.values() if isinstance(v, torch.Tensor | tuple)]
    values += [names.get("kwargs")] if frame.f_code.co_name in _CALLS else []
    found = {id(leaf): leaf for leaf in _leaves(values) if isinstance(leaf, torch.Tensor)}
    return [tensor for tensor in found.values() if not tensor.is_nested]


def _leaves(value: Any) -> Iterator[Any]:
    waiting, entered = [value], {}
    while waiting:
        part = waiting.pop()
        if type(part) is Sketch or (parts := parts_of(part)) is None:
            yield part
        elif id(part) not in entered:  # it may hold itself
            entered[id(part)] = part
            waiting += parts.values()


def _checked(call: LiveCall, alive: dict[int, torch.Tensor]) -> Diagnosis | None:
    if (model := call.model()) is None:
        return None
    # Inside torch.compile's wrapper, and inside the parallel ones.
    while isinstance(model := getattr(model, "_orig_mod", model), _WRAPPERS):
        model = model.module
    args = [_as_argument(value, alive) for value in call.args]
    kwargs = {key: _as_argument(value, alive) for key, value in call.kwargs.items()}
    with (
        suppress(SizeSolverError),
        _hook_logs_restored(model),
        warnings.catch_warnings(action="ignore"),
        torch.autocast("cpu", call.autocast, enabled=bool(call.autocast), cache_enabled=False),
    ):
        return check(model, *args, kwargs=kwargs, budget=_BUDGET)
    return None


@contextmanager
def _hook_logs_restored(model: nn.Module) -> Iterator[None]:
    """Hooks may change shapes, so they run. What they collect meanwhile is taken back."""
    everywhere = nn.modules.module
    tables = [everywhere._global_forward_pre_hooks, everywhere._global_forward_hooks]
    tables += [t for m in model.modules() for t in (m._forward_pre_hooks, m._forward_hooks)]
    outside = Outside(copies=())
    for hook in (hook for table in tables for hook in table.values()):
        holders = [*outside.note(hook)]
        function = getattr(hook, "func", hook)
        if hasattr(function, "__code__"):
            holders += outside.note_code(function.__code__, function.__globals__)
        for holder in holders:
            holder.only_added_to = False
    try:
        yield
    finally:
        outside.restore()


def _as_argument(value: Any, alive: dict[int, torch.Tensor]) -> Any:
    """A live value in the terms of `check`, to which text and lists of ints would be shapes."""

    def is_leaf(part: Any) -> bool:
        tensors = (leaf for leaf in _leaves(part) if isinstance(leaf, torch.Tensor | Sketch))
        return type(part) is Sketch or next(tensors, None) is None

    def convert(leaf: Any, place: Any) -> Any:
        if not isinstance(leaf, torch.Tensor | Sketch):
            return Value(leaf)
        data = alive.get(leaf.id) if isinstance(leaf, Sketch) else leaf
        if data is not None and (data.shape, data.dtype) != (leaf.shape, leaf.dtype):
            data = None  # it was changed in place
        if 0 in leaf.shape:
            return Value(torch.empty(leaf.shape, dtype=leaf.dtype))
        return InputSpec(tuple(leaf.shape), str(leaf.dtype).removeprefix("torch."), data=data)

    return mapped(convert, value, is_leaf)
