"""Running ATen ops without their data."""

from __future__ import annotations

from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from sizesolver.dispatch import schema_of, without_dispatch_modes
from sizesolver.frontends.python.hollow import Hollow, blank_of
from sizesolver.frontends.python.metering.blanks import blank_result, mapped
from sizesolver.ir.context import Signal
from sizesolver.ir.tensor import storage_key, tensors_in

_MOST_FLOATS = 2**12
_MOST_INTEGERS = 2**22  # positions, lengths and masks, which models read


class NeedsValues(Signal):
    """Without data there is no telling what an op returns."""


def is_small(elements: int, dtype: torch.dtype) -> bool:
    return elements <= (_MOST_FLOATS if dtype.is_floating_point else _MOST_INTEGERS)


class Hollowing:
    """Small results of small real tensors are computed, as the model may read them."""

    def __init__(self) -> None:
        self._stale: dict[int, Any] = {}  # real storages that have missed a write

    def lacks_values(self, tensor: torch.Tensor) -> bool:
        return isinstance(tensor, Hollow) or storage_key(tensor) in self._stale

    def view(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Of a hollow tensor. Half of all ops are these, and they allocate nothing."""
        try:
            with torch._C._DisableTorchDispatch():
                return mapped(Hollow, func(args[0].blank, *args[1:], **kwargs))
        except Exception as error:
            raise NeedsValues from error

    def call(self, func: Any, args: Any, kwargs: dict[str, Any], given: list[torch.Tensor]) -> Any:
        hollow = any(isinstance(tensor, Hollow) for tensor in given)
        if not hollow and (func.is_view or torch.Tag.inplace_view in func.tags):
            return func(*args, **kwargs)
        # What is looked up by made-up token ids must not decide anything.
        known = func is not torch.ops.aten.embedding.default and all(map(self._is_usable, given))
        if known and (not schema_of(func).allocates or not _returns_tensors(func)):
            return func(*args, **kwargs)
        try:
            _need_strides(given)
            with without_dispatch_modes():
                blanks = mapped(blank_of, (args, kwargs))
                on_meta = {"device": "meta"} if "device" in schema_of(func).names else {}
                result = blank_result(func, blanks[0], blanks[1] | on_meta)
            _need_strides(tensors_in(result))
        except Exception as error:
            if known:
                return func(*args, **kwargs)
            raise NeedsValues from error
        if known and all(is_small(t.numel(), t.dtype) for t in tensors_in(result)):
            return func(*args, **kwargs)
        originals = dict(zip(map(id, tensors_in(blanks)), given, strict=True))
        self._note_writes(func, args, kwargs)
        return mapped(lambda blank: _wrapped(blank, originals.get(id(blank))), result)

    def _is_usable(self, tensor: torch.Tensor) -> bool:
        return not self.lacks_values(tensor) and is_small(tensor.numel(), tensor.dtype)

    def _note_writes(self, func: Any, args: Any, kwargs: dict[str, Any]) -> None:
        for tensor in tensors_in(schema_of(func).targets(args, kwargs)):
            if not isinstance(tensor, Hollow):
                self._stale[storage_key(tensor)] = StorageWeakRef(tensor.untyped_storage())


def _need_strides(tensors: list[torch.Tensor]) -> None:
    if any(tensor.layout is not torch.strided or tensor.is_nested for tensor in tensors):
        raise NotImplementedError("the size of a sparse or nested tensor depends on its data")


def _returns_tensors(func: Any) -> bool:
    return any("Tensor" in str(result.type) for result in func._schema.returns)


def _wrapped(blank: torch.Tensor, original: torch.Tensor | None) -> torch.Tensor:
    """An op that works in place returns its `original`, which `unsqueeze_` and the like reshape."""
    if original is None:
        return Hollow(blank)
    if (original.shape, original.stride()) != (blank.shape, blank.stride()):
        if not isinstance(original, Hollow) or original.numel() != blank.numel():
            raise NeedsValues
        with torch._C._DisableTorchDispatch():
            original.as_strided_(blank.shape, blank.stride())
    return original
