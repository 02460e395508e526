"""Guess the input's shape from the first layer that says something about it."""

import ast
import inspect
import math
import re
import textwrap
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

from torch import nn

from sizesolver.errors import InputError
from sizesolver.frontends.loading.signatures import required
from sizesolver.ir.call import InputSpec
from sizesolver.ir.ops import Role
from sizesolver.rules.api import names_with

_TOKENS = InputSpec((1, "L"), dtype="int64")
_NAMED_INPUTS = {"input_ids": _TOKENS, "input_values": InputSpec((1, "L"))}
_WAVEFORM_READER = re.compile(r"^(stft|\w*spectrogram|mfcc)$", re.IGNORECASE)
_SEQUENCE_LAYERS = (nn.RNNBase, nn.MultiheadAttention)
_ANY_RANK = (nn.GroupNorm, nn.SyncBatchNorm)
_CHANNEL_COUNTS = ("in_channels", "num_features", "num_channels")

# A layer that runs, or the name of a function or method that forward calls.
_Step = nn.Module | str


def infer_shape(model: Callable[..., Any]) -> InputSpec:
    """A square input of batch size 1, with names for the sizes. The model is not run."""
    if not isinstance(model, nn.Module):
        raise _ask("a plain function does not say what it takes")
    parameters = inspect.signature(model.forward).parameters.values()
    names = [p.name for p in required(parameters) if p.kind is p.POSITIONAL_OR_KEYWORD]
    if len(names) > 1:
        raise _ask(f"forward takes {len(names)} inputs ({', '.join(names)})")
    main_input = getattr(model, "main_input_name", None)
    if isinstance(main_input, str) and main_input in _NAMED_INPUTS:
        return _NAMED_INPUTS[main_input]
    return _from_layers(model)


def _ask(reason: str) -> InputError:
    return InputError(
        f"cannot infer the input shape: {reason}; give one shape per input, as in -i 1,3,H,W"
    )


