"""The data that real runs are given."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.nn import functional as F

from sizesolver.frontends.loading.signatures import parameter_names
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


def made_up_inputs(subject: Subject, sizes: Mapping[str, int], filling: int) -> list[Any]:
    """A mask is all ones, and token ids are not the padding token: nothing shortens the input."""
    generator = torch.Generator().manual_seed(0)
    parameters = iter(parameter_names(subject.model, subject.specs))

    def make(spec: InputSpec, dtype: torch.dtype) -> Any:
        dims, name = spec.at(sizes), next(parameters) + spec.within
        if spec.is_number:
            return dims[0]
        if (given := given_tensor(spec, dims)) is not None:
            return given
        if dtype is torch.bool or "mask" in name:
            return torch.ones(dims, dtype=dtype)
        if dtype.is_floating_point or dtype.is_complex:
            return FILLINGS[max(filling, 0)](torch.rand(dims, generator=generator)).to(dtype)
        zero = filling == INDICES_AT_ZERO or subject.pads_with_one
        return torch.full(dims, int(not zero), dtype=dtype)

    return subject.inputs(make)


def given_tensor(spec: InputSpec, dims: Sequence[int]) -> torch.Tensor | None:
    """A copy of the user's own tensor; at other sizes, cropped or padded at its ends."""
    tensor = None if spec.data is None else torch.as_tensor(spec.data).detach()
    if tensor is None or tensor.is_meta or tensor.dim() != len(dims):
        return None
    if tensor.shape == tuple(dims):
        return tensor.to("cpu", copy=True)
    changes = [new - old for new, old in zip(dims, tensor.shape, strict=True)]
    return F.pad(tensor.cpu(), [side for change in reversed(changes) for side in (0, change)])
