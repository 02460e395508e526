"""Keeping a model on the CPU when its own code names another device."""

from typing import Any

import torch

_MOVES = (torch.Tensor.cuda, torch.Tensor.xpu)


def on_cpu(func: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, Any, dict[str, Any]]:
    """The same call, with the CPU for any device that it asks for."""
    if func in _MOVES:
        return torch.Tensor.cpu, args[:1], {}
    if func is torch.Tensor.to and len(args) > 1 and isinstance(args[1], str | int | torch.device):
        args = (args[0], "cpu", *args[2:])
    if kwargs.get("device") is not None:
        kwargs = kwargs | {"device": "cpu"}
    return func, args, kwargs
