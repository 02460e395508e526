"""What a trace leaves behind. Regions say at which sizes each record applies."""

from __future__ import annotations

import linecache
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sizesolver.algebra.expr import Dim
from sizesolver.algebra.logic import Truth
from sizesolver.ir.moves import Passage, Window
from sizesolver.ir.ops import NO_OP, Concern, Op
from sizesolver.sets.region import Region
from sizesolver.solver.solver import Solver

Dims = tuple[Dim, ...]


class Source(NamedTuple):
    """A line of the model's own code."""

    file: str
    line: int

    @property
    def text(self) -> str:
        return linecache.getline(self.file, self.line).strip()

    def __str__(self) -> str:
        folder, name = os.path.split(self.file)
        if name == "__init__.py" and folder:  # every package has one
            name = f"{os.path.split(folder)[1]}/{name}"
        return f"{name}:{self.line}"


class Site(NamedTuple):
    """Where something happened: the op, the path of the module, and the model's own line."""

    op: str
    module: str
    source: Source | None
    node: str = ""  # in an ONNX graph; it is the module too, where none is recorded

    @property
    def place(self) -> str:
        """What says more than the module does."""
        return str(
            self.source or (f"node {self.node}" if self.node not in ("", self.module) else "")
        )

    @property
    def modules(self) -> list[str]:
        """The paths of the modules that hold a node, the outermost first."""
        parts = self.module.split(".") if self.module != self.node else []
        return [".".join(parts[: depth + 1]) for depth in range(len(parts))]

    def __str__(self) -> str:
        details = ", ".join(part for part in (self.op, self.place) if part)
        return f"{self.module} ({details})" if self.module and details else self.module or details


@dataclass(frozen=True)
class Cut:
    """The sizes in `lost` fail at `site`, since they do not satisfy `condition`."""

    condition: Truth
    reason: str  # with a {} for each of `values`
    values: tuple[Dim, ...]
    site: Site
    lost: Region
    axis: int | None = None
    certain: bool = True  # False: torch may run these sizes with some data or some backend
    step: Step | None = None  # the failing op, when steps are recorded
    drawn: bool = False  # on a path that random draws chose, and no data
    concern: Concern | None = None  # None where Python code raised, in words of its own


@dataclass(eq=False)
class Step:
    """One torch op. `inputs` and `outputs` list its tensors' sizes in order of appearance."""

    site: Site
    func: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    region: Region
    inputs: list[Dims]
    producers: list[Step | None]  # for each of `inputs`; None for a weight or a constant
    outputs: list[Dims] = field(default_factory=list)
    tensors: list[Any] = field(default_factory=list)  # the objects whose sizes are `inputs`
    results: list[Any] = field(default_factory=list)  # and those whose sizes are `outputs`
    op: Op = NO_OP
    passages: Sequence[Passage] | None = None  # what its rule stated; None if no rule answered
    irregular: str = ""  # what else decides its result, such as chance

    @property
    def windows(self) -> Mapping[int, Window]:
        """Those of a convolution, a pool or the like, by axis."""
        return next((each.windows for each in self.passages or () if each.windows), {})


class Need(NamedTuple):
    """A condition on one path. `reason` says what is wrong without it; a branch has none."""

    condition: Truth
    site: Site
    reason: str = ""
    values: tuple[Dim, ...] = ()


class Result(NamedTuple):
    """The tensors that a module (the whole model, for the path "") returned."""

    module: str
    region: Region
    shapes: list[Dims]
    steps: list[Step | None]  # what made each, when steps are recorded
    tensors: Sequence[Any] = ()  # then also the objects themselves
    numbers: Sequence[Any] = ()  # and the numbers beside them that are made from sizes


@dataclass
class Call:
    """One call of a module, when steps are recorded. It made `steps[start:end]` of its trace."""

    module: str
    depth: int  # how many calls enclose it
    given: Result  # its arguments
    start: int
    end: int | None = None
    returned: Result | None = None  # None if it raised
    node: Site | None = None  # where it is that of a node in a graph
    weights: Mapping[int, int] = field(default_factory=dict)  # then the size of each, by its id


@dataclass
class Flatten:
    """A reshape to one row per sample, `width` wide, as reached by the sizes in `region`."""

    site: Site
    width: Dim
    region: Region
    position: int  # how many ops came before
    head: Site | None = None  # the first linear layer after it
    head_width: Dim | None = None
    parts: int = 1  # how many flattens, this one last, are joined into `width`


class Spill(NamedTuple):
    """A reshape to a fixed width, which cuts across an axis where `cuts` holds."""

    site: Site
    cuts: Truth
    region: Region
    rows: Dim
    across_batch: bool  # nothing varies but the leading axis, which may not be the batch


class Reshape(NamedTuple):
    """A reshape from `dims` to `target`, as requested with its -1."""

    site: Site
    dims: Dims
    target: Dims
    region: Region


@dataclass(eq=False)
class Charge:
    """The cost of one call of a module, or of a function within the module at `path`."""

    path: str
    op: str | None  # None for a module, whose figures include all that it calls
    parent: Charge | None = None
    shapes: list[tuple[int, ...]] = field(default_factory=list)  # of a function's results
    memory: int = 0  # its weights, their gradients and what it made, as far as live at the peak
    flops: int = 0


class Cost(NamedTuple):
    """What one call of a model takes."""

    memory: int  # the bytes of live tensors, at their peak
    flops: int
    parts: Mapping[str, int]  # the peak by kind: weights, input, activations, gradients, optimizer
    charges: Sequence[Charge] = ()  # in order of entry
    caveat: str | None = None  # why other data or draws may take more


@dataclass
class Trace:
    """Everything learnt about a model on the sizes in `domain`."""

    domain: Region
    solver: Solver
    outputs: list[Result] = field(default_factory=list)  # one for each path that finished
    cuts: list[Cut] = field(default_factory=list)
    results: list[Result] = field(default_factory=list)  # of the modules that were watched
    flattens: list[Flatten] = field(default_factory=list)
    spills: list[Spill] = field(default_factory=list)
    reshapes: list[list[Reshape]] = field(default_factory=list)  # by path
    steps: list[Step] = field(default_factory=list)  # the inputs come first, with op "input"
    calls: list[Call] = field(default_factory=list)  # in order of entry
    assumptions: dict[Site, tuple[str, Region]] = field(default_factory=dict)
    # Exceptions that tracing itself may have caused.
    doubts: dict[Site, tuple[type, Region]] = field(default_factory=dict)
    tensors: list[tuple[Region, set[Dims]]] = field(default_factory=list)  # all shapes, by path
    stand_in: str | None = None  # where made-up data decided what came next
    forked: bool = False  # where one path was followed: other sizes may take another
    chance: Site | None = None  # where the data or a draw last chose the way
    sampled_draws: int = 0  # real runs tried at least so many of the ways that draws can fall

    @property
    def runs(self) -> Region:
        return Region.union(self.domain.names, [output.region for output in self.outputs])

    def extend(self, other: Trace) -> None:
        """Add what was learnt on other sizes."""
        self.domain |= other.domain
        for name, records in vars(self).items():
            if isinstance(records, list):
                records.extend(getattr(other, name))
        self.assumptions = other.assumptions | self.assumptions
        self.doubts = other.doubts | self.doubts
        self.stand_in = self.stand_in or other.stand_in
