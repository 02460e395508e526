"""Torch's fused attention layers, which any torch function mode turns off.

Unobserved and without gradients they return contiguous tensors, so that a later `view` works.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import nn


def as_if_fused(module: nn.Module, args: Any, kwargs: dict[str, Any], value: Any) -> Any:
    """`value`, which `module` returned, laid out as it would be with nobody watching."""
    forward = type(module).forward
    if forward is nn.MultiheadAttention.forward:
        given = [*args, *kwargs.values()]
        query, key, values = [*args, *map(kwargs.get, ("query", "key", "value")[len(args) :])][:3]
        masks = [mask for mask in given if isinstance(mask, torch.Tensor) and mask is not query]
        plain = not any(mask.is_floating_point() for mask in masks)
        plain &= module.bias_k is None and not module.add_zero_attn
        if plain and query is key is values and _may_fuse(module, query):
            return value[0].contiguous(), value[1]
    elif forward is nn.TransformerEncoderLayer.forward:
        layer: Any = module
        hooked = any(part._forward_hooks or part._forward_pre_hooks for part in module.modules())
        plain = layer.activation_relu_or_gelu and layer.norm1.eps == layer.norm2.eps
        if plain and not hooked and _may_fuse(layer.self_attn, value):
            return value.contiguous()
    return value


def _may_fuse(attention: Any, sequences: Any) -> bool:
    return bool(
        attention.batch_first
        and not attention.training
        and sequences.dim() == 3
        and attention.num_heads % 2 == 0
        and attention.in_proj_weight is not None
        and attention.in_proj_bias is not None
        and not (torch.is_grad_enabled() and attention.in_proj_weight.requires_grad)
        and torch.backends.mha.get_fastpath_enabled()
    )
