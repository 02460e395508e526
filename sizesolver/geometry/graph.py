"""The recorded steps of one path through a model, joined by their links."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from sizesolver.errors import UndecidedError
from sizesolver.geometry.digits import groups_of
from sizesolver.geometry.facts import Facts, link_keeps_all
from sizesolver.geometry.links import OPAQUE, Chain, links_of, order_chains
from sizesolver.ir.moves import Whole
from sizesolver.ir.ops import Role, writes_first_argument
from sizesolver.ir.records import Dims, Result, Step, Trace
from sizesolver.ir.tensor import ShapeTensor


class Edge(NamedTuple):
    source: Step | None  # None: made from data by something that left no step
    chain: Chain
    tensor: int = 0  # its id, which tells the outputs of one step apart


class StepAxis(NamedTuple):
    """One axis of the tensor that `step` made."""

    step: Step
    axis: int
    dims: Dims


class Graph:
    """`steps` are in the order in which they ran, the inputs first."""

    def __init__(self, steps: Sequence[Step], facts: Facts) -> None:
        self.steps, self.facts = steps, facts
        self.inputs = [step for step in steps if step.func is None]
        self.edges: dict[Step, list[Edge]] = {step: [] for step in self.inputs}  # if from an input
        self._keeps_all = cache(lambda link: link_keeps_all(link, facts))
        self.groups_of = cache(lambda link: groups_of(link, facts))
        self.order_chains = cache(lambda step: order_chains(step, facts))
        self.overwrites: dict[tuple[Step, Step | None], Sequence[Step]] = {}  # by reader, source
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
        while not result.module and end + 1 < len(trace.steps) and trace.steps[end + 1].func:
            end += 1  # a later step may still write to the output
        steps = trace.steps[start : end + 1]
        if any(result.region - region for region in {step.region for step in steps}):
            raise UndecidedError("positions cannot be followed where paths were merged")
        return Graph(steps, Facts(result.region, trace.solver.deadline))

    def spatial_axes(self, step: Step) -> list[StepAxis]:
        """The spatial axes of an input."""
        return [StepAxis(step, axis, step.outputs[0]) for axis in step.args[0].spatial]

    def keeps_all(self, chain: Chain) -> bool:
        return all(link is Whole.SAME or self._keeps_all(link) for link in chain)

    def _add(self, step: Step) -> None:
        sources, edges = step.producers, []
        operands = list(zip(step.tensors, sources, strict=True))
        if any(source in self.edges or unrecorded(tensor, source) for tensor, source in operands):
            for (tensor, source), chain in zip(operands, links_of(step, self.facts), strict=True):
                if not chain:
                    continue
                if source in self.edges:
                    edges.append(Edge(source, chain, id(tensor)))
                elif unrecorded(tensor, source):
                    edges.append(Edge(None, OPAQUE))
        for source in sources if self._writes else ():
            if source is not None and (writes := self.writes_behind(source)):
                self.overwrites[step, source] = writes
                edges += [Edge(write, OPAQUE) for write in writes]
        if edges:
            self.edges[step] = edges
        if sources and sources[0] is not None:
            self._note_memory(step, sources[0])

    def overwritten(self, made: Step, steps: Sequence[Step]) -> bool:
        """Whether one of `steps` writes to the tensor of `made` through another view."""
        return any(write in steps for write in self.writes_behind(made))

    def writes_behind(self, source: Step) -> Sequence[Step]:
        """The writes through another view that a tensor has had since it was made."""
        writes = self._writes.get(self._bases.get(source, source), [])
        return writes[self._writes_seen.get(source, 0) :]

    @staticmethod
    def escapes(step: Step) -> bool:
        """Whether it writes to a real tensor, whose later uses do not name it as their source."""
        return writes_first_argument(step.func) and type(step.tensors[0]) is not ShapeTensor

    def _note_memory(self, step: Step, target: Step) -> None:
        writes = writes_first_argument(step.func)
        if writes or step.op.may_alias or _is_view(step.results[0], step.tensors[0]):
            base = self._bases[step] = self._bases.get(target, target)
            if writes and any(source in self.edges for source in step.producers[1:]):
                self._writes.setdefault(base, []).append(step)
            self._writes_seen[step] = len(self._writes.get(base, ()))

    def wholly_reaching(self, ends: Sequence[Step], steps: Sequence[Step]) -> set[Step | None]:
        """The steps whose every element reaches one of `ends`, by way of `steps`.

        Of a step with several outputs, that is said if it is true of one.
        """
        whole: set[Step | None] = set(ends)
        parts: dict[Step | None, set[int]] = defaultdict(set)
        for step in reversed(steps):
            if step not in whole:
                continue
            used = len(ends) if len(steps) == 1 else len(parts[step])
            is_reunited = step.op.role is Role.SPLIT and used == len(step.outputs)
            for source, chain, tensor in self.edges.get(step, ()):
                if self.keeps_all(chain) or (is_reunited and tensor):
                    whole.add(source)
                    parts[source].add(tensor)
        return whole


def _is_view(result: object, base: object) -> bool:
    aliases = getattr(result, "aliases", None)
    return result is base or (aliases is not None and aliases is getattr(base, "aliases", None))


def unrecorded(tensor: object, source: Step | None) -> bool:
    return source is None and type(tensor) is ShapeTensor and tensor.from_data


def output_index(step: Step, tensor: object, dims: Dims) -> int | None:
    """Which output of `step` a tensor is, if the record tells."""
    for index, result in enumerate(step.results):
        if result is tensor:
            return index
    return step.outputs.index(dims) if step.outputs.count(dims) == 1 else None
