"""Calling torch on real tensors, in float32 where the CPU has no kernel for a narrower float."""

from __future__ import annotations

import re
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map

from sizesolver.ir.ops import written_by

_NO_KERNEL = re.compile(
    r"(not implemented for|[Uu]nsupported dtype|not support\w*).*(Half|BFloat16|Float8)"
    r"|Low precision dtypes not supported"
)


def call(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """`func(*args, **kwargs)`. A model in half precision is meant for a device that can run it."""
    try:
        return func(*args, **kwargs)
    except RuntimeError as error:
        narrow = [dtype for dtype in map(_narrow_dtype, tree_leaves((args, kwargs))) if dtype]
        if not narrow or not _NO_KERNEL.search(str(error)):
            raise
    wide_args, wide_kwargs = tree_map(_widened, (args, kwargs))
    result = func(*wide_args, **wide_kwargs)
    written = zip(
        written_by(func, wide_args, wide_kwargs), written_by(func, args, kwargs), strict=True
    )
    originals = {id(wide): own.copy_(wide) for wide, own in written}

    def narrowed(value: Any) -> Any:
        if id(value) in originals:
            return originals[id(value)]
        if isinstance(value, torch.Tensor) and value.dtype is torch.float32:
            return value.to(narrow[0].to_real())
        return value

    return tree_map(narrowed, result)


def _narrow_dtype(value: Any) -> torch.dtype | None:
    dtype = value.dtype if isinstance(value, torch.Tensor) else value
    if isinstance(dtype, torch.dtype) and (dtype.is_floating_point or dtype.is_complex):
        return dtype if dtype.to_real().itemsize < 4 else None
    return None


def _widened(value: Any) -> Any:
    dtype = _narrow_dtype(value)
    if dtype is None:
        return value
    wide = torch.complex64 if dtype.is_complex else torch.float32
    return value.to(wide) if isinstance(value, torch.Tensor) else wide
