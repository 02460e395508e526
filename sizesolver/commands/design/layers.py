"""The settings of torch's layers: which there are, and what else changes with them."""

import re
from collections.abc import Mapping
from typing import Any, TypeAlias

from torch import nn
from torch.nn.modules.batchnorm import _NormBase
from torch.nn.modules.conv import _ConvNd
from torch.nn.modules.pooling import _AvgPoolNd, _MaxPoolNd

from sizesolver.algebra.expr import Dim
from sizesolver.algebra.logic import Truth, all_of, any_of, at_least, divides, ne

Setting: TypeAlias = "Dim | tuple[Dim, ...]"
Settings: TypeAlias = "Mapping[str, Setting]"  # of one layer, by attribute

WINDOW = ("kernel_size", "stride", "padding", "dilation", "output_padding")
WIDTHS = (
    *("in_channels", "out_channels", "in_features", "out_features", "num_features"),
    *("num_channels", "normalized_shape", "num_embeddings", "embedding_dim", "num_parameters"),
)
POOLS = (_MaxPoolNd, _AvgPoolNd)

_WITHOUT_WEIGHTS = (
    *WINDOW,
    *("ceil_mode", "output_size", "size", "scale_factor", "unflattened_size"),
    *("upscale_factor", "downscale_factor"),
)
_SIZED_BY: dict[Any, tuple[str, ...]] = {
    _ConvNd: ("in_channels", "out_channels", "kernel_size", "groups"),
    nn.Linear: ("in_features", "out_features"),
    _NormBase: ("num_features",),
    nn.GroupNorm: ("num_channels",),
    nn.LayerNorm | nn.RMSNorm: ("normalized_shape",),
    nn.Embedding: ("num_embeddings", "embedding_dim"),
    nn.PReLU: ("num_parameters",),
}


def sized_by(layer: nn.Module) -> tuple[str, ...]:
    """The settings that give the layer's weights their shapes."""
    return next((names for kind, names in _SIZED_BY.items() if isinstance(layer, kind)), ())


def settings_of(layer: nn.Module) -> tuple[str, ...]:
    """The settings that can be changed on a built layer."""
    own = [t for t in (*layer._parameters.values(), *layer._buffers.values()) if t is not None]
    # A lazy or reparametrised weight is made by the layer itself, and cannot be swapped.
    computed = hasattr(type(layer), "weight") or "weight" in vars(layer)
    names = () if computed or any(map(nn.parameter.is_lazy, own)) else sized_by(layer)
    if isinstance(layer, _ConvNd):
        return (*names, "stride", "padding", "dilation", *["output_padding"] * layer.transposed)
    if isinstance(layer, nn.GroupNorm):
        return (*names, "num_groups")
    if isinstance(layer, POOLS) or (is_torch_layer(layer) and not own):
        return (*names, *[name for name in _WITHOUT_WEIGHTS if name in vars(layer)])
    return names


def is_torch_layer(layer: nn.Module) -> bool:
    return type(layer).__module__.startswith("torch.nn.")


def spatial_rank(layer: nn.Module) -> int | None:
    if isinstance(layer, _ConvNd):
        return len(layer.kernel_size)
    names = (re.search(r"Pool([123])d$", kind.__name__) for kind in type(layer).__mro__)
    return next((int(found[1]) for found in names if found), None)


def read(layer: nn.Module, name: str) -> tuple[int, ...] | None:
    """A setting with one number per axis, or just one. None if it is not whole numbers."""
    value = vars(layer).get(name)
    if isinstance(layer, _ConvNd) and isinstance(value, str):
        ends = layer._reversed_padding_repeated_twice
        value = ends[::-2] if ends[::2] == ends[1::2] else None
    items = tuple(value) if isinstance(value, tuple | list) else (value,)
    if not items or not all(isinstance(x, int | float) and x % 1 == 0 for x in items):
        return None
    if name != "scale_factor" and any(isinstance(item, float) for item in items):
        return None
    spreads = name in (*WINDOW, "output_size") and len(items) == 1
    return tuple(map(int, items)) * ((spreads and spatial_rank(layer)) or 1)  # type: ignore[arg-type]


