"""The result of `check`, and its report."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

from sizesolver.commands.check.advice import Change, Suggestion, help_lines
from sizesolver.commands.solve.report import site_data
from sizesolver.ir.call import InputSpec, inputs_text, size_names
from sizesolver.ir.records import Site
from sizesolver.report.pieces import (
    Excerpt,
    Labelled,
    Phrase,
    Piece,
    Report,
    Table,
    headline,
)
from sizesolver.report.reported import Reported
from sizesolver.report.text import lines
from sizesolver.solver.size_set import SizeSet

Shape = tuple[int, ...]
Kind = Literal["ok", "size", "spill", "batch", "channels", "order", "rank", "never", "unknown"]

_MOST_LINES = 25
_MOST_OPERANDS = 3
_SIDES = {"depth", "height", "width"}


@dataclass(frozen=True)
class SizeChange:
    """An op that changed the sizes at fault. `cause` marks the one whose rounding is to blame."""

    site: Site
    before: Shape
    after: Shape
    remark: str = ""
    cause: bool = False


@dataclass(frozen=True)
class Operand:
    """A tensor that the failing op was given. `columns` is its span in the stripped source line."""

    shape: Shape
    origin: Site | None  # None for a weight or a constant
    columns: tuple[int, int] | None = None


@dataclass(frozen=True)
class Note:
    kind: str
    text: str

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True, repr=False)
class Diagnosis(Reported):
    """Whether one size works; if not, where, why and what to do. `str()` gives the report.

    Attributes:
        kind: "ok", or what is wrong: "size", "spill", "batch", "channels", "order", "rank",
            "never" (no size can work) or "unknown" (none was found nearby).
        mistake: What is wrong with an input, if that is not its size.
        at_fault: The sizes at fault, such as `(("height", 100),)`.
        problem: What the failing op needs and what it got.
        chain: How the input's sizes became those of the failing op.
        sizes: Every valid size, where that is proved; `pattern` shows which axes it names.
        suggestions: The nearest inputs that work.
        changes: Changes to the model that make it take this input, best first.
        ran: Whether the `judge`, torch or onnxruntime, ran it; `torch_error` is what that raised.
    """

    kind: Kind
    model: str
    inputs: tuple[InputSpec, ...]
    mode: str
    ran: bool
    outputs: tuple[Shape, ...] = ()
    site: Site | None = None
    layer_type: str | None = None
    mistake: str | None = None
    at_fault: tuple[tuple[str, int], ...] = ()
    problem: str = ""
    torch_error: str | None = None
    operands: tuple[Operand, ...] = ()
    chain: tuple[SizeChange, ...] = ()
    condition: str | None = None
    pattern: tuple[InputSpec, ...] = ()
    sizes: SizeSet | None = None
    rule: str | None = None
    suggestions: tuple[Suggestion, ...] = ()
    changes: tuple[Change, ...] = ()
    notes: tuple[Note, ...] = ()
    judge: str = "torch"

    @property
    def ok(self) -> bool:
        return self.kind == "ok"

    @property
    def repair(self) -> str | None:
        """The best of `changes`, in one line."""
        return str(self.changes[0]) if self.changes else None

    @property
    def layer(self) -> str | None:
        """The path of the failing module: "" for the model's own `forward`, None if ok."""
        return None if self.site is None else self.site.module

    @property
    def op(self) -> str | None:
        """The failing torch function, "raise" for the model's own check, "" for other Python."""
        return None if self.site is None else self.site.op

    @property
    def node(self) -> str | None:
        """The name of the failing node of an ONNX model."""
        return (self.site and self.site.node) or None

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        source = self.site and self.site.source
        return {
            "ok": self.ok,
            "kind": self.kind,
            "message": _claim(self),
            "inputs": [str(spec) for spec in self.inputs],
            "outputs": [list(sizes) for sizes in self.outputs],
            "mode": self.mode,
            "ran": self.ran,
            "judge": self.judge,
            "layer": self.layer,
            "layer_type": self.layer_type,
            "op": self.op,
            **({"node": self.node} if self.node else {}),
            "source": source and {"file": source.file, "line": source.line, "text": source.text},
            "problem": self.problem or None,
            "torch_error": self.torch_error,
            "at_fault": [{"axis": word, "size": size} for word, size in self.at_fault],
            "operands": [
                {"shape": list(each.shape), "origin": each.origin and site_data(each.origin)}
                for each in self.operands
            ],
            "chain": [
                site_data(link.site)
                | {"before": list(link.before), "after": list(link.after)}
                | {"remark": link.remark, "cause": link.cause}
                for link in self.chain
            ],
            "condition": self.condition and str(self.condition),
            "pattern": [str(spec) for spec in self.pattern],
            "sizes": None if self.sizes is None else self.sizes.to_dict(),
            "suggestions": [
                {
                    "action": each.action,
                    "shapes": [list(sizes) for sizes in each.shapes],
                    "code": list(each.code),
                    "ran": each.ran,
                }
                for each in self.suggestions
            ],
            "repair": self.repair,
            "changes": [asdict(each) | {"lines": list(each.lines)} for each in self.changes],
            "notes": [asdict(note) for note in self.notes],
        }

    def __bool__(self) -> bool:
        return self.ok

    def _report(self) -> Report:
        verdict = Phrase("ok:", style="good") if self.ok else Phrase("error:", style="bad")
        claim = headline(Phrase(verdict, " ", _claim(self)))
        advice = help_lines(self.inputs, self.suggestions, self.changes)
        before: list[Piece] = [claim, Excerpt([*_place(self)])]
        after: list[Piece] = [
            Labelled("rule:", [*_rules(self)]),
            *(Labelled("note:", [note.text]) for note in self.notes),
            Labelled(Phrase("help:", style="good"), [*advice]),
            Phrase(_standing(self), style="faint"),
        ]
        room = max(_MOST_LINES - len([*lines(before + after)]), 3)
        why = Labelled("why:", [_chain(self.chain, room)] if self.chain else [])
        return Report([*before, why, *after], verdict.style, margin=6)