def _from_layers(model: nn.Module) -> InputSpec:
    rank = None  # spatial axes, once a layer has shown them
    unshuffled = 1
    flattened = rearranged = False
    for step in _steps(model, set()):
        name = step if isinstance(step, str) else type(step).__name__
        if _WAVEFORM_READER.search(name):
            return InputSpec((1, "L"))
        rank = rank or _spatial_rank(step)
        rearranged |= name.lower() in ("rearrange", "unfold")
        if isinstance(step, str | nn.Flatten):
            flattened |= not isinstance(step, str) or step in names_with(Role.RESHAPE, Role.FLATTEN)
            continue
        if isinstance(step, nn.Embedding | nn.EmbeddingBag):
            return _TOKENS
        if isinstance(step, nn.PixelUnshuffle):
            unshuffled *= step.downscale_factor**2
        elif (channels := _channels(step)) is not None and (rank or isinstance(step, _ANY_RANK)):
            if _is_batch_norm_of_features(step, model):
                return InputSpec((1, "L"))
            rank = rank or next(filter(None, map(_spatial_rank, model.modules())), 2)
            # A lazy layer has no channel count yet, and takes any.
            return _image(channels // unshuffled or 3, rank)
        elif (features := _features(step)) is not None:
            if rearranged:
                raise _ask(f"the input is rearranged before the first {type(step).__name__}")
            return _flattened(features, rank) if flattened else _vectors(features, rank, model)
    if rank:
        return _image(_shuffled_channels(model), rank)
    raise _ask("no layer says what it takes")


def _image(channels: int, rank: int) -> InputSpec:
    return InputSpec((1, channels, *(("L",) if rank == 1 else ("H",) * rank)))


def _shuffled_channels(model: nn.Module) -> int:
    """The fewest channels that a model without weights can take."""
    shuffles = (layer for layer in model.modules() if isinstance(layer, nn.PixelShuffle))
    return math.prod(layer.upscale_factor**2 for layer in shuffles)


def _flattened(features: int, rank: int | None) -> InputSpec:
    """The input of a flatten that feeds `features`: a grey or colour square, if one fits."""
    for channels in (1, 3):
        if channels * math.isqrt(features // channels) ** 2 == features:
            return _image(channels, rank or 2)
    if rank:
        raise _ask("no layer says how many channels it takes")
    return InputSpec((1, "L"))


def _vectors(features: int, rank: int | None, model: nn.Module) -> InputSpec:
    """The input of a layer that works on the last axis."""
    for layer in model.modules():
        if features and isinstance(layer, _SEQUENCE_LAYERS):
            return InputSpec((1, "L", features) if layer.batch_first else ("L", 1, features))
    return _image(1, rank) if rank else InputSpec((1, "L"))


def _spatial_rank(layer: _Step) -> int | None:
    if isinstance(layer, nn.PixelShuffle | nn.PixelUnshuffle | nn.Unfold):
        return 2
    if isinstance(layer, nn.Upsample):
        return {"linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}.get(layer.mode)
    for name in [layer] if isinstance(layer, str) else [k.__name__ for k in type(layer).__mro__]:
        if suffix := re.search(r"([123])d$", name):
            return int(suffix[1])
    return None


def _channels(layer: nn.Module) -> int | None:
    counts = (getattr(layer, name, None) for name in _CHANNEL_COUNTS)
    return next((count for count in counts if isinstance(count, int)), None)


def _is_batch_norm_of_features(layer: nn.Module, model: nn.Module) -> bool:
    """BatchNorm1d takes (N, C) before linear layers, and (N, C, L) before convolutions."""
    kinds = {type(other) for other in model.modules()}
    return isinstance(layer, nn.BatchNorm1d) and nn.Linear in kinds and nn.Conv1d not in kinds


def _features(layer: nn.Module) -> int | None:
    match layer:
        case nn.Linear():
            return layer.in_features
        case nn.RNNBase() | nn.RNNCellBase():
            return layer.input_size
        case nn.MultiheadAttention():
            return layer.embed_dim
        case nn.LayerNorm() | nn.RMSNorm() if len(layer.normalized_shape) == 1:
            return layer.normalized_shape[0]
    return None


def _steps(module: nn.Module, seen: set[int]) -> Iterator[_Step]:
    """Layers in the order that the source of forward runs them, then the rest as registered."""
    if id(module) in seen:
        return
    seen.add(id(module))
    children = dict(module.named_children())
    if not children or _is_layer(module):
        yield module
    if not isinstance(module, nn.Sequential):
        for name in _names_in_order(type(module), "forward", set()):
            if name in children:
                yield from _steps(children[name], seen)
            elif children:
                yield name
    for child in children.values():
        yield from _steps(child, seen)


def _is_layer(module: nn.Module) -> bool:
    """A torch layer keeps its meaning when a subclass or a parametrization gives it children."""
    is_conv = isinstance(module, nn.modules.conv._ConvNd)
    return is_conv or isinstance(module, nn.Embedding) or _features(module) is not None


def _names_in_order(kind: type, method: str, followed: set[str]) -> Iterator[str]:
    followed.add(method)
    function = getattr(kind, method, None)
    if not inspect.isfunction(function):
        return
    for name in _mentions(function):
        yield name
        if name not in followed and not hasattr(nn.Module, name):
            yield from _names_in_order(kind, name, followed)


@lru_cache(maxsize=256)
def _mentions(function: Callable[..., Any]) -> tuple[str, ...]:
    """What the function calls or loops over, in order of evaluation; nothing without source."""
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
    except (OSError, TypeError, SyntaxError):
        return ()
    uses: list[tuple[ast.expr, ast.expr]] = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Call):
            uses.append((node, node.func))
        elif isinstance(node, ast.For | ast.comprehension):
            # The arguments of enumerate or zip are what the loop really runs.
            sources = node.iter.args if isinstance(node.iter, ast.Call) else [node.iter]
            uses.extend((source, source) for source in sources)
    # Inner calls end first: in `b(a(x))` and in `a(x).b()`, `a` runs before `b`.
    uses.sort(key=lambda use: (use[0].end_lineno, use[0].end_col_offset))
    return tuple(name for _, target in uses for name in _target_names(target))


def _target_names(target: ast.AST) -> list[str]:
    match target:
        case ast.Attribute(ast.Name("self"), name) | ast.Name(name):
            return [name]
        case ast.Attribute(owner, name):
            return [*_target_names(owner), name]
        case ast.Subscript(owner):
            return _target_names(owner)
    return []
