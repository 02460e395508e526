"""A set of sizes as the `dynamic_shapes` of `torch.export`, whose axes are `a*k + b`."""

import math
from collections.abc import Iterable
from contextlib import suppress
from itertools import chain
from typing import Any, NamedTuple

from torch.export import Dim as ExportDim
from torch.utils._pytree import tree_map

from sizesolver.algebra.expr import Dim, Expr, Symbol
from sizesolver.algebra.logic import at_least, eq
from sizesolver.commands.solve.verdict import Verdict
from sizesolver.errors import InputError, UndecidedError
from sizesolver.ir.call import Formula, arguments_of
from sizesolver.sets.line import Line
from sizesolver.sets.pattern import Pattern, TooIntricate
from sizesolver.sets.region import Region
from sizesolver.solver import search
from sizesolver.solver.size_set import SizeSet
from sizesolver.solver.solver import Solver
from sizesolver.spelling import one_line


class _Progression(NamedTuple):
    """Names that move together: each is `first + k*step`, for k from 0 to `last`."""

    names: tuple[str, ...]
    firsts: tuple[int, ...]
    steps: tuple[int, ...]
    last: float


def dynamic_shapes(answer: Verdict) -> Any:
    """These sizes as the `dynamic_shapes` argument of `torch.export.export`.

    Sizes that shrink an inner axis to 1 are left out, since export does not support them.
    """
    if answer.subject.is_onnx:
        raise InputError("dynamic_shapes is for exporting a PyTorch model, not an ONNX model")
    if not answer.exact:
        raise UndecidedError(
            f"torch.export needs sizes that are proved, and these were only checked "
            f"{answer.checked}: {answer.obstacle}"
        )
    if not answer.sizes:
        raise InputError("no size works, so there is nothing to export")
    for spec in answer.inputs:
        if spec.is_number or any(isinstance(dim, Formula) for dim in spec.dims):
            raise InputError(f"torch.export takes axes that are plain names, not {spec}")
    tensors = [dims for _, shapes in answer.selection.trace.tensors for dims in shapes]
    region = _without_unit_axes(answer.sizes.region, {dim for dims in tensors for dim in dims})
    progressions = [_progression(region, names) for names in _linked_names(region)]
    if SizeSet(_region_of(region.names, progressions)) != SizeSet(region):
        raise InputError(
            f"torch.export cannot express these sizes: {one_line(answer.sizes)}. It takes evenly "
            f"spaced sizes only; solve again with {_narrower(region)}"
        )
    axes = {name: axis for each in progressions for name, axis in _export_axes(each).items()}
    shapes = [{i: axes[d] for i, d in enumerate(spec.dims) if d in axes} for spec in answer.inputs]
    arguments = arguments_of(answer.inputs)
    static = [tree_map(lambda _: None, value) for value in arguments.values]
    args, kwargs = arguments.filled(shapes, static)
    return (*args, *kwargs.values()) if args else kwargs


def _without_unit_axes(region: Region, dims: Iterable[Dim]) -> Region:
    """Export takes an axis of length 1 for a special case, and guards against it.

    So the few sizes that shrink a varying axis to 1 are left out. The input's own axes are exempt.
    """
    solver = Solver()
    # A product of several names is 1 only if its sides are, and those are seen to.
    single = [dim for dim in dims if isinstance(dim, Expr) and len(dim.names) == 1 and dim.parts]
    for dim in sorted(single, key=lambda dim: dim.serial):
        with suppress(TooIntricate):
            region = solver.restrict(region, at_least(dim, 2)) or region
    return region


def _linked_names(region: Region) -> list[tuple[str, ...]]:
    groups = [{name} for name in region.names]
    for relation in chain.from_iterable(region.cases):
        linked = [group for group in groups if group & relation.names]
        groups = [group for group in groups if group not in linked] + [set().union(*linked)]
    return [tuple(name for name in region.names if name in group) for group in groups]


def _progression(region: Region, names: tuple[str, ...]) -> _Progression:
    """The only one that can fit: through the first two members. The caller checks it."""

    def least(part: Region) -> tuple[int, ...] | None:
        point = search.extreme(part, least=True)
        return point and tuple(point[region.names.index(name)] for name in names)

    firsts = least(region)
    assert firsts
    seconds = least(region.within({names[0]: Line.between(firsts[0] + 1)}))
    if not seconds:
        return _Progression(names, firsts, (1,) * len(names), 0)
    steps = tuple(max(b - a, 1) for a, b in zip(firsts, seconds, strict=True))
    highs = [region.hull[name][1] for name in names]
    ends = [(h - f) // s for h, f, s in zip(highs, firsts, steps, strict=True) if h < math.inf]
    return _Progression(names, firsts, steps, min(ends, default=math.inf))


def _region_of(all_names: tuple[str, ...], progressions: Iterable[_Progression]) -> Region:
    region = Region.box(all_names, {})
    for names, firsts, steps, last in progressions:
        lead, first, step = names[0], firsts[0], steps[0]
        pattern = Pattern.of(step, [(first % step, first % step + 1)])
        region = region.within({lead: Line.between(first, first + last * step, pattern)})
        for name, its_first, its_step in list(zip(names, firsts, steps, strict=True))[1:]:
            in_step = eq((Symbol(name) - its_first) * step, (Symbol(lead) - first) * its_step)
            region = Solver().restrict(region, in_step)
    return region


def _export_axes(progression: _Progression) -> dict[str, Any]:
    names, firsts, steps, last = progression
    if last == 0:
        return {}
    # Export assumes that the root of a derived axis is 2 or more.
    plain = steps[0] == 1 and (len(names) == 1 or firsts[0] > 1)
    least = firsts[0] if plain else max(firsts[0] // steps[0], 2)
    most = None if last == math.inf else least + int(last)
    if most is None and not plain and isinstance(end := ExportDim("any").max, int):
        most = (end - max(firsts)) // max(steps)  # this torch has no infinity
    root: Any = ExportDim(names[0] if plain else f"{names[0]}_steps", min=least, max=most)
    axes = {}
    for name, first, step in zip(names, firsts, steps, strict=True):
        axis, offset = root if step == 1 else step * root, first - step * least
        axes[name] = axis + offset if offset > 0 else axis - -offset if offset else axis
    return axes


def _narrower(region: Region) -> str:
    """A `where` that leaves evenly spaced sizes: the last piece of the widest block."""
    relations, box = max(region.boxes(), key=lambda block: min(line.ends[1] for line in block[1]))
    if relations:
        return "a `where` that fixes all names but one"
    conditions = []
    for name, line in zip(region.names, box, strict=True):
        start, stop, pattern = list(line.pieces())[-1]
        if line != region.axis(name) or line != Line.between(start, stop - 1, pattern):
            upper = "" if stop == math.inf else f" <= {int(stop) - 1}"
            conditions.append(f"{start} <= {name}{upper}")
        if pattern.count_below(pattern.period) > 1:
            conditions.append(f"{name} % {pattern.period} == {pattern.above(0)}")
    return f'where="{" and ".join(conditions)}"'