def site_text(site: Site) -> str:
    op = site.op.strip("_")
    details = ", ".join(str(part) for part in (site.module and op, site.place) if part)
    name = f"layer {site.module}" if site.module.isdigit() else site.module or op
    return f"{name} ({details})" if details else name


def _claim(diagnosis: Diagnosis) -> str:
    model, inputs = diagnosis.model, inputs_text(diagnosis.inputs)
    if diagnosis.ok:
        outputs = [_shape(sizes) for sizes in diagnosis.outputs]
        shown = " and ".join(outputs[:3]) + f" and {len(outputs) - 3} more" * (len(outputs) > 3)
        return f"{model} takes {inputs}" + (f" and returns {shown}" if outputs else "")
    sizes = _at_fault(diagnosis) or inputs
    claims = {
        "size": f"{sizes} does not fit {model}",
        "spill": f"{sizes} runs in {model}, but spills the batch",
        "batch": f"a batch of 1 does not fit {model}",
        "never": f"no size can work in {model}",
        "unknown": f"{model} fails on {inputs}, and on each other size tried",
    }
    is_local = diagnosis.kind in ("size", "spill", "batch")
    place = f" at {op}" if (op := _op(diagnosis)) and is_local else ""
    return diagnosis.mistake or f"{claims[diagnosis.kind]}{place}: {diagnosis.problem}"


def _op(diagnosis: Diagnosis) -> str:
    """The failing op; nothing where Python code raised."""
    return "" if diagnosis.op in (None, "raise", "_assert") else str(diagnosis.op).strip("_")


def _at_fault(diagnosis: Diagnosis) -> str:
    named = [f"{word} {size}" for word, size in diagnosis.at_fault]
    if len(named) > 1 and all(word in _SIDES for word, _ in diagnosis.at_fault):
        return "size " + "x".join(str(size) for _, size in diagnosis.at_fault)
    return " with ".join(named)


def _standing(diagnosis: Diagnosis) -> str:
    judge = diagnosis.judge
    words = f"this input was traced, not run in {judge}"
    if diagnosis.ran:
        words = f"{judge} {'ran' if diagnosis.torch_error is None else 'rejected'} this input"
    left = [inputs_text(each.inputs) for each in diagnosis.suggestions if not each.ran]
    left += [f"the new {each.kind}" for each in diagnosis.changes if not each.ran]
    count = len(diagnosis.suggestions) + len(diagnosis.changes)
    if left:
        words += f"; {', '.join(left) if len(left) < count else 'what is suggested'} was not run"
    elif count:
        words += f"; {'each' if count > 1 else 'the'} suggestion ran in {judge}"
    return f"{diagnosis.mode} mode; {words}" if judge == "torch" else words


