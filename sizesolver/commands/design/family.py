"""Models that differ only in the values of some unknowns."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.modules.pooling import _AvgPoolNd
from torch.overrides import handle_torch_function

from sizesolver.algebra.expr import Dim, Expr
from sizesolver.algebra.logic import Truth, all_of, any_of, either, eq
from sizesolver.commands.design import layers
from sizesolver.commands.design.layers import Setting
from sizesolver.commands.design.unknowns import Unknown, Value, joined
from sizesolver.dispatch import private_draws
from sizesolver.errors import InputError
from sizesolver.frontends.python.numbers import Size
from sizesolver.ir.structures import Place, mapped
from sizesolver.ir.tensor import new_tensor
from sizesolver.spelling import one_line

Values = Mapping[str, Value]
Changes = dict[str, dict[str, Setting]]  # by module path, then by attribute


class UncopyableError(InputError):
    """The model holds something that `copy.deepcopy` refuses."""


@dataclass(frozen=True)
class Family:
    """`model`, with each of `settings` free, and with the names of its layer text unknown."""

    model: nn.Module
    settings: Sequence[Unknown] = ()
    names: Sequence[Unknown] = ()
    named: Changes = field(default_factory=dict)  # the settings that those names fill
    construct: Callable[[Values], nn.Module] | None = None  # given the names' values
    chosen: Values = field(default_factory=dict)  # what was settled to make `model`
    notes: tuple[str, ...] = ()
    original: nn.Module | None = None  # what the user has, where `model` is an edit of it
    defaults: Mapping[str, int] = field(default_factory=dict)  # of arguments that are `chosen`

    @property
    def unknowns(self) -> list[Unknown]:
        return [*self.names, *self.settings]

    @cached_property
    def changes(self) -> Changes:
        changes = {path: dict(settings) for path, settings in self.named.items()}
        for unknown in self.settings:
            changes.setdefault(unknown.path, {})[unknown.kind] = unknown.setting
        return changes

    @cached_property
    def modules(self) -> dict[str, nn.Module]:
        return dict(self.model.named_modules())

    @property
    def hull(self) -> dict[str, tuple[int, int]]:
        return {name: ends for unknown in self.unknowns for name, ends in unknown.hull.items()}

    def per_axis(self) -> Family:
        return replace(self, settings=[unknown.per_axis() for unknown in self.settings])

    @cached_property
    def constructible(self) -> dict[str, Truth]:
        return {p: layers.constructible(self.modules[p], c) for p, c in self.changes.items()}

    def is_to_blame(self, path: str) -> Truth:
        """A layer that is left as it was never is."""
        return path in self.named or layers.differs(self.modules[path], self.changes.get(path, {}))

    @cached_property
    def parameters(self) -> Dim:
        """How many the built model has. A shared weight counts once, while any layer keeps it."""
        holders: dict[nn.Parameter, list[tuple[Dim, ...]]] = {}
        for path, layer in self.modules.items():
            shapes = layers.tensor_shapes(layer, self.changes.get(path, {}))
            for name, weight in layer.named_parameters(recurse=False):
                if not nn.parameter.is_lazy(weight):
                    holders.setdefault(weight, []).append(shapes.get(name, tuple(weight.shape)))
        count: Dim = 0
        for weight, wanted in holders.items():
            kept = [len(wanted) > 1 and all_of(*map(eq, dims, weight.shape)) for dims in wanted]
            count += either(any_of(*kept), weight.numel(), 0)
            count += sum(
                either(k, 0, math.prod(dims)) for k, dims in zip(kept, wanted, strict=True)
            )
        return count

    @cached_property
    def oddities(self) -> dict[str, Truth]:
        """What would be silly, in words."""
        found = {}
        for path, changes in self.changes.items():
            layer, blamed = self.modules[path], self.is_to_blame(path)
            subject = f"layer {path}" if path else "the layer"
            for words, truth in layers.oddities(layer, changes).items():
                found[f"{subject} {words}"] = all_of(blamed, truth)
        return found

    def install(self, modules: Mapping[str, nn.Module]) -> None:
        """Put the unknowns into a throwaway copy of the model."""
        for path, changes in self.changes.items():
            layer = modules[path]
            for name, dims in layers.tensor_shapes(layer, changes).items():
                store = layer._parameters if name in layer._parameters else layer._buffers
                tensor = new_tensor(dims, getattr(layer, name).dtype)
                tensor.from_data = False  # or the geometry would take it for a part of the input
                store[name] = tensor  # type: ignore[assignment]
            vars(layer).update(mapped(_as_size, layers.attributes(layer, changes)))
            is_torch = type(layer).forward.__module__ == _AvgPoolNd.__module__
            if isinstance(layer, _AvgPoolNd) and is_torch:
                vars(layer)["forward"] = partial(_average_pool, layer)

    def build(self, values: Values, *, outline: bool = False) -> nn.Module:
        """The model with these values. An `outline` borrows its weights, or leaves them out."""
        model = self.construct(values) if self.construct else copy_of(self.model, shared=outline)
        changes: Changes = {}
        for unknown in self.settings:
            if unknown.name in values and not unknown.is_now(values[unknown.name]):
                changes.setdefault(unknown.path, {})[unknown.kind] = values[unknown.name]
        for path, settings in changes.items():
            layer, padding = model.get_submodule(path), joined(path, "padding")
            if isinstance(vars(layer).get("padding"), str) and padding in values:
                settings["padding"] = values[padding]  # "same" would follow the rest
            change(layer, settings, outline=outline)
        return model


def _as_size(value: Any, _place: Place) -> Any:
    return Size(value) if isinstance(value, Expr) else value


def _average_pool(layer: Any, input: torch.Tensor) -> Any:
    """The layer's `forward` without torch's argument parser, which wants a real `ceil_mode`."""
    pool = getattr(F, f"avg_pool{layers.spatial_rank(layer)}d")
    window = layer.kernel_size, layer.stride, layer.padding, layer.ceil_mode
    return handle_torch_function(pool, (input,), input, *window)


def copy_of(model: nn.Module, *, shared: bool) -> nn.Module:
    """A copy with weights of its own, unless they are `shared`."""
    kept: dict[int, Any] = {}
    for module in model.modules():
        for value in (*vars(module).values(), *module._buffers.values()):
            if isinstance(value, torch.Tensor) and not value.is_leaf:  # deepcopy refuses these
                kept[id(value)] = value.detach().clone()
    if shared:
        kept |= {id(tensor): tensor for tensor in (*model.parameters(), *model.buffers())}
    try:
        return copy.deepcopy(model, kept)
    except Exception as error:
        raise UncopyableError(f"design needs a copy of the model: {one_line(error)}") from None


def change(layer: nn.Module, settings: layers.Settings, *, outline: bool) -> None:
    """Change a layer in place. Only the weights whose shapes change are made anew."""
    shapes: dict[str, Any] = layers.tensor_shapes(layer, settings)
    vars(layer).update(layers.attributes(layer, settings))
    fitting = {}
    for name, dims in shapes.items():
        old = getattr(layer, name)
        new = torch.empty(dims, dtype=old.dtype, device="meta" if outline else old.device)
        if isinstance(old, nn.Parameter):
            new = nn.Parameter(new, old.requires_grad)
        if old.shape == dims:
            fitting[name] = old
        setattr(layer, name, new)
    if not outline and len(fitting) < len(shapes):
        with private_draws():
            layer.reset_parameters()  # type: ignore[operator]
    for name, old in fitting.items():
        setattr(layer, name, old)


def weight_shapes(model: nn.Module) -> dict[str, tuple[int, ...]]:
    tensors = (*model.named_parameters(), *model.named_buffers())
    return {name: tuple(t.shape) for name, t in tensors if not nn.parameter.is_lazy(t)}


def parameter_count(model: nn.Module) -> int:
    return sum(math.prod(p.shape) for p in model.parameters() if not nn.parameter.is_lazy(p))
