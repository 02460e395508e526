"""The rounding that quantization-aware training puts between layers."""

from typing import Any

import torch
from torch import Tensor

from sizesolver.algebra.logic import negate
from sizesolver.ir.context import NoRule, holds
from sizesolver.ir.ops import Growth
from sizesolver.ir.tensor import new_tensor, shape
from sizesolver.rules.api import require_same, rules_with
from sizesolver.rules.arguments import is_empty
from sizesolver.rules.links import follows
from sizesolver.rules.operands import contiguous_if_all_are, float_dtype, require_count

rule = rules_with(growth=Growth.GIVEN, keeps_axes=True)


def _rounded(input: Tensor) -> Tensor:
    made = new_tensor(shape(input), float_dtype(input), contiguous_if_all_are(input))
    return follows(made, input)


@rule("torch.fake_quantize_per_tensor_affine")
def per_tensor(
    input: Tensor, scale: Any, zero_point: Any, quant_min: int, quant_max: int
) -> Tensor:
    is_number = not isinstance(zero_point, Tensor)
    if quant_min > quant_max or (is_number and not quant_min <= zero_point <= quant_max):
        raise NoRule
    return _rounded(input)


@rule("torch.fake_quantize_per_channel_affine")
def per_channel(
    input: Tensor, scale: Tensor, zero_point: Tensor, axis: int, quant_min: int, quant_max: int
) -> Tensor:
    dims, scales = shape(input), shape(scale)
    has_usual_types = scale.dtype is torch.float32 and zero_point.dtype is torch.int32
    if axis not in range(len(dims)) or len(scales) != 1 or not has_usual_types:
        raise NoRule
    require_same(scales, shape(zero_point), "the scales and the zero points")
    require_count(dims, axis, scales[0])
    return per_tensor(input, scale, zero_point, quant_min, quant_max)


@rule("torch.fused_moving_avg_obs_fake_quant")
def observed(input: Tensor, *settings: Any, **options: Any) -> Tensor:
    """Only with one range for the whole tensor: those per channel are resized in place."""
    per_row = settings[10] if len(settings) > 10 else options.get("per_row_fake_quant")
    if per_row or input.dtype is not torch.float32 or not holds(negate(is_empty(shape(input)))):
        raise NoRule
    return _rounded(input)
