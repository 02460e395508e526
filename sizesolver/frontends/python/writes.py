"""Undoing writes to the caller's tensors."""

from __future__ import annotations

import copy
from collections import Counter
from typing import Any, NamedTuple

import torch
from torch import nn
from torch._C._functorch import is_functorch_wrapped_tensor
from torch.overrides import TorchFunctionMode

from sizesolver.ir.ops import written_by
from sizesolver.ir.tensor import storage_key

_HOOK_TABLES = ("_backward_hooks", "_post_accumulate_grad_hooks")


class _Header(NamedTuple):
    """All of a tensor but its elements."""

    tensor: torch.Tensor
    data: torch.Tensor
    requires_grad: bool
    grad: torch.Tensor | None
    hooks: list[Any]
    version: Any  # a change of it would spoil a backward pass that the caller has yet to run


class Journal:
    """Saves each tensor before it is first changed, and puts it back on `undo`."""

    def __init__(self) -> None:
        self.made: dict[int, int] = {}  # by their keys, the live storages that are no one else's
        self.writes = 0
        self.versions: Counter[int] = Counter()  # by storage; `.data` escapes torch's own count
        self._headers: dict[int, _Header] = {}
        self._elements: dict[int, tuple[torch.Tensor, ...]] = {}

    def _is_shared(self, tensor: torch.Tensor) -> bool:
        passing = nn.parameter.is_lazy(tensor) or is_functorch_wrapped_tensor(tensor)
        return not passing and storage_key(tensor) not in self.made

    def protect(self, tensor: torch.Tensor) -> None:
        """Before its shape, memory, gradient, hooks or flags may change."""
        if not self._is_shared(tensor):
            return
        self.writes += 1
        if id(tensor) not in self._headers and tensor.is_leaf and not tensor.is_inference():
            hooks = [copy.copy(getattr(tensor, name)) for name in _HOOK_TABLES]
            version = torch.autograd._unsafe_preserve_version_counter(tensor)
            self._headers[id(tensor)] = _Header(
                tensor, tensor.data, tensor.requires_grad, tensor.grad, hooks, version
            )

    def protect_elements(self, tensor: torch.Tensor) -> None:
        self.versions[storage_key(tensor)] += 1
        self.protect(tensor)
        if self._is_shared(tensor) and id(tensor) not in self._elements:
            self._elements[id(tensor)] = tensor, tensor.data, tensor.detach().clone()

    def undo(self) -> None:
        for _, data, values in reversed(self._elements.values()):
            with torch.inference_mode(data.is_inference()):
                _without_repeats(data, data).copy_(_without_repeats(values, data))
        for tensor, data, requires_grad, grad, hooks, version in self._headers.values():
            tensor.grad = None
            tensor.data, tensor.requires_grad, tensor.grad = data, requires_grad, grad
            for name, table in zip(_HOOK_TABLES, hooks, strict=True):
                if (now := getattr(tensor, name)) is not None:
                    now.clear()
                    now.update(table or {})
            version.__exit__()


class HeaderGuard(TorchFunctionMode):
    """Changes such as `.data = ...` and `requires_grad_` pass no dispatch mode."""

    def __init__(self, journal: Journal) -> None:
        super().__init__()
        self.journal = journal

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        for tensor in written_by(func, args, kwargs or {}):
            self.journal.protect(tensor)
        return func(*args, **kwargs or {})


def _without_repeats(tensor: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    """Torch refuses to copy into an expanded axis."""
    strides = like.stride() if like.layout is torch.strided else ()
    return tensor[tuple(slice(None if s else 1) for s in strides)] if 0 in strides else tensor
