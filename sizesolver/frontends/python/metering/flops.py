"""The arithmetic of one ATen op, by the formulas of torch's FlopCounterMode."""

from __future__ import annotations

from typing import Any

from torch.utils import flop_counter

from sizesolver.frontends.python.metering.blanks import mapped

_ON_SHAPES = flop_counter.shape_wrapper(len).__code__


def flops_of(func: Any, args: Any, kwargs: dict[str, Any], result: Any) -> int:
    """Where torch has none for the CPU's fused attention and LSTM, their products are counted."""
    packet: Any = func.overloadpacket
    if formula := flop_counter.flop_registry.get(packet):
        if (of_shapes := getattr(formula, "__wrapped__", None)) and formula.__code__ is _ON_SHAPES:
            shapes, options, out = mapped(flop_counter.get_shape, (args, kwargs, result))
            return int(of_shapes(*shapes, **options, out_shape=out))  # without pytree's cost
        return int(formula(*args, **kwargs, out_val=result))
    match packet.__name__:
        case "_scaled_dot_product_flash_attention_for_cpu":
            return _attention(*args[:3])
        case "_scaled_dot_product_flash_attention_for_cpu_backward":
            query, key, value = args[1:4]  # the scores are computed again
            return 2 * _attention(query, key, value) + _attention(query, key, key) // 2
        case "mkldnn_rnn_layer":
            return _recurrence(*args[:3])
        case "mkldnn_rnn_layer_backward":
            return 2 * _recurrence(*args[:3])
    return 0


def _attention(query: Any, key: Any, value: Any) -> int:
    return int(2 * query.shape[:-1].numel() * key.shape[-2] * (key.shape[-1] + value.shape[-1]))


def _recurrence(sequences: Any, input_weight: Any, state_weight: Any) -> int:
    return int(2 * sequences.shape[:-1].numel() * (input_weight.numel() + state_weight.numel()))
