"""What does each layer do to the size?"""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import accumulate
from typing import Any

from sizesolver.budget import Budget
from sizesolver.commands.solve.report import site_data
from sizesolver.commands.summary.measuring import Measures, measure, measure_by_running
from sizesolver.commands.summary.report import border_text, cost_lines, sizes_text, table
from sizesolver.commands.summary.rows import Row, ends_data, totals
from sizesolver.commands.summary.shares import with_shares
from sizesolver.engine.cost import cost_of, mode_for
from sizesolver.engine.engine import Engine, Obstacle, Path
from sizesolver.engine.question import Question
from sizesolver.errors import InputError, UndecidedError, whole_number
from sizesolver.frontends.loading.printouts import confirming_printouts
from sizesolver.frontends.python.subject import Subject
from sizesolver.report.pieces import Labelled, Phrase, Piece, Report, headline
from sizesolver.report.reported import Reported
from sizesolver.sets.region import Region
from sizesolver.solver.size_set import SizeSet
from sizesolver.spelling import did_you_mean, quoted

_USUAL_ROWS = 60


class UnknownLayer(InputError, KeyError):
    """No row has that path."""

    __str__ = InputError.__str__  # KeyError would quote the message


class Summary(Reported):
    """One row a layer. `summary["layer4"]` is a row, of any depth; `str()` gives the table.

    Attributes:
        rows: The rows down to `depth`, in the order of the calls. `all_rows` has every level.
        params: The number of parameters in the model; shared ones count once.
        ok: False if the size fails. The rows then end at `failure`, a site and a message.
        sizes: For a named shape, the sizes at which the formulas hold; else None.
        lossless: Those of them that lose no border, if some do lose one and that is decided.
        memory: The peak of live tensors in bytes, which `memory_parts` gives by kind.
        flops: Of the forward pass, and in train mode the backward pass. These three are None for
            a named shape, a failing size, or where a note says that no figure can be had.
    """

    def __init__(
        self, subject: Subject, measures: Measures, region: Region | None, depth: int | None
    ) -> None:
        self.inputs, self.mode = subject.specs, subject.mode
        self.shape_assumed, self._context = subject.shape_assumed, subject.context
        self.all_rows, self.params = measures.rows, measures.params
        self.failure, self.ok = measures.failure, measures.failure is None
        self.ends, self.notes = measures.ends, measures.notes
        self._cost, self._optimizer = (cost := measures.cost), measures.optimizer
        self.memory = cost.memory if cost else None
        self.flops = cost.flops if cost else None
        self.memory_parts = dict(cost.parts) if cost else None
        self.sizes = None if region is None else SizeSet(region)
        self.lossless = None if measures.lossless is None else SizeSet(measures.lossless)
        self.depth = depth or _usual_depth(self.all_rows)
        self.rows = [row for row in self.all_rows if row.depth <= self.depth or row.failed]
        self._modules = [] if subject.is_onnx else subject.module_paths
        self._by_path = {row.path.removesuffix("()"): row for row in self.all_rows}
        self._by_path |= {row.node: row for row in self.all_rows if row.node}
        self._by_path |= {row.path: row for row in self.all_rows}

    @property
    def dropped(self) -> tuple[Any, ...]:
        """Per spatial axis, the border positions of the input that never reach the output."""
        return totals(self.ends)

    def __getitem__(self, path: str | int) -> Row:
        """The row of a path; of the last call, if there are several. `0` means the path "0"."""
        path = str(path).strip()
        if path in self._by_path:
            return self._by_path[path]
        if path and path in self._modules:
            why = "is never called" if self.ok else "is not called before the size fails"
            inner = next((r.path for r in self.all_rows if r.path.startswith(f"{path}.")), None)
            hint = f"; try one of its layers, {inner}" if inner else ""
            raise UnknownLayer(f"{path} {why}{hint}")
        raise UnknownLayer(f"there is no layer {quoted(path)}{did_you_mean(path, self._by_path)}")

    def __contains__(self, path: object) -> bool:
        return str(path).strip() in self._by_path

    def __iter__(self) -> Iterator[Row]:
        return iter(self.rows)

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        failure = self.failure
        return {
            "inputs": [str(spec) for spec in self.inputs],
            "shape_assumed": self.shape_assumed,
            "mode": self.mode,
            "ok": self.ok,
            "failure": failure and {"message": failure.message, **site_data(failure.site)},
            "params": self.params,
            "memory": self.memory,
            "memory_parts": self.memory_parts,
            "flops": self.flops,
            "optimizer": self._optimizer,
            "sizes": None if self.sizes is None else self.sizes.to_dict(),
            "lossless": None if self.lossless is None else self.lossless.to_dict(),
            "dropped": ends_data(self.ends),
            "depth": self.depth,
            "rows": [row.to_dict() for row in self.rows],
            "notes": self.notes,
        }

    def _report(self) -> Report:
        pieces = [table(self.rows, self.params, self._cost), "", *self._footer()]
        return Report(pieces, "plain" if self.ok else "bad")

    def _footer(self) -> Iterator[Piece]:
        total = f"{self.params:,} parameter{'s' * (self.params != 1)}"
        yield headline(total, self._context)
        if self._cost is not None:
            yield from cost_lines(self._cost, self.mode, self._optimizer)
        if self.sizes is not None and self.ok:
            yield f"the formulas hold for {sizes_text(self.sizes.region)}"
        if self.lossless is not None and self.lossless.region:
            yield f"no border is dropped for {sizes_text(self.lossless.region)}"
        elif self.lossless is not None:
            yield "a border is dropped at each of them"
        elif self.ends:
            yield border_text(self.ends)
        deepest = max(row.depth for row in self.all_rows)
        hidden = [f"{self.depth} of {deepest} levels are shown; raise the depth for more"]
        yield from (Labelled("note", [n]) for n in hidden * (deepest > self.depth) + self.notes)
        if self.failure is not None:
            which = "this size" if self.sizes is None else "every size that gets this far"
            site, message = self.failure
            place = f" at {site}" if str(site) else ""
            yield Phrase(Phrase("error:", style="bad"), f" {which} fails{place}: {message}")


