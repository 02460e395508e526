"""The data that real runs are given."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress

import torch

from sizesolver.frontends.python.subject import Subject
from sizesolver.ir.call import InputSpec

# Each turns noise from 0 to 1 into data. The first serves unless the model's own checks reject it.
FILLINGS: tuple[Callable[[torch.Tensor], torch.Tensor], ...] = (
    lambda noise: noise,
    lambda noise: noise.mul_(256).floor_(),
    lambda noise: noise.mul_(2).sub_(1),
    lambda noise: noise.round_(),
    lambda noise: noise.fill_(1),
    lambda noise: noise.fill_(0),
)
INDICES_AT_ZERO = -1  # the first filling, with integers that any table has a row for


def made_up_inputs(
    subject: Subject, sizes: Mapping[str, int], filling: int
) -> tuple[list[torch.Tensor], dict[str, torch.Tensor]]:
    """A mask is all ones, and token ids are not the padding token: nothing shortens the input."""
    generator = torch.Generator().manual_seed(0)
    parameters = iter(_parameter_names(subject.model))

    def make(spec: InputSpec, dtype: torch.dtype) -> torch.Tensor:
        dims = spec.at(sizes)
        name = spec.keyword or next(parameters, "")
        if dtype is torch.bool or "mask" in name:
            return torch.ones(dims, dtype=dtype)
        if dtype.is_floating_point or dtype.is_complex:
            return FILLINGS[max(filling, 0)](torch.rand(dims, generator=generator)).to(dtype)
        zero = filling == INDICES_AT_ZERO or subject.pads_with_one
        return torch.full(dims, int(not zero), dtype=dtype)

    return subject.arguments(make)


def _parameter_names(model: object) -> list[str]:
    with suppress(TypeError, ValueError):
        return list(inspect.signature(getattr(model, "forward", model)).parameters)  # type: ignore[arg-type]
    return []
