"""The recorded steps of one path through a model, joined by their links."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cache
from typing import NamedTuple

from sizesolver.errors import UndecidedError
from sizesolver.geometry.links import links_of
from sizesolver.geometry.moves import Known, Link, Regroup, Whole, link_keeps_all
from sizesolver.trace.records import Dims, Result, Step, Trace
from sizesolver.trace.tensor import ShapeTensor, tensors_in
from sizesolver.trace.writes import writes_first_argument


class Edge(NamedTuple):
    source: Step | None  # None: made from data by something that left no step
    link: Link


class Origin(NamedTuple):
    """One axis of the tensor that `step` made."""

    step: Step
    axis: int
    dims: Dims


class Graph:
    """`steps` are in the order in which they ran, the inputs first."""

    def __init__(self, steps: Sequence[Step], known: Known) -> None:
        self.steps, self.known = steps, known
        self.inputs = [step for step in steps if step.func is None]
        self.edges: dict[Step, list[Edge]] = {step: [] for step in self.inputs}  # if from an input
        self.keeps_all = cache(lambda link: link_keeps_all(link, known))
        self._bases: dict[Step, Step] = {}  # of views
        self._writes: dict[Step, list[Step]] = {}  # to the memory of a base and its views
        self._writes_seen: dict[Step, int] = {}
        for step in steps:
            if step.func is not None:
                self._add(step)

    @staticmethod
    def of_path(trace: Trace, result: Result) -> Graph:
        """The path that led to `result`."""
        if not trace.steps or trace.stand_in:
            raise UndecidedError(f"positions cannot be followed: {trace.stand_in or 'no trace'}")
        ends = [trace.steps.index(step) for step in result.steps if step is not None]
        start = end = max(ends, default=0)
        while trace.steps[start].func is not None:
            start -= 1
        while start and trace.steps[start - 1].func is None:
            if trace.steps[start - 1].region is not trace.steps[start].region:
                break
            start -= 1
        steps = trace.steps[start : end + 1]
        if any(result.region - region for region in {step.region for step in steps}):
            raise UndecidedError("positions cannot be followed where paths were merged")
        return Graph(steps, Known(result.region))

    def origins(self, step: Step) -> list[Origin]:
        """The spatial axes of an input."""
        return [Origin(step, axis, step.outputs[0]) for axis in step.args[0].spatial]

    def _add(self, step: Step) -> None:
        sources = step.producers
        unrecorded = [
            source is None and type(tensor) is ShapeTensor and tensor.from_data
            for source, tensor in zip(sources, tensors_in([step.args, step.kwargs]), strict=True)
        ]
        if not any(unrecorded) and not any(source in self.edges for source in sources):
            return
        edges = []
        for source, lost, link in zip(sources, unrecorded, links_of(step, self.known), strict=True):
            if link is not None and (lost or source in self.edges):
                edges.append(Edge(source, Whole.OPAQUE if lost else link))
            if link is not None and source is not None and self._writes:
                edges += [Edge(write, Whole.OPAQUE) for write in self._writes_behind(source)]
        if edges:
            self.edges[step] = edges
        if sources and sources[0] is not None:
            self._note_memory(step, sources[0], edges)

    def _writes_behind(self, source: Step) -> Iterable[Step]:
        """The writes through another view that a tensor has had since it was made."""
        writes = self._writes.get(self._bases.get(source, source), [])
        return writes[self._writes_seen.get(source, 0) :]

    def _note_memory(self, step: Step, target: Step, edges: list[Edge]) -> None:
        writes = writes_first_argument(step.func)
        is_view = any(isinstance(edge.link, Regroup) for edge in edges) or (
            len(step.outputs) > 1 or "axes" in step.facts
        )
        if writes or is_view:
            base = self._bases[step] = self._bases.get(target, target)
            if writes and any(source in self.edges for source in step.producers[1:]):
                self._writes.setdefault(base, []).append(step)
            self._writes_seen[step] = len(self._writes.get(base, ()))

    def wholly_reaching(self, ends: Iterable[Step], steps: Sequence[Step]) -> set[Step | None]:
        """The steps whose every element reaches one of `ends`, by way of `steps`."""
        whole: set[Step | None] = set(ends)
        for step in reversed(steps):
            if step in whole:
                for source, link in self.edges.get(step, ()):
                    if source not in whole and (link is Whole.SAME or self.keeps_all(link)):
                        whole.add(source)
        return whole