@confirming_printouts(Summary.to_dict)
def summary(
    model: Any,
    *shapes: object,
    kwargs: Mapping[str, object] | None = None,
    depth: int | None = None,
    optimizer: str | None = None,
    cost: bool = True,
    train: bool | None = None,
    budget: Budget | None = None,
) -> Summary:
    """Each layer's output shape, parameters, receptive field, stride, dropped border and cost.

    Args:
        model: A module, any callable, or MODEL text such as `"torchvision.models:alexnet"`.
        shapes: One per argument: `"1,3,224,224"` for numbers, `"1,3,H,W"` for formulas.
            Tensors, plain values, and dicts, lists and dataclasses of these are taken too.
        kwargs: The keyword arguments of the call, in the same forms.
        depth: The levels of nesting to show. By default, as many as fit in 60 rows.
        optimizer: Count the state of "adam", "adamw" or "momentum" too. It implies `train`.
        cost: For a shape of numbers, work out the peak memory and the FLOPs.
        train: Answer for training or eval mode. By default a module's own, and eval for text.
        budget: Limits on the trace, and on a real run where one is needed.
    """
    depth = whole_number("depth", depth)
    engine = Engine.of(
        model, shapes, kwargs=kwargs, train=mode_for(optimizer, train), budget=budget
    )
    subject, path = engine.subject, engine.follow(engine.typical())
    if subject.names and isinstance(path, Path) and path.trace.forked and not path.trace.outputs:
        path = engine.follow(engine.typical(engine.decide(Question()).selection.sizes))
    if isinstance(path, Obstacle):
        if subject.names:
            raise UndecidedError(
                f"there are no formulas, since {path.words}; give a shape of numbers"
            )
        measures, region = measure_by_running(engine, path.words), None
    else:
        measures, region = _measure_path(subject, path), path.region if subject.names else None
    if cost and not subject.names and measures.failure is None:
        _add_cost(measures, subject, optimizer)
    elif optimizer is not None and subject.names:
        measures.notes.append("memory needs a shape of numbers; pick chooses one")
    return Summary(subject, measures, region, depth)


def _add_cost(measures: Measures, subject: Subject, optimizer: str | None) -> None:
    try:
        cost = cost_of(subject, (), optimizer)
    except UndecidedError as error:
        measures.notes.append(f"memory and FLOPs are unknown: {error}")
        return
    measures.rows, measures.optimizer = with_shares(measures.rows, cost), optimizer
    measures.cost = cost._replace(charges=())
    measures.notes += [f"for memory and FLOPs, {cost.caveat}"] if cost.caveat else []


def _measure_path(subject: Subject, path: Path) -> Measures:
    measures = measure(subject, path)
    if path.data_test is not None:
        measures.notes.append(f"values decide the path, at {path.data_test}; one path is shown")
    elif subject.names and path.trace.forked and path.trace.outputs:
        measures.notes.append("other sizes may take another path, with other formulas")
    return measures


def _usual_depth(rows: list[Row]) -> int:
    per_depth = Counter(row.depth for row in rows)
    counts = accumulate(per_depth[depth] for depth in sorted(per_depth))
    return max(sum(count <= _USUAL_ROWS for count in counts), 1)
