"""Tensors that have a size and a layout, but no memory."""

from __future__ import annotations

from typing import Any

import torch


class Hollow(torch.Tensor):
    """Says that it is on the CPU, so torch picks the kernels and saves the tensors that it would
    there. A meta tensor would get the plain form of attention, with its full matrix of scores.
    """

    blank: torch.Tensor  # on the meta device; views share its storage

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @staticmethod
    def __new__(cls, blank: torch.Tensor) -> Hollow:  # noqa: ANN001
        made = torch.Tensor._make_wrapper_subclass(
            cls, blank.shape, blank.stride(), blank.storage_offset(), dtype=blank.dtype, device=_CPU
        )
        torch._C._set_throw_on_mutable_data_ptr(made)  # or a C++ extension would crash
        made.blank = blank
        return made

    @classmethod
    def __torch_dispatch__(cls, func: Any, *_: Any, **__: Any) -> Any:  # type: ignore[override]
        raise RuntimeError(f"{func} got a tensor without data, left from a measurement of memory")

    def __repr__(self, **_: Any) -> str:  # type: ignore[override]
        return f"tensor(..., size={tuple(self.shape)}, dtype={self.dtype})"


_CPU = torch.device("cpu")


def blank_of(tensor: torch.Tensor) -> torch.Tensor:
    """Its twin on the meta device."""
    if isinstance(tensor, Hollow):
        return tensor.blank
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")