def per_axis(layer: nn.Module, name: str, changes: Settings) -> tuple[Any, ...]:
    """The setting once `changes` are made."""
    before = read(layer, name)
    if name not in changes:
        return before or (int(name == "dilation"),) * (spatial_rank(layer) or 1)
    value = changes[name]
    return value if isinstance(value, tuple) else (value,) * len(before or [0])


def attributes(layer: nn.Module, changes: Settings) -> dict[str, Any]:
    """The attributes to set, each in the form in which the layer keeps it."""
    made: dict[str, Any] = {}
    for name in changes:
        before, value = vars(layer)[name], changes[name]
        if isinstance(layer, _ConvNd) and name in WINDOW:
            value = value if isinstance(value, tuple) else (value,) * len(layer.kernel_size)
        elif isinstance(before, tuple | list) and not isinstance(value, tuple):
            value = (value,) * len(before)
        is_flag = isinstance(before, bool) and isinstance(value, int)
        made[name] = bool(value) if is_flag else list(value) if type(before) is list else value  # type: ignore[arg-type]
    if isinstance(layer, _ConvNd) and made.keys() & set(WINDOW):
        padding = made.get("padding", layer.padding)
        if padding == "same":
            totals = [extent - 1 for extent in _extents(layer, changes)]
            ends = [(total // 2, total - total // 2) for total in totals]
        else:
            ends = [(pad, pad) for pad in per_axis(layer, "padding", made)]
        made["_reversed_padding_repeated_twice"] = [end for pair in ends[::-1] for end in pair]
    return made


def _extents(layer: nn.Module, changes: Settings) -> list[Dim]:
    kernels, gaps = (per_axis(layer, name, changes) for name in ("kernel_size", "dilation"))
    return [gap * (kernel - 1) + 1 for kernel, gap in zip(kernels, gaps, strict=False)]


def tensor_shapes(layer: nn.Module, changes: Settings) -> dict[str, tuple[Dim, ...]]:
    """The shapes of the layer's weights and buffers, if `changes` bear on them."""
    names = sized_by(layer)
    if not changes.keys() & set(names):
        return {}
    sizes = [per_axis(layer, name, changes) for name in names]
    weight = bias = sizes[0]
    if isinstance(layer, _ConvNd):
        (inputs,), (outputs,), kernel, (groups,) = sizes
        whole, split = (inputs, outputs) if layer.transposed else (outputs, inputs)
        weight, bias = (whole, split // groups, *kernel), (outputs,)
    elif isinstance(layer, nn.Linear):
        weight, bias = sizes[1] + sizes[0], sizes[1]
    elif isinstance(layer, nn.Embedding):
        weight = sizes[0] + sizes[1]
    shapes = {"weight": weight, "bias": bias, "running_mean": bias, "running_var": bias}
    return {name: dims for name, dims in shapes.items() if getattr(layer, name, None) is not None}


def constructible(layer: nn.Module, changes: Settings) -> Truth:
    """What the layer's constructor demands of its groups."""
    if isinstance(layer, _ConvNd):
        names: tuple[str, ...] = ("groups", "in_channels", "out_channels")
    elif isinstance(layer, nn.GroupNorm):
        names = ("num_groups", "num_channels")
    else:
        return True
    groups, *widths = (per_axis(layer, name, changes)[0] for name in names)
    return all_of(at_least(groups, 1), *[divides(groups, width) for width in widths])


def oddities(layer: nn.Module, changes: Settings) -> dict[str, Truth]:
    """The legal but silly things that `changes` may do to a sliding window."""
    if not isinstance(layer, (_ConvNd, *POOLS)) or not changes.keys() & set(WINDOW):
        return {}
    extents = _extents(layer, changes)

    def past(name: str, slack: int) -> Truth:
        pairs = zip(per_axis(layer, name, changes), extents, strict=False)
        return any_of(*[at_least(value, extent + slack) for value, extent in pairs])

    return {
        "pads past its kernel's reach": past("padding", 0),
        "strides past its kernel": past("stride", 1),
    }


def differs(layer: nn.Module, changes: Settings) -> Truth:
    """Whether `changes` leave any setting other than it was."""
    pairs = [(per_axis(layer, name, changes), per_axis(layer, name, {})) for name in changes]
    return any_of(*[truth for new, old in pairs for truth in map(ne, new, old)])
