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
    if schema_of(func).pointwise:
        axes = zip_longest(*[tensor.shape[::-1] for tensor in given])
        elements = math.prod([max(filter(None, sizes), default=0) for sizes in axes])
        return elements * max([tensor.itemsize for tensor in given], default=0)
    if most_elements(func, given, args) * _WIDEST_ELEMENT <= room:
        return 0
    return bytes_on_meta(func, args, kwargs)


def most_elements(func: Any, given: list[Tensor], args: Any) -> float:
    return _BOUNDS.get(func, _any_op)(given, args)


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
    image, weight, _, stride, padding, _, transposed, _, groups = args
    if transposed or not (image.numel() and weight.numel() and weight.dim()):
        return math.inf
    margin, step = 2 * max(padding, default=0), max(min(stride, default=1), 1)
    sides = [(side + margin) // step + 1 for side in image.shape[2:]]
    positions = math.prod([*image.shape[:1], *sides])
    channels = weight.shape[0]
    return int(positions * (channels + weight.numel() // channels * groups) + weight.numel())


_BOUNDS: dict[Any, Callable[[list[Tensor], Any], float]] = {
    _aten.convolution.default: _convolution,
    **dict.fromkeys(
        [_aten.mm.default, _aten.addmm.default, _aten.bmm.default, _aten.baddbmm.default], _product
    ),
    **dict.fromkeys(
        [
            *(_aten.native_batch_norm.default, _aten.native_layer_norm.default),
            *(_aten.native_group_norm.default, _aten._softmax.default),
            *(_aten.max_pool2d_with_indices.default, _aten.max_pool3d_with_indices.default),
            *(_aten.avg_pool2d.default, _aten.avg_pool3d.default),
            *(_aten.mean.dim, _aten.sum.dim_IntList, _aten.cat.default, _aten.stack.default),
            *(_aten.roll.default, _aten._to_copy.default, _aten._unsafe_view.default),
            *(_aten.hardswish.default, _aten.hardsigmoid.default),
        ],
        _like_its_operands,
    ),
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
    size = sum(tensor.numel() * tensor.itemsize for tensor in results)
    if func is _aten.convolution.default:  # its kernels copy the weight, or each window
        weight, channels = args[1], results[0].shape[1]
        size += size * weight.numel() // channels**2 if _unfolds_its_input(args) else weight.nbytes
    return size


def _unfolds_its_input(args: Any) -> bool:
    return torch._C._select_conv_backend(*args).name.startswith("Slow")  # type: ignore[attr-defined]
