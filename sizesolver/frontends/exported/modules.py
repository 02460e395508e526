"""Telling exported programs and their modules from other models."""

from collections.abc import Callable
from typing import Any, TypeGuard

import torch
from torch import nn
from torch._ops import OperatorBase
from torch.fx import GraphModule

_MODE_SWITCHES = ("train", "eval")  # torch replaces them with functions that raise


def is_exported(model: object) -> TypeGuard[GraphModule]:
    """Whether this is what `ExportedProgram.module()` returns, or a copy of that."""
    if not isinstance(model, GraphModule) or "_in_spec" not in vars(model):
        return False
    targets = (node.target for node in model.graph.nodes)
    return "range_constraints" in vars(model) or any(isinstance(t, OperatorBase) for t in targets)


def is_program(model: object) -> bool:
    """Whether `model` is a program, its module, or MODEL text that opens one."""
    if isinstance(model, str):
        return model.startswith("torch.export:")
    return isinstance(model, torch.export.ExportedProgram) or is_exported(model)


def as_module(model: Any) -> Any:
    """A program's module, in eval mode and free to change that; any other model as it is."""
    if isinstance(model, torch.export.ExportedProgram):
        model = model.module()
    if not is_exported(model) or not is_locked(model):
        return model
    twin = object.__new__(type(model))  # it shares the graph, the hooks and the weights
    vars(twin).update(vars(model))
    unlock(twin)
    return twin


def is_locked(module: nn.Module) -> bool:
    return "train" in vars(module)


def unlock(model: nn.Module) -> None:
    """Let `train()` and `eval()` pass through the exported modules in `model`."""
    for module in filter(is_locked, filter(is_exported, model.modules())):
        for name in _MODE_SWITCHES:
            vars(module).pop(name, None)
        module.training = False


def is_own_hook(hook: Callable[..., Any]) -> bool:
    """Whether torch put it on the module, and not the user."""
    return str(getattr(hook, "__module__", "")).startswith("torch.export.")
