"""The model under study, with its inputs."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import nn

from sizesolver.budget import Budget
from sizesolver.errors import InputError
from sizesolver.frontends.exported.program import Program
from sizesolver.frontends.loading.infer import infer_shape
from sizesolver.frontends.loading.models import resolve
from sizesolver.frontends.loading.onnx.model import OnnxModel
from sizesolver.frontends.loading.signatures import call_of
from sizesolver.frontends.python.draws import Draws
from sizesolver.frontends.python.guard import Guard
from sizesolver.frontends.python.sandbox import LARGEST_WEIGHT_BYTES, Interceptor, Sandbox
from sizesolver.frontends.python.stand_ins import FILTERS
from sizesolver.frontends.python.swaps import Swaps
from sizesolver.frontends.python.writes import HeaderGuard, Journal
from sizesolver.ir.call import InputSpec, arguments_of, inputs_text, size_names
from sizesolver.ir.call_syntax import parse_call
from sizesolver.ir.records import Source
from sizesolver.spelling import quoted


def in_mode(model: Any, *, train: bool) -> Any:
    """`model`, or a copy that shares its weights if any of its modules is in the other mode."""
    contents, journal = Sandbox(model, None, lambda *_: None), Journal()
    contents.close()
    if all(module.training == train for module in contents.registered):
        return model
    try:  # a model's own `train` may write to its weights, as LoRA's does
        with Guard(journal, Draws(), math.inf, lambda: None, lambda: None), HeaderGuard(journal):
            for module in reversed(contents.registered):  # a parent's `train` has the last word
                module.train(train)
    finally:
        journal.undo()
    return contents.model


class Subject:
    """`model` is a module, a callable or MODEL text; with no `shapes`, one is inferred."""

    def __init__(
        self,
        model: Any,
        shapes: Sequence[object],
        *,
        kwargs: Mapping[str, object] | None = None,
        train: bool | None = None,
        budget: Budget | None = None,
    ) -> None:
        if not isinstance(budget, Budget | None):
            raise InputError(f"budget is a sizesolver.Budget, not {quoted(budget)}")
        self.budget = budget or Budget()
        if shapes:  # a typing slip should not wait for the model
            shapes, kwargs = parse_call(shapes, kwargs), None
        self.model = resolve(model, train=train, sizes_only=True)
        self.specs = call_of(self.model, shapes, kwargs)
        self.shape_assumed = not self.specs or any(spec.assumed for spec in self.specs)
        self.specs = self.specs or (infer_shape(self.model),)
        self.names = size_names(self.specs)
        self._on_cpu: dict[int, torch.Tensor] = {}
        self._latest: Sandbox | None = None
        # What passes through the model have shown.
        self.swaps = Swaps(FILTERS)
        self.instruments_all = self.adds_hooks = False
        self.signals_met: set[int] = set()
        self.undoing_layers: set[type] = set()  # that may take back what their callers have stored
        self.data_checks: set[Source] = set()
        self.filling: int | None = None  # which made-up data gets past those checks
        self.is_onnx = isinstance(self.model, OnnxModel)
        self.judge = "onnxruntime" if self.is_onnx else "torch"
        if train and self.is_onnx:
            raise InputError("an ONNX model has no train mode")
        if train is not None:
            self._set_mode(train)

    def in_mode(self, *, train: bool) -> Subject:
        other = copy.copy(self)
        other._set_mode(train)
        return other

    def _set_mode(self, train: bool) -> None:
        vars(self).pop("uses_autograd", None)
        self.model, self._latest = in_mode(self.model, train=train), None
        stays = isinstance(self.model, Program) and self.model.training  # as it was exported
        self.mode = "train" if train or stays else "eval"

    def sandbox(self, intercept: Interceptor, on_hook: Callable[[], None] | None = None) -> Sandbox:
        values, on_hook = arguments_of(self.specs).values, None if self.adds_hooks else on_hook
        self._latest = Sandbox(self.model, self._on_cpu, intercept, values, on_hook)
        return self._latest

    @property
    def _contents(self) -> Sandbox:
        return self._latest or self.sandbox(lambda *_: None)

    @property
    def module_paths(self) -> list[str]:
        if isinstance(self.model, OnnxModel):
            return self.model.file.places()
        return list(self._contents.modules)

    def module_at(self, path: str) -> nn.Module | None:
        """A throwaway copy of the module with that path."""
        return self._contents.modules.get(path)

    @cached_property
    def mode(self) -> str:
        """ "train" if any part of the model is in training mode, else "eval"."""
        return "train" if any(module.training for module in self._contents.registered) else "eval"

    def with_mode(self, words: str, link: str = "; ") -> str:
        """`words` and the mode, for a report. A file has no modes."""
        return words if self.is_onnx else f"{words}{link}{self.mode} mode"

    @property
    def context(self) -> str:
        """What a report is about."""
        return self.with_mode(f"input {inputs_text(self.specs)}{', assumed' * self.shape_assumed}")

    @cached_property
    def uses_autograd(self) -> bool:
        """In eval mode too, once `forward` has shown that it needs gradients."""
        return self.mode == "train" and not self.is_for_inference

    @cached_property
    def is_for_inference(self) -> bool:
        """Built under `torch.inference_mode`, and so bound to be called under it."""
        return any(tensor.is_inference() for tensor in self._contents.tensors)

    @cached_property
    def float_dtype(self) -> torch.dtype:
        weights = (t for t in self._contents.tensors if isinstance(t, nn.Parameter))
        return next((t.dtype for t in weights if t.is_floating_point()), torch.get_default_dtype())

    def dtype_of(self, spec: InputSpec) -> torch.dtype:
        return getattr(torch, spec.dtype) if spec.dtype else self.float_dtype

    @cached_property
    def pads_with_one(self) -> bool:
        """Whether token 1 stands for padding."""
        return any(vars(m).get("padding_idx") == 1 for m in self._contents.modules.values())

    @property
    def table_lengths(self) -> set[int]:
        """The rows of the model's embeddings, and the longest axis of each of its buffers."""
        modules = self._contents.modules.values()
        buffers = [b for m in modules for b in m._buffers.values() if type(b) is torch.Tensor]
        rows = {m.num_embeddings for m in modules if isinstance(m, nn.Embedding)}
        return rows | {max(buffer.shape, default=0) for buffer in buffers}

    @property
    def largest_made_up_weight(self) -> int:
        """In bytes, of those on the meta device, which a real run may have to allocate."""
        return max((t.numel() * t.element_size() for t in self._on_cpu.values()), default=0)

    @property
    def bytes_to_write_out(self) -> int:
        """Of a made-up weight that is held as one element, and that a real kernel would expand."""
        size = self.largest_made_up_weight
        return size if size > LARGEST_WEIGHT_BYTES else 0

    def inputs(self, make: Callable[[InputSpec, torch.dtype], Any]) -> list[Any]:
        return [make(spec, self.dtype_of(spec)) for spec in self.specs]

    def arguments(
        self, make: Callable[[InputSpec, torch.dtype], Any]
    ) -> tuple[list[Any], dict[str, Any]]:
        """The positional and keyword arguments of a call, with each input built by `make`."""
        arguments = arguments_of(self.specs)
        return arguments.filled(self.inputs(make), arguments.values)
