"""What a design must achieve, beyond running."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sizesolver.algebra.expr import Dim
from sizesolver.algebra.logic import Truth, all_of, any_of, at_least, eq, negate
from sizesolver.designing.paths import Need
from sizesolver.designing.targets import Target
from sizesolver.errors import InputError, UndecidedError
from sizesolver.geometry.api import lossless_condition, receptive_field
from sizesolver.inputs.where import AxisOf, Where
from sizesolver.solving.question import head_flattens, spatial_pairs
from sizesolver.trace.records import Result, Site, Trace

Known = Mapping[str, Any]  # by name: a size, or one per axis


@dataclass(frozen=True)
class Goal:
    flatten: int | None = None
    same_size: bool = False
    lossless: bool = False
    receptive_field: tuple[int | None, int | None] | None = None
    where: Sequence[Where] = ()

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

    def needs(self, trace: Trace, target: Target, known: Known) -> Iterator[Need]:
        """The conditions on a path that ran to its end."""
        output, spec = trace.outputs[0], target.specs[0]
        for spill in trace.spills:
            if spec.dims and output.shapes and output.shapes[0]:
                rows, batch = output.shapes[0][0], int(spec.dims[0])
                reason = "spreads a batch of {} over {} rows"
                kept = any_of(negate(spill.cuts), eq(rows, batch))
                yield Need(kept, spill.site, reason, (batch, rows))
        for flatten in head_flattens(trace) if self.flatten is not None else ():
            wanted = self.flatten or 0
            reason = "flattens to a width of {}, not {}"
            yield Need(eq(flatten.width, wanted), flatten.site, reason, (flatten.width, wanted))
        for sizes in spatial_pairs(output, spec, spec.dims) if self.same_size else ():  # type: ignore[arg-type]
            yield Need(eq(*sizes), _site("same size"), "the output has size {}, not {}", sizes)
        for where in self.where:
            axes = {a: where.axis_in(a, _last_result(trace, a, where).shapes) for a in where.axes}
            truth = BoundWhere(where, {**target.labels, **known}).truth(None, axes.__getitem__)
            yield Need(truth, _site(f"where {where.text}"), "does not hold")

    def on_values(self, target: Target, known: Known) -> Truth:
        """The conditions that need no trace."""
        bound = [BoundWhere(w, {**target.labels, **known}) for w in self.where if not w.axes]
        return all_of(*[where.truth(None, lambda _: 0) for where in bound])

    def geometry_needs(self, trace: Trace, target: Target) -> Iterator[Need]:
        """Raises UndecidedError where positions cannot be followed through the model."""
        if self.lossless:
            reason = "a border of the input does not reach the output"
            yield Need(lossless_condition(trace, trace.outputs[0]), _site("lossless"), reason)
        if self.receptive_field is not None:
            low, high = self.receptive_field
            for width in _last_local_field(trace, len(target.specs[0].dims)):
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


class BoundWhere(Where):
    """A condition with some of its names given. It holds on each axis of a per-axis value."""

    def __init__(self, where: Where, known: Known) -> None:
        vars(self).update(vars(where))
        self.known = {name: known[name] for name in where.names if name in known}
        self.names = where.names - self.known.keys()

    def truth(self, name: Callable[[str], Dim] | None, axis: Callable[[AxisOf], Dim]) -> Truth:
        def on(index: int) -> Truth:
            def value(text: str) -> Dim:
                if text not in self.known and name is not None:
                    return name(text)
                found = self.known[text]
                found = found[index % len(found)] if isinstance(found, tuple) else found
                return int(found) if isinstance(found, bool) else found  # type: ignore[no-any-return]

            return Where.truth(self, value, axis)

        count = max((len(v) for v in self.known.values() if isinstance(v, tuple)), default=1)
        return all_of(*map(on, range(count)))
