"""Sparing a trace opt_einsum's search for a cheap order, which compares products of sizes.

No order changes the result's shape, or whether there is one. It does change the memory layout, so
all operands go to one `einsum`, whose rule leaves that unknown.
"""

from collections.abc import Callable
from types import FrameType
from typing import Any

import torch

_MODULE = "opt_einsum.contract"


def calls_the_search(frame: FrameType) -> bool:
    return frame.f_code.co_name == "contract" and frame.f_globals.get("__name__") == _MODULE


def is_the_search(function: Any) -> bool:
    return function.__name__ == "contract_path" and function.__module__ == _MODULE


def in_one_step(search: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
    """Call `contract_path`. Whoever asks for the order itself, or gives one, gets that."""
    operands = [operand for operand in args if hasattr(operand, "shape")]
    are_known = all(type(each) in (torch.Tensor, torch.nn.Parameter) for each in operands)
    is_given = isinstance(options.get("optimize"), list | tuple)
    if len(operands) > 2 and options.get("einsum_call") and not (is_given or are_known):
        options["optimize"] = [tuple(range(len(operands)))]
    return search(*args, **options)
