"""What an ATen op returns on the CPU, as meta tensors.

Torch's meta kernels are the last resort: most are written in Python, take up to a millisecond,
and import sympy and dynamo, which takes seconds.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import torch
from torch import Tensor

from sizesolver.dispatch import PerThreadMode, has_kernel, schema_of
from sizesolver.ir.tensor import tensors_in
from sizesolver.rules import releases

Shortcut = Callable[[Any, Any, dict[str, Any]], Any]

_PER_SAMPLE = re.compile(r"convolution|max_pool3d_with_indices|_adaptive_avg_pool[23]d")
_FOR_ANY_DEVICE = ("CompositeExplicitAutogradNonFunctional", "CompositeExplicitAutograd")
_SCALARS = {int, bool, float, type(None)}
_LSTM = 2  # oneDNN's number for that kind of cell
_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def mapped(change: Callable[[Tensor], Any], value: Any) -> Any:
    """For the arguments or the result of an ATen op, several times faster than pytree."""
    kind = type(value)
    if kind is list or kind is tuple:
        return kind([part if type(part) in _SCALARS else mapped(change, part) for part in value])
    if kind is dict:
        return value and {name: mapped(change, part) for name, part in value.items()}
    return change(value) if isinstance(value, Tensor) else value


def blank_result(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """The operands are meta tensors, and are taken to suit the op."""
    if shortcut := _shortcut_for(func):
        with suppress(Exception):
            return shortcut(func, args, kwargs)
    return func(*args, **kwargs)


@cache
def _shortcut_for(func: Any) -> Shortcut | None:
    name, op = func.overloadpacket.__name__, schema_of(func)
    if func.namespace != "aten" or func.is_view or torch.Tag.inplace_view in func.tags:
        return None
    if not op.allocates:
        return _written if name.endswith("_") else None
    if name in _RESULTS:
        return lambda func, args, kwargs: _RESULTS[name](*args, **kwargs)
    if _PER_SAMPLE.fullmatch(name):
        return _on_no_samples
    if op.pointwise and name != "clone":
        return _pointwise
    return _in_parts if any(has_kernel(func, key) for key in _FOR_ANY_DEVICE) else None


def _written(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    return args[0] if func._schema.returns else None


def _pointwise(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """One real element of each operand shows the dtype; the largest gives the order of the axes."""
    operands = tensors_in([args, kwargs])
    few_args, few_kwargs = mapped(
        lambda t: torch.ones([1] * t.dim(), dtype=t.dtype), (args, kwargs)
    )
    model = torch.broadcast_tensors(max(operands, key=Tensor.numel), *operands)[0]
    return mapped(lambda t: _like(model, t.dtype), func(*few_args, **few_kwargs))


def _like(tensor: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """Dense, with the axes in the same order."""
    sizes, strides, step = tensor.shape, list(tensor.stride()), 1
    order = list(reversed(range(len(sizes))))
    if 0 not in strides and not tensor.is_contiguous():
        order.sort(key=strides.__getitem__)
    for axis in order:
        strides[axis], step = step, step * max(sizes[axis], 1)
    return torch.empty_strided(sizes, strides, dtype=dtype or tensor.dtype, device="meta")


def _new(sizes: Any, like: Tensor, *laid_out_by: Tensor) -> Tensor:
    """Contiguous, or with the channels last if one of `laid_out_by` has them there."""
    layout = torch.contiguous_format
    if any(t.dim() > 3 and t.stride(1) == 1 and not t.is_contiguous() for t in laid_out_by):
        layout = _CHANNELS_LAST.get(len(sizes), layout)
    return torch.empty(sizes, dtype=like.dtype, device="meta", memory_format=layout)


def _on_no_samples(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """The real kernel works out the other sizes for an empty batch."""
    first = args[0]
    rest = mapped(lambda t: torch.empty_strided(t.shape, [0] * t.dim(), dtype=t.dtype), args[1:])
    result = func(torch.empty(0, *first.shape[1:], dtype=first.dtype), *rest, **kwargs)
    return mapped(lambda t: _new((len(first), *t.shape[1:]), t, *tensors_in(args)), result)


class _Parts(PerThreadMode):
    """A kernel for any device allocates its results, and hands them to an `out=` op to fill."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, op = kwargs or {}, schema_of(func)
        devices = [*(t.device for t in tensors_in([args, kwargs])), kwargs.get("device")]
        if "meta" not in map(str, devices):  # the kernel's own bookkeeping, which it will read
            return func(*args, **kwargs)
        outs = [kwargs[name] for name in op.written if name in kwargs]
        if outs and all(out.numel() for out in tensors_in(outs)):
            return outs[0] if len(outs) == 1 else tuple(outs)
        return blank_result(func, args, kwargs)


