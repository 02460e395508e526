"""The conditions that a question adds to "forward runs"."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from sizesolver.algebra.expr import Dim, Symbol
from sizesolver.algebra.logic import Truth, all_of, any_of, at_least, eq, ne, negate
from sizesolver.engine.where import AxisOf, BoundWhere, Given, Where
from sizesolver.errors import InputError, UndecidedError, whole_number
from sizesolver.geometry.api import lossless_condition, receptive_field
from sizesolver.ir.call import InputSpec
from sizesolver.ir.records import Dims, Flatten, Need, Result, Site, Spill, Trace
from sizesolver.sets.pattern import TooIntricate
from sizesolver.sets.region import Region
from sizesolver.solver.solver import Solver


@dataclass(frozen=True)
class Question:
    flatten: int | None = None
    same_size: bool = False
    lossless: bool = False
    receptive_field: tuple[int | None, int | None] | None = None
    where: Sequence[Where] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "flatten", whole_number("flatten", self.flatten))

    @property
    def watched(self) -> set[str]:
        return {axis.module for where in self.where for axis in where.axes if axis.module}

    @property
    def needs_steps(self) -> bool:
        return self.lossless or self.receptive_field is not None

    def words(self) -> list[str]:
        low, high = self.receptive_field or (None, None)
        parts = {
            f"flatten {self.flatten}": self.flatten,
            "same size": self.same_size,
            "lossless": self.lossless,
            f"receptive field >= {low}": low,
            f"receptive field <= {high}": high,
        }
        return [*(text for text, asked in parts.items() if asked), *(w.text for w in self.where)]

    def needs(self, trace: Trace, spec: InputSpec, given: Given) -> Iterator[Need]:
        """The conditions on one path, which ran to its end on an input of numbers, `spec`."""
        output = trace.outputs[0]
        for spill in trace.spills if spec.dims else ():
            batch, reason = int(spec.dims[0]), "spreads a batch of {} over {} rows"
            kept = negate(all_of(spill.cuts, loses_batch(output, spill, batch)))
            if not spill.across_batch:
                yield Need(kept, spill.site, reason, (batch, spill.rows))
        for flatten in head_flattens(trace) if self.flatten is not None else ():
            wanted = self.flatten or 0
            reason = "flattens to a width of {}, not {}"
            yield Need(eq(flatten.width, wanted), flatten.site, reason, (flatten.width, wanted))
        for sizes in spatial_pairs(output, spec, spec.dims) if self.same_size else ():  # type: ignore[arg-type]
            yield Need(eq(*sizes), _site("same size"), "the output has size {}, not {}", sizes)
        for where in self.where:
            axes = {a: where.axis_in(a, _last_result(trace, a, where).shapes) for a in where.axes}
            truth = BoundWhere(where, given).truth(None, axes.__getitem__)
            yield Need(truth, _site(f"where {where.text}"), "does not hold")

    def on_values(self, given: Given) -> Truth:
        """The conditions that need no trace."""
        bound = [BoundWhere(w, given) for w in self.where if not w.axes]
        return all_of(*[where.truth(None, lambda _: 0) for where in bound])

    def open_sizes(self, names: tuple[str, ...]) -> Region:
        """The sizes that no `where` on the names alone rules out, whatever the model does."""
        region, solver = Region.box(names, {}), Solver()
        for where in (where for where in self.where if not where.axes):
            with suppress(TooIntricate):
                region = solver.restrict(region, where.truth(Symbol, lambda _: 0))
        return region

    def geometry_needs(self, trace: Trace, spec: InputSpec) -> Iterator[Need]:
        """Raises UndecidedError where positions cannot be followed through the model."""
        if self.lossless:
            reason = "a border of the input does not reach the output"
            yield Need(lossless_condition(trace, trace.outputs[0]), _site("lossless"), reason)
        if self.receptive_field is not None:
            low, high = self.receptive_field
            for width in _last_local_field(trace, len(spec.dims)):
                within = all_of(at_least(width, low or 0), high is None or at_least(high, width))
                yield Need(within, _site("receptive field"), "spans {}", (width,))


def _last_local_field(trace: Trace, rank: int) -> Any:
    """That of the output or, where a head sees everything, of the last feature map before it."""
    for result in (trace.outputs[0], *reversed(trace.results)):
        if result.shapes and len(result.shapes[0]) == rank:
            widths = receptive_field(trace, result)
            if widths is None:
                raise UndecidedError(
                    f"the receptive field of {result.module or 'the output'} is unknown"
                )
            if math.inf not in widths:
                return widths
    raise InputError("receptive_field needs a feature map that sees only a part of the input")


def _site(words: str) -> Site:
    return Site(words, "", None)


def _last_result(trace: Trace, axis: AxisOf, where: Where) -> Result:
    if not axis.module:
        return trace.outputs[0]
    calls = [result for result in trace.results if result.module == axis.module]
    if not calls:
        raise where.error(f"{axis.module} is never called")
    return calls[-1]


def loses_batch(output: Result, spill: Spill, batch: Dim) -> Truth:
    """Whether the first tensor with an axis, or one with the reshape's rows, has lost it."""
    leading = enumerate(dims[0] for dims in output.shapes if dims)
    return any_of(*[all_of(ne(n, batch), not place or eq(n, spill.rows)) for place, n in leading])


def spatial_pairs(output: Result, spec: InputSpec, given: Dims) -> list[tuple[Dim, Dim]]:
    """For each spatial axis, its size in the output and in the input, whose sizes are `given`."""
    if not output.shapes:
        raise InputError("same_size needs a tensor, but the model returns none")
    dims = output.shapes[0]
    from_end = [axis - len(given) for axis in spec.spatial]
    if not from_end or -from_end[0] > len(dims) - (spec.spatial[0] > 0):
        raise InputError(f"same_size needs spatial axes, but the output has shape {list(dims)}")
    return [(dims[axis], given[axis]) for axis in from_end]


def head_flattens(trace: Trace) -> list[Flatten]:
    """The flatten that feeds the head, as reached on each path."""
    feeding = [flatten for flatten in trace.flattens if flatten.head is not None]
    candidates = feeding if feeding and trace.outputs else trace.flattens
    if not candidates:
        if trace.outputs:
            raise InputError(
                "flatten needs a model that flattens each sample, and this one does not"
            )
        return []
    site = max(candidates, key=lambda flatten: flatten.position).site
    rest, last = trace.domain, []
    for flatten in reversed(trace.flattens):
        if flatten.site == site and (region := rest & flatten.region):
            flatten.region = region
            last.append(flatten)
            rest -= region
    return sorted(last, key=lambda flatten: flatten.head is None)
