"""Running recorded steps for real, to see where an op that only moves elements puts them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from sizesolver.algebra.evaluate import evaluate
from sizesolver.algebra.expr import Dim, Expr
from sizesolver.algebra.ratio import Ratio
from sizesolver.ir.ops import writes_first_argument
from sizesolver.ir.records import Step
from sizesolver.ir.structures import Place, mapped
from sizesolver.ir.tensor import ShapeTensor, tensors_in


class Replay:
    def __init__(self, sizes: Mapping[str, int]) -> None:
        self.sizes = sizes
        self._made: dict[Step, Tensor | None] = {}

    def number(self, dim: Dim) -> int:
        return int(evaluate(dim, self.sizes))

    def shape(self, dims: Sequence[Dim]) -> list[int]:
        return [self.number(dim) for dim in dims]

    def run(self, step: Step, given: Mapping[int, Tensor]) -> Tensor | None:
        """With `given` in place of those inputs. None if another input depends on the data."""
        results = self.run_for_all(step, given)
        return results[0] if len(results) == 1 else None

    def run_for_all(self, step: Step, given: Mapping[int, Tensor]) -> list[Tensor]:
        if hasattr(step.func, "is_kernel"):  # it is a rule, and computes nothing
            return []
        tensors = []
        for index, (tensor, source) in enumerate(zip(step.tensors, step.producers, strict=True)):
            real = given[index] if index in given else self._value(tensor, source)
            if real is None:
                return []
            tensors.append(real)
        if writes_first_argument(step.func):
            tensors[0] = tensors[0].clone(memory_format=torch.contiguous_format)
        remaining = iter(tensors)

        def made_real(value: Any, _place: Place = ()) -> Any:
            if isinstance(value, Tensor):
                return next(remaining)
            if isinstance(value, Expr | Ratio):
                return evaluate(Ratio.of(value).recipe, self.sizes)
            if isinstance(value, slice):
                return slice(*map(made_real, (value.start, value.stop, value.step)))
            return torch.device("cpu") if isinstance(value, torch.device) else value

        args, kwargs = mapped(made_real, (step.args, step.kwargs))
        try:
            result = step.func(*args, **kwargs)
        except (RuntimeError, TypeError, IndexError, ValueError):  # such as for their dtype
            return []
        return tensors[:1] if result is None else tensors_in(result)

    def _value(self, tensor: Tensor, source: Step | None) -> Tensor | None:
        """The elements of a constant, or of an index that is computed from sizes."""
        if type(tensor) is not ShapeTensor:
            return None if tensor.is_meta else tensor.detach().cpu()
        if tensor.from_data or source is None or source.func is None:
            return None
        if source not in self._made:
            self._made[source] = self.run(source, {})
        return self._made[source]
