"""Every torchvision and timm architecture, built without weights, and the shapes to ask about."""

from __future__ import annotations

import inspect
from typing import Any, NamedTuple

import timm
import torch
import torchvision
from torch import nn
from torch.overrides import TorchFunctionMode


class Architecture(NamedTuple):
    library: str
    name: str
    family: str  # the library's module that defines it

    def __str__(self) -> str:
        return f"{self.library}/{self.name}"


def architectures() -> list[Architecture]:
    found = []
    for name in torchvision.models.list_models():
        module = torchvision.models.get_model_builder(name).__module__
        found.append(Architecture("torchvision", name, module.removeprefix("torchvision.models.")))
    for family in timm.list_modules():
        found += [Architecture("timm", name, family) for name in timm.list_models(module=family)]
    return found


def build(architecture: Architecture) -> nn.Module:
    """In eval mode. Parameters end up on the meta device; buffers, such as indices, are real."""
    skip = _SkipInitialisation()
    with nn.modules.module.register_module_parameter_registration_hook(skip.note), skip:
        model = _construct(architecture)
    for module in model.modules():
        for name, parameter in list(module.named_parameters(recurse=False)):
            setattr(module, name, nn.Parameter(parameter.to("meta"), requires_grad=False))
    return model.eval()


def _construct(architecture: Architecture) -> nn.Module:
    if architecture.library == "timm":
        return timm.create_model(architecture.name)
    builder = torchvision.models.get_model_builder(architecture.name)
    downloads = {"weights", "weights_backbone"} & set(inspect.signature(builder).parameters)
    return builder(**dict.fromkeys(downloads))


def shapes(architecture: Architecture, model: nn.Module) -> list[str]:
    """One sample with every other axis free, for each argument that `forward` requires."""
    channels = getattr(model, "pretrained_cfg", {}).get("input_size", (3,))[0]
    axes = "T,H,W" if architecture.family.startswith("video.") else "H,W"
    required = [
        parameter
        for parameter in inspect.signature(model.forward).parameters.values()
        if parameter.default is parameter.empty
        and parameter.kind is parameter.POSITIONAL_OR_KEYWORD
    ]
    return [f"1,{channels},{axes}"] * max(len(required), 1)


def published_size(model: nn.Module) -> tuple[int, ...] | None:
    """The height and width that timm says a model was trained at."""
    return tuple(getattr(model, "pretrained_cfg", {}).get("input_size", ())[1:]) or None


class _SkipInitialisation(TorchFunctionMode):
    """Parameters that are never written to take neither time nor memory."""

    def __init__(self) -> None:
        super().__init__()
        self._parameters: dict[int, nn.Parameter] = {}

    def note(self, module: nn.Module, name: str, parameter: nn.Parameter) -> None:
        self._parameters[parameter.data_ptr()] = parameter

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        target = args[0] if args else kwargs.get("tensor")
        name = getattr(func, "__name__", "")
        fills = name.endswith("_") and not name.endswith("__") and isinstance(target, torch.Tensor)
        if fills and target.data_ptr() in self._parameters:
            return target
        return func(*args, **kwargs)