def _in_parts(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    key = next(key for key in _FOR_ANY_DEVICE if has_kernel(func, key))
    with _Parts():
        return func._op_dk(getattr(torch._C.DispatchKey, key), *args, **kwargs)


def _gradients(like: list[Tensor | None], wanted: list[bool]) -> tuple[Tensor | None, ...]:
    pairs = zip(like, wanted, strict=True)
    return tuple(_new(t.shape, t, t) if want and t is not None else None for t, want in pairs)


def _convolution_backward(grad: Tensor, given: Tensor, weight: Tensor, *rest: Any) -> Any:
    return _gradients([given, weight, _new(grad.shape[1:2], weight)], rest[-1])


def _normalised(given: Tensor, statistics: Any, *laid_out_by: Tensor) -> Any:
    return _new(given.shape, given, *laid_out_by), *(_new(statistics, given) for _ in range(2))


def _layer_norm(given: Tensor, over: list[int], *_: Any) -> Any:
    return _normalised(given, (*given.shape[: -len(over)], *[1] * len(over)))


def _lstm_layer(given: Tensor, *rest: Any) -> Any:
    """For the backward pass, oneDNN keeps the gates and several states of every step."""
    (steps, batch, features), state = given.shape, rest[4]
    hidden, kept = state.shape[-1], 0
    if torch.is_grad_enabled():
        kept = math.ceil(batch * (steps + 1) * _kept_by_lstm(features, hidden, given.dtype))
    workspace = torch.empty(kept, dtype=torch.uint8, device="meta")
    return _new((steps, batch, hidden), given), _like(state), _like(state), workspace


@cache
def _kept_by_lstm(features: int, hidden: int, dtype: torch.dtype) -> float:
    """Bytes for one step of one sequence. Releases differ, so the kernel is asked."""
    batch, steps = 8, 1 + 2**13 // hidden  # enough for the rounding to pages not to matter
    weights = [(4 * hidden, features), (4 * hidden, hidden), (4 * hidden,), (4 * hidden,)]

    def kept(steps: int) -> int:
        shapes = [(steps, batch, features), *weights, (batch, hidden), (batch, hidden)]
        operands = [torch.zeros(shape, dtype=dtype) for shape in shapes]
        settings: Any = False, [], _LSTM, hidden, 1, True, False, False, True
        return int(torch.ops.aten.mkldnn_rnn_layer(*operands, *settings)[3].nbytes)

    return (kept(1 + steps) - kept(1)) / (batch * steps)


def _pool_backward(_grad: Tensor, given: Tensor, *_: Any) -> Tensor:
    return _new(given.shape, given, given)


def _col2im(columns: Tensor, size: list[int], kernel: list[int], *_: Any) -> Tensor:
    """Older kernels resize a tensor as large as their input, which keeps that memory."""
    sizes = (*columns.shape[:-2], columns.shape[-2] // math.prod(kernel), *size)
    allocated = columns.shape if releases.fold_keeps_its_input_size() else sizes
    return _new(allocated, columns).resize_(sizes)


def _repeat(given: Tensor, times: list[int]) -> Tensor:
    sizes = [1] * (len(times) - given.dim()) + list(given.shape)
    return _new([size * count for size, count in zip(sizes, times, strict=True)], given)


_RESULTS: dict[str, Callable[..., Any]] = {
    "col2im": _col2im,
    "repeat": _repeat,
    "convolution_backward": _convolution_backward,
    "native_batch_norm": lambda x, *_: _normalised(x, x.shape[1:2], x),
    "native_batch_norm_backward": lambda _, x, w, *rest: _gradients([x, w, w], rest[-1]),
    "native_group_norm": lambda x, *rest: _normalised(x, (len(x), rest[-2]), x),
    "native_group_norm_backward": lambda _, x, *r: _gradients([x, r[2], r[2]], r[-1]),
    "native_layer_norm": _layer_norm,
    "native_layer_norm_backward": lambda _, x, *rest: _gradients([x, *rest[3:5]], rest[-1]),
    "max_pool3d_with_indices_backward": _pool_backward,
    "_adaptive_avg_pool2d_backward": _pool_backward,
    "_adaptive_avg_pool3d_backward": _pool_backward,
    "_prelu_kernel": lambda x, _: _like(x),
    "_prelu_kernel_backward": lambda _, x, __: (_like(x), _like(x)),
    "hardswish": _like,
    "hardswish_backward": lambda _, x: _like(x),
    "hardtanh_backward": lambda _, x, *ends: _like(x),
    "mkldnn_rnn_layer": _lstm_layer,
}