def _shape(sizes: Sequence[int]) -> str:
    return ",".join(map(str, sizes)) or "()"


def _place(diagnosis: Diagnosis) -> Iterator[str]:
    if (site := diagnosis.site) is None:
        return
    module = f"layer {site.module} ({diagnosis.layer_type})" if site.module else diagnosis.model
    place = f"{site.source}, in {module}" if site.source else f"in {module}"
    if site.node:
        place = f"node {site.node} ({site.op})" + f", in layer {site.module}" * bool(site.place)
    yield Phrase(Phrase("  --> ", style="margin"), place)
    text = site.source.text if site.source else ""
    number = str(site.source.line) if site.source and text else ""
    margin = Phrase(f"{'':{max(len(number), 3)}} |  ", style="margin")
    if text:
        yield Phrase(Phrase(f"{number:>3} |  ", style="margin"), text)
    operands = diagnosis.operands
    pointed = sorted((each.columns, _operand(each)) for each in operands if each.columns)
    if 0 < len(pointed) <= _MOST_OPERANDS:
        carets = ""
        for (start, end), _ in pointed:
            carets = carets.ljust(start) + "^" * (end - start)
        yield Phrase(margin, Phrase(carets, style="bad"), " ", pointed[-1][1])
        yield from (Phrase(margin, " " * start, words) for (start, _), words in pointed[-2::-1])
    else:
        computed = [*dict.fromkeys(_operand(each) for each in operands if each.origin)]
        yield from (Phrase(margin, "gets ", words) for words in computed[:_MOST_OPERANDS])
    if diagnosis.mistake:
        yield Phrase(margin, f"{op}: " if (op := _op(diagnosis)) else "", diagnosis.problem)


def _operand(operand: Operand) -> str:
    if (origin := operand.origin) is None:
        return f"{_shape(operand.shape)}, which is fixed"
    source = "the input" if origin.op == "input" else site_text(origin)
    return f"{_shape(operand.shape)} from {source}"


def _chain(chain: Sequence[SizeChange], room: int) -> Table:
    """Where there is no room for all, the links nearest to a remark or to an end stay."""
    anchors = [0, len(chain) - 1, *(index for index, link in enumerate(chain) if link.remark)]
    ranked = sorted(
        range(len(chain)),
        key=lambda i: (not chain[i].cause, min(abs(i - anchor) for anchor in anchors), -i),
    )
    count = min(len(chain), room)
    while len(rows := _rows(chain, set(ranked[:count]))) > room and count > 1:
        count -= 1
    return Table(("layer", "op", "from", "to", ""), rows, {2}, gaps=("", "  ", "  ", " -> ", "  "))


def _rows(chain: Sequence[SizeChange], shown: set[int]) -> list[tuple[str, str, str, str, str]]:
    rows, start = [], 0
    for index, link in enumerate(chain):
        if index not in shown and index + 1 not in shown and index + 1 < len(chain):
            continue
        before, after = ("x".join(map(str, sizes)) for sizes in (chain[start].before, link.after))
        if start < index:
            rows.append(("...", f"{index + 1 - start} ops", before, after, ""))
        else:
            site = link.site
            name = site.module or str(site.source or "")
            line = f" ({site.place})" if link.cause and site.module and site.place else ""
            remark = Phrase(link.remark, line, style="strong" if link.cause else "plain")
            rows.append((name, site.op.strip("_"), before, after, remark))
        start = index + 1
    return rows


def _rules(diagnosis: Diagnosis) -> Iterator[str]:
    pattern = inputs_text(spec for spec in diagnosis.pattern if size_names([spec]))
    if diagnosis.condition:
        yield Phrase(f"this {'op' if _op(diagnosis) else 'check'} needs ", diagnosis.condition)
    if diagnosis.rule:
        yield f"the whole model takes {pattern} for {diagnosis.rule} (proved)"
    elif diagnosis.sizes is not None:
        yield f"the model takes {pattern} at no size (proved)"
