"""The conditions that a question adds to "forward runs"."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from sizesolver.algebra.expr import Dim, Symbol
from sizesolver.algebra.logic import Truth, all_of, any_of, eq, ne, negate
from sizesolver.errors import InputError
from sizesolver.geometry.api import lossless_condition
from sizesolver.inputs.shapes import InputSpec
from sizesolver.inputs.where import Where
from sizesolver.sets.region import Region
from sizesolver.solver import search
from sizesolver.trace.records import Cut, Dims, Flatten, Result, Site, Spill, Trace
from sizesolver.trace.reshapes import spills_across

Cases = Iterable[tuple[Region, Truth]]  # a condition may read differently on each path


@dataclass(frozen=True)
class Question:
    flatten: int | None = None
    same_size: bool = False
    where: list[Where] = field(default_factory=list)
    lossless: bool = False

    @property
    def watched(self) -> set[str]:
        return {axis.module for where in self.where for axis in where.axes if axis.module}


class Narrowing:
    """Answers `question` from a trace. `cuts` says why each other size is left out."""

    def __init__(self, trace: Trace, spec: InputSpec, question: Question) -> None:
        self.trace = trace
        self.runs = self.sizes = trace.runs
        self.input = tuple(Symbol(dim) if isinstance(dim, str) else dim for dim in spec.dims)
        self.spilled = Region(self.runs.names, [])
        self.spill_site: Site | None = None
        self.flattens = [] if question.flatten is None else head_flattens(trace)
        if question.flatten is not None:
            self.sizes = self._union(flatten.region for flatten in self.flattens)
        self.cuts = [cut for cut in trace.cuts if question.flatten is None or cut.lost - self.sizes]
        self.model_cuts = len(self.cuts)
        if question.flatten is None:
            self._drop_spilled(batch_is_named=spec.batch == 0 and isinstance(spec.dims[0], str))
        if question.same_size:
            cases = [(o.region, self._keeps_size(o, spec)) for o in self._finished("same_size")]
            self._keep(cases, Site("same size", "", None))
        if question.lossless:
            cases = [(o.region, lossless_condition(trace, o)) for o in self._finished("lossless")]
            self._keep(cases, Site("lossless", "", None), "the border reaches the output")
        for where in question.where:
            self._keep(self._where_cases(where), Site(f"where {where.text}", "", None))
        self.before_flatten = self.sizes
        if self.flattens:
            assert question.flatten is not None
            cases = [(f.region, eq(f.width, question.flatten)) for f in self.flattens]
            self._keep(cases, self.flattens[0].head or self.flattens[0].site)

    def _union(self, regions: Iterable[Region]) -> Region:
        return Region.union(self.runs.names, regions)

    def _keep(self, cases: Cases, site: Site, reason: str = "") -> None:
        """Keep the sizes that satisfy their case's condition."""
        lost = []
        for region, condition in cases:
            before = self.sizes & region
            kept = self.trace.solver.restrict(before, condition)
            if kept is not before and before:
                lost.append(self.trace.solver.outside(before, kept))
                self.cuts.append(Cut(condition, reason, (), site, lost[-1]))
        if lost:
            self.sizes = self.trace.solver.outside(self.sizes, self._union(lost))

    def _drop_spilled(self, *, batch_is_named: bool) -> None:
        restrict = self.trace.solver.restrict
        by_site: dict[Site, list[Spill]] = defaultdict(list)
        for spill in dict.fromkeys([*self.trace.spills, *spills_across(self.trace.reshapes)]):
            by_site[spill.site].append(spill)
        for site, spills in by_site.items() if self.input else ():
            dropped = self._union(
                restrict(cutting & output.region, self._loses_batch(output, spill))
                for spill in spills
                if not spill.across_batch or batch_is_named
                for cutting in [restrict(spill.region & self.sizes, spill.cuts)]
                for output in self.trace.outputs
                if cutting
            )
            if dropped := search.pruned(dropped):
                condition = negate(spills[0].cuts) if len(spills) == 1 else False
                self.cuts.append(Cut(condition, "each sample must fill one row", (), site, dropped))
                self.sizes = self.trace.solver.outside(self.sizes, dropped)
                self.spilled, self.spill_site = self.spilled | dropped, site

    def _loses_batch(self, output: Result, spill: Spill) -> Truth:
        """Whether the first tensor with an axis, or one with the reshape's rows, has lost it."""
        leading = [dims[0] for dims in output.shapes if dims]
        return any_of(
            *[
                all_of(ne(size, self.input[0]), not place or eq(size, spill.rows))
                for place, size in enumerate(leading)
            ]
        )

    def _finished(self, what: str) -> list[Result]:
        if self.flattens and self.sizes - self.runs:
            raise InputError(f"{what} needs the output, which flatten does not ask to fit")
        return self.trace.outputs

    def _keeps_size(self, output: Result, spec: InputSpec) -> Truth:
        return all_of(*[eq(*sizes) for sizes in spatial_pairs(output, spec, self.input)])

    def _where_cases(self, where: Where) -> Iterator[tuple[Region, Truth]]:
        cases: list[tuple[Region, dict[str, list[Dims]]]] = [(self.sizes, {})]
        for module in dict.fromkeys(axis.module for axis in where.axes):
            results = self._last_calls(module, where) if module else self._finished(where.text)
            cases = [
                (both, {**shapes, module: result.shapes})
                for region, shapes in cases
                for result in results
                if (both := region & result.region)
            ]
        if self.sizes and not cases:
            raise where.error("the modules that it names are never called together")
        covered = self._union(region for region, _ in cases)
        yield self.sizes - covered, False
        for region, shapes in cases:
            axes: dict[object, Dim] = {a: where.axis_in(a, shapes[a.module]) for a in where.axes}
            yield region, where.truth(Symbol, axes.__getitem__)

    def _last_calls(self, module: str, where: Where) -> list[Result]:
        calls = [result for result in self.trace.results if result.module == module]
        if self.sizes and not calls:
            raise where.error(f"{module} is never called")
        rest, last = self.sizes, []
        for result in reversed(calls):
            if region := rest & result.region:
                last.append(result._replace(region=region))
                rest -= region
        return last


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
