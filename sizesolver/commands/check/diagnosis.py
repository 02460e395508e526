"""The result of `check`, as plain data. `report` puts it into words."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from sizesolver.commands.check import report

if TYPE_CHECKING:
    from sizesolver.ir.call import InputSpec
    from sizesolver.ir.records import Site
    from sizesolver.solver.size_set import SizeSet

Sizes = tuple[int, ...]
Kind = Literal["ok", "size", "spill", "channels", "order", "rank", "never", "unknown"]


@dataclass(frozen=True)
class Link:
    """An op that changed the sizes at fault. `cause` marks the one whose rounding is to blame."""

    site: Site
    before: Sizes
    after: Sizes
    remark: str = ""
    cause: bool = False


@dataclass(frozen=True)
class Operand:
    """A tensor that the failing op was given. `columns` is its span in the stripped source line."""

    shape: Sizes
    origin: Site | None  # None for a weight or a constant
    columns: tuple[int, int] | None = None


@dataclass(frozen=True)
class Suggestion:
    """Inputs that work, and one Python expression for each input that has to change."""

    action: Literal["pad", "crop", "pad and crop", "batch", "channels", "order", "rank"]
    inputs: tuple[InputSpec, ...]
    code: tuple[str, ...]
    ran: bool  # in torch

    @property
    def shapes(self) -> tuple[Sizes, ...]:
        return tuple(tuple(map(int, spec.dims)) for spec in self.inputs)


@dataclass(frozen=True)
class Note:
    kind: str
    text: str

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True, repr=False)
class Diagnosis:
    """Whether one size works; if not, where, why and what to do. `str()` gives the report.

    Attributes:
        kind: "ok", or what is wrong: "size", "spill", "channels", "order", "rank", "never" (no
            size can work) or "unknown" (none was found nearby).
        mistake: What is wrong with an input, if that is not its size.
        at_fault: The sizes at fault, such as `(("height", 100),)`.
        problem: What the failing op needs and what it got.
        chain: How the input's sizes became those of the failing op.
        sizes: Every valid size, where that is proved; `pattern` shows which axes it names.
        suggestions: The nearest inputs that work.
        repair: A change to the model that makes it take this input.
        ran: Whether torch ran this input; `torch_error` is what it raised.
    """

    kind: Kind
    model: str
    inputs: tuple[InputSpec, ...]
    mode: str
    ran: bool
    outputs: tuple[Sizes, ...] = ()
    site: Site | None = None
    layer_type: str | None = None
    mistake: str | None = None
    at_fault: tuple[tuple[str, int], ...] = ()
    problem: str = ""
    torch_error: str | None = None
    operands: tuple[Operand, ...] = ()
    chain: tuple[Link, ...] = ()
    condition: str | None = None
    pattern: tuple[InputSpec, ...] = ()
    sizes: SizeSet | None = None
    rule: str | None = None
    suggestions: tuple[Suggestion, ...] = ()
    repair: str | None = None
    notes: tuple[Note, ...] = ()

    @property
    def ok(self) -> bool:
        return self.kind == "ok"

    @property
    def layer(self) -> str | None:
        """The path of the failing module: "" for the model's own `forward`, None if ok."""
        return None if self.site is None else self.site.module

    @property
    def op(self) -> str | None:
        """The failing torch function, "raise" for the model's own check, "" for other Python."""
        return None if self.site is None else self.site.op

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        return report.as_data(self)

    def _repr_html_(self) -> str:
        from sizesolver.report import notebook

        return notebook.diagnosis(self)

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        return "\n".join(report.lines(self))

    __repr__ = __str__
