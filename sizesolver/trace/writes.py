"""Undoing writes to the caller's tensors, and to the random state."""

from __future__ import annotations

import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import torch
from torch import nn

_AUGMENTED = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor")
_WRITING_METHODS = {"__setitem__", "__set__", *(f"__i{name}__" for name in _AUGMENTED)}


@lru_cache(maxsize=4096)
def op_name(func: Any) -> str:
    name = str(getattr(func, "__name__", func))
    return func.__self__.__name__ if name == "__get__" else name


@lru_cache(maxsize=4096)
def writes_first_argument(func: Any) -> bool:
    name = op_name(func)
    return name in _WRITING_METHODS or (name.endswith("_") and not name.endswith("__"))


def written_by(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> list[torch.Tensor]:
    """The tensors that a call overwrites."""
    targets = [kwargs.get("out")]
    if writes_first_argument(func) or kwargs.get("inplace"):
        targets.append(args[0] if args else kwargs.get("tensor"))
    elif kwargs.get("training") or kwargs.get("use_input_stats"):
        targets += [*args[1:3], kwargs.get("running_mean"), kwargs.get("running_var")]
    elif kwargs.get("max_norm") is not None:
        targets += args[1:2]
    return [target for target in targets if isinstance(target, torch.Tensor)]


def storage_key(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage()._cdata) if tensor.layout is torch.strided else id(tensor)


class Journal:
    """Saves each shared tensor before it is first written, and puts it back on `undo`."""

    def __init__(self, shared: list[torch.Tensor]) -> None:
        self._shared = shared
        self.writes = 0
        self._saved: dict[int, tuple[torch.Tensor, torch.Tensor, torch.Tensor]] = {}

    @cached_property
    def _storages(self) -> set[int]:
        return {storage_key(tensor) for tensor in self._shared}

    def protect(self, tensor: torch.Tensor) -> None:
        if nn.parameter.is_lazy(tensor):
            return
        if isinstance(tensor, nn.Parameter) or storage_key(tensor) in self._storages:
            self.writes += 1
            if id(tensor) not in self._saved:
                self._saved[id(tensor)] = tensor, tensor.data, tensor.detach().clone()

    def undo(self) -> None:
        while self._saved:
            _, (tensor, data, values) = self._saved.popitem()
            tensor.data = data.copy_(values)


@contextmanager
def random_state_kept() -> Iterator[None]:
    states = torch.get_rng_state(), random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        torch.set_rng_state(states[0])
        random.setstate(states[1])
        np.random.set_state(states[2])
