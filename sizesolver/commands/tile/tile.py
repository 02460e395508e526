"""How must a large input be cut, for tiles to give what the whole would?"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any

from sizesolver.budget import Budget
from sizesolver.commands.fit.axes import Shapes, Specs, names_to_pad
from sizesolver.commands.fit.fit import any_rectangle, require_some_size
from sizesolver.commands.fit.plans import Planner
from sizesolver.commands.solve.solve import solve
from sizesolver.commands.tile.report import TilePlan
from sizesolver.commands.tile.tiler import Limits, Tiler
from sizesolver.engine.engine import Engine
from sizesolver.errors import InputError
from sizesolver.frontends.loading.printouts import confirming_printouts
from sizesolver.ir.call import InputSpec, size_names, spatial_names
from sizesolver.ir.shape_text import parse_shape

_ASSUMED_TILES = 8  # along an axis whose length is not given
_ASSUMED_LENGTHS = {1: 2**20, 2: 8192, 3: 1024}  # the same under a memory budget, by axes
_NAMES = {1: "L", 2: "HW", 3: "DHW"}


@confirming_printouts(TilePlan.to_dict)
def tile(
    model: Any,
    *shapes: object,
    kwargs: Mapping[str, object] | None = None,
    size: object = None,
    memory: object = None,
    where: str | Iterable[str] | None = None,
    verify: bool = True,
    train: bool | None = None,
    budget: Budget | None = None,
) -> TilePlan:
    """The tiles with which `model` gives what it would on the whole input, with the least work.

    Args:
        model: A module, any callable, or MODEL text such as `"torchvision.models:alexnet"`.
        shapes: One per argument, such as `"1,3,8000,6000"`. A name stands for a large size.
            Tensors, plain values, and dicts, lists and dataclasses of these are taken too.
        kwargs: The keyword arguments of the call, in the same forms.
        size: The largest tile: one number, or one for each spatial axis.
        memory: The peak that one tile may reach: bytes, or text such as `"2GB"`.
        where: Conditions on the size that the input is padded to, such as `"H % 32 == 0"`.
        verify: Hold an exact plan against torch on a small input.
        train: Answer for training or eval mode. By default a module's own, and eval for text.
        budget: Limits on that, and on checking size by size where there is no proof.
    """
    limits = Limits.read(size, memory, batch=1)
    subject = Engine.of(model, shapes, kwargs=kwargs, train=train, budget=budget).subject
    is_inferred = subject.shape_assumed and not subject.is_onnx
    specs = (any_rectangle(subject.specs[0]),) if is_inferred else subject.specs
    lengths = _assumed(specs, limits)
    given: Shapes = tuple(spec.at(lengths) for spec in specs)
    named = specs if spatial_names(specs) else _with_names(specs, given)
    answer = solve(subject.model, *named, where=where, verify=False, budget=budget)
    require_some_size(answer, named[0])
    planner = Planner(subject.model, answer, names_to_pad(answer.inputs, None))
    plan = Tiler(planner, limits, verify=verify).plan(given)
    plan.shape_assumed = bool(lengths)
    return plan


def _assumed(specs: Specs, limits: Limits) -> dict[str, int]:
    spatial = spatial_names(specs)
    length = _ASSUMED_LENGTHS.get(len(spatial), _ASSUMED_LENGTHS[3])
    length = _ASSUMED_TILES * max(limits.size) if limits.size else length
    return {name: length if name in spatial else 1 for name in size_names(specs)}


def _with_names(specs: Specs, shapes: Shapes) -> Specs:
    """The first input's spatial axes get names, as do those of inputs that are scaled copies."""
    first = specs[0]
    axes = () if first.is_number else first.spatial
    if not axes:
        raise InputError(f"the shape {first} has no spatial axis to cut")
    lengths = [shapes[0][axis] for axis in axes]
    usual = _NAMES.get(len(axes)) or [f"X{axis}" for axis in axes]
    names = [first.labels[axis] or name for axis, name in zip(axes, usual, strict=True)]
    scales = [
        _scale(spec, shape, first, lengths) for spec, shape in zip(specs, shapes, strict=True)
    ]
    unit = min(filter(None, scales))

    def named(spec: InputSpec, scale: Fraction | None) -> InputSpec:
        dims = list(spec.dims)
        if scale is None or (factor := scale / unit).denominator > 1:
            return replace(spec, labels=(), data=None) if set(spec.labels) & {*names} else spec
        for axis, name in zip(_axes_like(spec, first), names, strict=True):
            dims[axis] = parse_shape([name if factor == 1 else f"{factor}*{name}"]).dims[0]
        return replace(spec, dims=tuple(dims), labels=(), data=None)

    return tuple(map(named, specs, scales))


def _axes_like(spec: InputSpec, first: InputSpec) -> Sequence[int]:
    """A mask may lack the channels, so places are counted from the end."""
    if any(spec.labels) or spec is first:
        return spec.spatial
    places = [axis + len(spec.dims) - len(first.dims) for axis in first.spatial]
    return places if min(places) >= 0 and not spec.is_number else ()


def _scale(
    spec: InputSpec, shape: Sequence[int], first: InputSpec, lengths: Sequence[int]
) -> Fraction | None:
    """A whole factor, up or down, from the first input's spatial axes to this one's."""
    own = [shape[axis] for axis in _axes_like(spec, first)]
    scales = set(map(Fraction, own, lengths))
    if len(own) != len(lengths) or len(scales) != 1 or (max(own) == 1 and spec is not first):
        return None
    scale = scales.pop()
    is_alike = scale == 1 or len(spec.dims) == len(first.dims)
    return scale if is_alike and 1 in (scale.numerator, scale.denominator) else None
