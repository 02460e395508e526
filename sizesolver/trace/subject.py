"""The model under study, with its inputs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import nn

from sizesolver.inputs.infer import infer_shape
from sizesolver.inputs.loading import resolve
from sizesolver.inputs.shapes import InputSpec, parse_shapes, size_names
from sizesolver.trace.sandbox import Interceptor, Sandbox


class Subject:
    """`model` is a module, a callable or MODEL text; with no `shapes`, one is inferred."""

    def __init__(self, model: Any, shapes: Sequence[object], *, train: bool | None = None) -> None:
        self.specs = parse_shapes(shapes)
        self.model = resolve(model, train=train)
        self.shape_assumed = not self.specs
        self.specs = self.specs or (infer_shape(self.model),)
        self.names = size_names(self.specs)
        self._on_cpu: dict[int, torch.Tensor] = {}
        self._latest: Sandbox | None = None
        if train is not None and self.mode != ("train" if train else "eval"):
            copy, self._latest = self._contents, None
            copy.close()
            for module in reversed(copy.modules.values()):  # a parent's `train` has the last word
                module.train(train)
            self.model = copy.model
            del self.mode

    def sandbox(self, intercept: Interceptor) -> Sandbox:
        self._latest = Sandbox(self.model, self._on_cpu, intercept)
        return self._latest

    @property
    def _contents(self) -> Sandbox:
        return self._latest or self.sandbox(lambda *_: None)

    @property
    def module_paths(self) -> list[str]:
        return list(self._contents.modules)

    def module_at(self, path: str) -> nn.Module | None:
        """A throwaway copy of the module with that path."""
        return self._contents.modules.get(path)

    @cached_property
    def mode(self) -> str:
        """ "train" if any part of the model is in training mode, else "eval"."""
        training = any(module.training for module in self._contents.modules.values())
        return "train" if training else "eval"

    @cached_property
    def float_dtype(self) -> torch.dtype:
        weights = (t for t in self._contents.tensors if isinstance(t, nn.Parameter))
        return next((t.dtype for t in weights if t.is_floating_point()), torch.get_default_dtype())

    @property
    def largest_made_up_weight(self) -> int:
        """In bytes, of those on the meta device, which a real run may have to allocate."""
        return max((t.numel() * t.element_size() for t in self._on_cpu.values()), default=0)

    def arguments(
        self, make: Callable[[InputSpec, torch.dtype], torch.Tensor]
    ) -> tuple[list[torch.Tensor], dict[str, torch.Tensor]]:
        """The positional and keyword arguments of a call, each built by `make`."""
        made = [
            (
                spec.keyword,
                make(spec, getattr(torch, spec.dtype) if spec.dtype else self.float_dtype),
            )
            for spec in self.specs
        ]
        return [t for keyword, t in made if not keyword], {k: t for k, t in made if k}
