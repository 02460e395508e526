"""The bytes that an ATen op will allocate, before it runs.

Torch's meta kernels know, but take longer than most real ones. So they are asked only if a quick
upper bound does not fit.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from itertools import zip_longest
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from sizesolver.dispatch import schema_of, without_function_modes
from sizesolver.ir.tensor import tensors_in

_WIDEST_ELEMENT = 8
_FEW_TIMES = 16  # a pool may lengthen each of three axes by one, and returns indices too

_aten = torch.ops.aten


def bytes_to_come(func: Any, given: list[Tensor], args: Any, kwargs: Any, room: float) -> float:
    """`given` are the tensors in `args`. What surely fits in `room` may be counted as 0."""
    if any(tensor.is_nested for tensor in given) or str(kwargs.get("device")) == "meta":
        return 0
    if func is not _aten._to_dense.default and not all(map(_is_dense, given)):
        return 0  # the shape of a sparse result says nothing of its bytes
    if schema_of(func).pointwise:
        axes = zip_longest(*[tensor.shape[::-1] for tensor in given])
        elements = math.prod([max(filter(None, sizes), default=0) for sizes in axes])
        return elements * max([tensor.itemsize for tensor in given], default=0)
    if _BOUNDS.get(func, _any_op)(given, args) * _WIDEST_ELEMENT <= room:
        return 0
    return bytes_on_meta(func, args, kwargs)


def _is_dense(tensor: Tensor) -> bool:
    return tensor.layout is torch.strided


def _any_op(given: list[Tensor], args: Any) -> float:
    numbers = [n for arg in args for n in (arg if type(arg) is list else [arg])]
    growth = math.prod(max(abs(n), 1) for n in numbers if type(n) in (int, float))
    longest = max((size for tensor in given for size in tensor.shape), default=1)
    return (sum(tensor.numel() for tensor in given) or 1) * longest * growth


def _like_its_operands(given: list[Tensor], args: Any) -> float:
    """Reducing an empty axis makes elements out of none."""
    return _FEW_TIMES * sum([t.numel() or math.prod(filter(None, t.shape)) for t in given])


def _product(given: list[Tensor], args: Any) -> float:
    left, right = given[-2:]
    return math.prod(left.shape[:-1]) * math.prod(right.shape[-1:])


def _convolution(given: list[Tensor], args: Any) -> float:
    """The result, with a copy of the weight or of each window. The operands may be unsuitable."""
    image, weight, _, stride, padding, dilation, transposed, _, groups = args
    if not (image.numel() and weight.numel() and weight.dim() > 2):
        return math.inf
    sides, window = image.shape[2:], math.prod(weight.shape[2:])
    if transposed:
        step, reach = max([1, *stride]), max([1, *dilation]) * max(weight.shape[2:])
        positions = math.prod([side * step + reach for side in sides])
        channels = weight.shape[1] * groups
    else:
        step, margin = max(min(stride, default=1), 1), 2 * max([0, *padding])
        positions = math.prod([(side + margin) // step + 1 for side in sides])
        channels = weight.shape[0]
    each = channels + window * math.prod(image.shape[1:2])
    return int(math.prod(image.shape[:1]) * positions * each + weight.numel())


def _to_a_size(given: list[Tensor], args: Any) -> float:
    image, size = args[:2]
    return _FEW_TIMES * math.prod([*image.shape[: -len(size)], *size])


def _padded(given: list[Tensor], args: Any) -> float:
    image, pads = args[:2]
    margins = [
        abs(before) + abs(after) for before, after in zip(pads[::2], pads[1::2], strict=False)
    ]
    return math.prod(map(sum, zip_longest(image.shape[::-1], margins, fillvalue=0)))


def _ops(*names: str) -> list[Any]:
    forms = (name.partition(".") for name in names)
    return [getattr(getattr(_aten, name), overload or "default") for name, _, overload in forms]


_PRODUCTS = _ops("mm", "addmm", "bmm", "baddbmm")
_NO_LARGER = _ops(
    *("native_batch_norm", "native_layer_norm", "native_group_norm", "_softmax"),
    *("max_pool2d_with_indices", "max_pool3d_with_indices", "avg_pool2d", "avg_pool3d"),
    *("mean.dim", "sum.dim_IntList", "cat", "stack", "roll", "_to_copy", "_unsafe_view"),
    *("hardswish", "hardsigmoid"),
)
_RESIZES = _ops(
    *("upsample_nearest1d", "upsample_nearest2d", "upsample_nearest3d", "upsample_bicubic2d"),
    *("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d"),
    *("_adaptive_avg_pool2d", "_adaptive_avg_pool3d"),
)
_PADS = _ops("constant_pad_nd", "reflection_pad2d", "replication_pad2d")

_BOUNDS: dict[Any, Callable[[list[Tensor], Any], float]] = {
    _aten.convolution.default: _convolution,
    **dict.fromkeys(_PRODUCTS, _product),
    **dict.fromkeys(_NO_LARGER, _like_its_operands),
    **dict.fromkeys(_RESIZES, _to_a_size),
    **dict.fromkeys(_PADS, _padded),
}


def bytes_on_meta(func: Any, args: Any, kwargs: dict[str, Any]) -> int:
    def blank(tensor: Tensor) -> Tensor:
        return torch.empty(tensor.shape, dtype=tensor.dtype, device="meta")

    moved = {"device": "meta"} if "device" in schema_of(func).names else {}
    try:
        blanks, options = tree_map_only(Tensor, blank, (args, kwargs | moved))
        with without_function_modes():
            results = tensors_in(func(*blanks, **options))
    except Exception:  # its size depends on the data, or the real op is about to refuse too
        return 0
    size = sum(tensor.numel() * tensor.itemsize for tensor in results if _is_dense(tensor))
    if func is _aten.convolution.default:  # its kernels copy the weight, or each window
        weight, channels = args[1], results[0].shape[1]
        size += size * weight.numel() // channels**2 if _unfolds_its_input(args) else weight.nbytes
    return size


def _unfolds_its_input(args: Any) -> bool:
    return torch._C._select_conv_backend(*args).name.startswith("Slow")  # type: ignore[attr-defined]
