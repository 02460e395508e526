"""Answering a question from a trace of many sizes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from sizesolver.algebra.expr import Dim, Symbol
from sizesolver.algebra.logic import Truth, all_of, eq, negate
from sizesolver.engine.question import Question, head_flattens, loses_batch, spatial_pairs
from sizesolver.engine.where import AxisOf, Where
from sizesolver.errors import InputError
from sizesolver.geometry.api import lossless_condition
from sizesolver.ir.call import InputSpec, batch_name
from sizesolver.ir.records import Cut, Dims, Result, Site, Spill, Trace
from sizesolver.ir.reshapes import spills_across
from sizesolver.sets.region import Region
from sizesolver.solver import search

Cases = Iterable[tuple[Region, Truth]]  # a condition may read differently on each path


class Selection:
    """Answers `question` from a trace. `cuts` says why each other size is left out."""

    def __init__(self, trace: Trace, spec: InputSpec, question: Question) -> None:
        self.trace = trace
        self.runs = self.sizes = search.simplified(trace.runs)
        self.input = spec.symbolic
        self.spilled = Region(self.runs.names, [])
        self.spill_site: Site | None = None
        self.flattens = [] if question.flatten is None else head_flattens(trace)
        if question.flatten is not None:
            self.sizes = self._union(flatten.region for flatten in self.flattens)
        self.cuts = [cut for cut in trace.cuts if question.flatten is None or cut.lost - self.sizes]
        self.model_cuts = len(self.cuts)
        if question.flatten is None:
            self._drop_spilled(batch_is_named=spec.batch == 0 and bool(batch_name([spec])))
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
                restrict(cutting & output.region, loses_batch(output, spill, self.input[0]))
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

    def _finished(self, what: str) -> list[Result]:
        if self.flattens and self.sizes - self.runs:
            raise InputError(f"{what} needs the output, which flatten does not ask to fit")
        return self.trace.outputs

    def _keeps_size(self, output: Result, spec: InputSpec) -> Truth:
        return all_of(*[eq(*sizes) for sizes in spatial_pairs(output, spec, self.input)])

    def _where_cases(self, where: Where) -> Iterator[tuple[Region, Truth]]:
        cases = self.axes_for(where)
        yield self.sizes - self._union(region for region, _ in cases), False
        yield from ((region, where.truth(Symbol, axes)) for region, axes in cases)

    def axes_for(self, where: Where) -> list[tuple[Region, Callable[[AxisOf], Dim]]]:
        """The sizes of the axes that `where` names, on each path."""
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
        return [
            (region, {a: where.axis_in(a, shapes[a.module]) for a in where.axes}.__getitem__)
            for region, shapes in cases
        ]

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
