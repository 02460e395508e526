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


def made_up_inputs(
    subject: Subject,
    sizes: Mapping[str, int],
    filling: int,
    instead: Callable[[InputSpec, Sequence[int], torch.dtype, bool], Any] = lambda *_: None,
) -> list[Any]:
    """A mask is all ones, and token ids are not the padding token: nothing shortens the input.

    `instead` may stand in for a tensor, given its spec, sizes, dtype and whether it is noise.
    """
    generator = torch.Generator().manual_seed(0)
    names = parameter_names(subject.model, subject.specs)
    parameters = dict(zip(map(id, subject.specs), names, strict=True))

    def make(spec: InputSpec, dtype: torch.dtype) -> Any:
        dims, name = spec.at(sizes), parameters[id(spec)] + spec.within
        if spec.is_number:
            return dims[0]
        is_mask = dtype is torch.bool or "mask" in name
        is_noise = not is_mask and (dtype.is_floating_point or dtype.is_complex)
        if (other := instead(spec, dims, dtype, is_noise and spec.data is None)) is not None:
            return other
        if (given := given_tensor(spec, dims)) is not None:
            return given
        if is_mask:
            return torch.ones(dims, dtype=dtype)
        if is_noise:
            return FILLINGS[max(filling, 0)](torch.rand(dims, generator=generator)).to(dtype)
        zero = filling == INDICES_AT_ZERO or subject.pads_with_one
        return torch.full(dims, int(not zero), dtype=dtype)

    return inputs_of(subject, make)


def inputs_of(subject: Subject, make: Callable[[InputSpec, torch.dtype], Any]) -> list[Any]:
    """A tensor that was given twice is made once, since a model may test `query is key`."""
    made: dict[Any, Any] = {}

    def once(spec: InputSpec, dtype: torch.dtype) -> Any:
        if spec.data is None:
            return make(spec, dtype)
        if (key := (id(spec.data), spec.dims)) not in made:
            made[key] = make(spec, dtype)
        return made[key]

    return subject.inputs(once)


def given_tensor(spec: InputSpec, dims: Sequence[int]) -> torch.Tensor | None:
    """A copy of the user's own tensor; at other sizes, cropped or padded at its ends."""
    tensor = None if spec.data is None else torch.as_tensor(spec.data).detach()
    if tensor is None or tensor.is_meta or tensor.dim() != len(dims):
        return None
    if tensor.shape == tuple(dims):
        return _copy(tensor)
    changes = [new - old for new, old in zip(dims, tensor.shape, strict=True)]
    sides = [side for change in reversed(changes) for side in (0, change)]
    resized = F.pad(tensor.cpu().to_dense(), sides)
    is_sparse = tensor.layout in (torch.sparse_coo, torch.sparse_csr, torch.sparse_csc)
    return resized.to_sparse(layout=tensor.layout) if is_sparse else resized


def _copy(tensor: torch.Tensor) -> torch.Tensor:
    """With its strides, which decide whether `view` works. `clone` closes gaps and overlaps."""
    if tensor.layout is not torch.strided or tensor.is_contiguous():
        return tensor.to("cpu", copy=True)
    shape, strides = tensor.shape, tensor.stride()
    span = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    return tensor.as_strided((span,), (1,)).to("cpu", copy=True).as_strided(shape, strides)
