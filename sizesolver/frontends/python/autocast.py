"""The dtypes that autocast gives. Its lists of ops change with the release, so torch is asked."""

from __future__ import annotations

from typing import Any

import torch

from sizesolver.frontends.python.real_ops import sampled
from sizesolver.frontends.python.run import Run
from sizesolver.ir.context import NoRule
from sizesolver.ir.tensor import ShapeTensor, refit, shape, tensors_in


class Autocast:
    def __init__(self, run: Run) -> None:
        self.run = run
        self._dtypes: dict[Any, list[torch.dtype]] = {}

    def apply(self, rule: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        """What the `rule` gives for an op that writes to nothing."""
        try:
            return rule(*args, **kwargs)
        except NoRule:  # such as for an FFT, whose operands autocast widens; `follow` will tell
            dtype = torch.get_autocast_dtype("cpu")
            narrow = [t for t in tensors_in([args, kwargs]) if type(t) is ShapeTensor]
            narrow = [tensor for tensor in narrow if tensor.kind is dtype]
            if not narrow:
                raise
        try:
            for tensor in narrow:
                tensor.kind = torch.float32
            return rule(*args, **kwargs)
        finally:
            for tensor in narrow:
                tensor.kind = dtype

    def follow(self, func: Any, args: list[Any], kwargs: dict[str, Any], result: Any) -> None:
        """Correct the dtypes in the `result` of a rule."""
        given, made = tensors_in([args, kwargs]), tensors_in(result)
        if isinstance(func, type) or not any(tensor.is_floating_point() for tensor in given):
            return
        kinds = [(tensor.dtype, bool(shape(tensor))) for tensor in given + made]
        key = func, torch.get_autocast_dtype("cpu"), len(given), *kinds
        if key not in self._dtypes:
            real = tensors_in(sampled(self.run, func, args, kwargs, for_dtypes=True))
            if len(real) != len(made):
                raise self.run.untraceable("the dtype that autocast gives is not known")
            self._dtypes[key] = [tensor.dtype for tensor in real]
        for tensor, dtype in zip(made, self._dtypes[key], strict=True):
            if type(tensor) is ShapeTensor and tensor.kind is not dtype:
                tensor.kind, tensor.known = dtype, None
                refit(tensor)
