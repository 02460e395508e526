"""Repairs that change a line of `forward`: a hard-coded width, or pooling in place of a flatten."""

from __future__ import annotations

import ast
import math
from typing import NamedTuple

from torch import nn

from sizesolver.commands.design import layers
from sizesolver.commands.design.family import Family, copy_of
from sizesolver.commands.design.paths import PathFinder, Valuation
from sizesolver.commands.design.source_lines import Call
from sizesolver.commands.design.targets import Target
from sizesolver.commands.design.unknowns import joined, make_unknown, plain_attributes
from sizesolver.ir.ops import Role
from sizesolver.ir.records import Site, Step, Trace
from sizesolver.rules.api import names_with


class Head(NamedTuple):
    """Where a model flattens its feature maps, which have the sizes `dims` at the target."""

    site: Site
    dims: tuple[int, ...]
    has_channels_first: bool


def trace_of(model: nn.Module, target: Target) -> Trace | None:
    finder = PathFinder(Family(model), target)
    return None if finder.follow(0) else finder.found[0].trace


def steps_begun(trace: Trace) -> list[Step]:
    return [*trace.steps, *[cut.step for cut in trace.cuts if cut.step]]


def find_head(trace: Trace, target: Target) -> Head | None:
    """The last flatten of a size-dependent width that the model reaches."""
    if trace.flattens and not isinstance((flatten := trace.flattens[-1]).width, int):
        for step in reversed(steps_begun(trace)):
            if step.site == flatten.site:
                dims = step.inputs[0]
                is_fixed = all(isinstance(dim, int) for dim in dims[1:2])
                return Head(flatten.site, tuple(map(Valuation(target.point), dims)), is_fixed)
    return None


def with_fitting_width(model: nn.Module, head: Head) -> Family | None:
    """The model with its reshape's hard-coded width set to what arrives there."""
    site, width = head.site, math.prod(head.dims[1:])
    call = _flatten_at(model, site)
    if call is None or site.op not in names_with(Role.RESHAPE) or not call.node.args:
        return None
    last = call.node.args[-1]
    last = last.elts[-1] if isinstance(last, ast.Tuple | ast.List) and last.elts else last
    copy = copy_of(model, shared=True)
    if isinstance(last, ast.Attribute) and last.attr in plain_attributes(call.owner):
        now = layers.read(call.owner, last.attr)
        name = joined(site.module, last.attr)
        return Family(copy, [make_unknown(name, last.attr, range(width, width + 1), now)])
    if isinstance(last, ast.UnaryOp) or any(isinstance(n, ast.Name) for n in ast.walk(last)):
        return None
    note = call.rewrite(copy, last, str(width))
    return Family(copy, chosen={str(site.source): width}, notes=(note,))


def with_global_pooling(model: nn.Module, head: Head) -> Family | None:
    """The model averaging each feature map where it used to flatten them."""
    if not head.has_channels_first:
        return None
    site, spatial = head.site, len(head.dims) - 2
    copy = copy_of(model, shared=True)
    layer = copy.get_submodule(site.module)
    if isinstance(layer, nn.Flatten) and site.module and 1 <= spatial <= 3:
        pool = getattr(nn, f"AdaptiveAvgPool{spatial}d")(1)
        parent, _, name = site.module.rpartition(".")
        setattr(copy.get_submodule(parent), name, nn.Sequential(pool, layer).train(layer.training))
        note = f"put nn.AdaptiveAvgPool{spatial}d(1) before {site.module} (Flatten)"
    elif call := _flatten_at(model, site):
        note = call.rewrite(copy, call.node, f"{call.tensor}.mean({tuple(range(2, spatial + 2))})")
    else:
        return None
    return Family(copy, chosen={"global_average_pooling": True}, notes=(note,))


def _flatten_at(model: nn.Module, site: Site) -> Call | None:
    return Call.at(model, site) if site.op in names_with(Role.RESHAPE, Role.FLATTEN) else None
