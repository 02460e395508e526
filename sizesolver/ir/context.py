"""What rules may ask of the trace in progress on this thread, and the signals that interrupt it."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextvars import ContextVar
from types import CodeType
from typing import Any, Protocol

from torch import Tensor

from sizesolver.algebra.expr import Dim, Reach
from sizesolver.algebra.logic import Condition, Truth
from sizesolver.errors import SizeSolverError
from sizesolver.ir.ops import Concern
from sizesolver.sets.region import Region


class Tracing(Protocol):
    """One path through a model, as a front end offers it to the rules.

    The functions of the same names below say what the first methods do.
    """

    region: Region  # the sizes still in play
    choices: int  # how often data, a draw or a guess has chosen the way
    facts: tuple[Condition, ...]  # what tests have shown of arbitrary integers
    limited: bool  # some names have a limit, so that a plain number may stand for a size
    recording: bool  # whether anyone asks how positions move
    step: Any  # the record of the op in progress, if so
    signal: Signal | None  # the first that was raised
    func: Any  # the op in progress, or a name for it
    claims: bool  # comparing sizes gives a Claim
    has_graphs: bool  # some tensors may require gradients
    has_run_backward: bool
    has_python_backward: bool  # a backward pass would run the model's own code

    def require(
        self,
        condition: Truth,
        reason: str,
        values: Any,
        axis: int | None,
        certain: bool,
        concern: Concern,
    ) -> None: ...
    def holds(self, condition: Truth) -> bool: ...
    def branch(self, condition: Truth) -> bool: ...
    def choose(self, condition: Truth, then: Dim, otherwise: Dim) -> Dim: ...
    def pin(self, value: Dim, reason: str = "") -> int: ...
    def assume(self, what: str) -> None: ...

    def pieces(self, count: Dim) -> int:
        """`pin` the number of results of the op in progress."""

    def count(self, low: Dim, high: Dim | None, reach: Reach = Reach.UNKNOWN) -> Dim:
        """A number that the data decides. Raises NoRule if this trace does not follow such."""

    def rows_of(self, tensor: Tensor) -> Iterator[Tensor]:
        """What the model gets by iterating over a tensor."""

    def branch_on_data(self, *, from_data: bool, from_sizes: bool = False) -> bool:
        """Follow both outcomes of a test on a tensor's values; they must agree on the sizes.

        If those are `from_sizes` alone, the outcomes must agree on the output's shape too.
        """

    def guess(self, count: int) -> int | None:
        """Follow each of so many outcomes, which must agree on the sizes; None if they do not."""

    def in_compiled_code(self) -> Untraceable:
        """The signal to raise where a shape-only tensor has got past the trace."""

    def untraceable(self, reason: str) -> Untraceable:
        """The signal to raise where shapes alone cannot decide."""

    def shown(self, sizes: Dim | tuple[Dim, ...]) -> Any:
        """A size or a shape, as the model is to see it."""

    def printed(self, outline: str) -> str:
        """The `repr` of a tensor whose values are not known."""

    def is_stale(self, tensor: Tensor) -> bool:
        """Whether a real tensor no longer holds what the model has put there."""

    def reshaping(self, tensor: Tensor, target: tuple[Dim, ...]) -> None:
        """Note a reshape, as requested with its -1."""

    # A front end that can grant one of these wishes raises Restart; any other does nothing.

    def wants_integers(self, index: Tensor) -> None: ...
    def wants_values(self) -> None: ...
    def wants_autograd(self) -> None: ...
    def leaving_symbols(self) -> None: ...


active: ContextVar[Any] = ContextVar("sizesolver_tracing", default=None)


def current() -> Tracing:
    run = active.get()
    if run is None:
        raise SizeSolverError("a symbolic size was used after its trace had ended")
    return run


def require(
    condition: Truth,
    reason: str,
    *values: Dim,
    axis: int | None = None,
    certain: bool = True,
    concern: Concern = Concern.SIZE,
) -> None:
    """Record that the op raises unless `condition` holds.

    `reason` says what is needed, in plain words, with a `{}` for each of `values`. `axis` is the
    input axis concerned. With `certain=False`, torch may still run where the condition fails
    (it depends on the data or the backend), but such a size is not promised as valid.
    """
    if condition is not True:
        current().require(condition, reason, values, axis, certain, concern)


def holds(condition: Truth) -> bool:
    """Whether `condition` is true at every size still in play. False also means "not always"."""
    return condition if isinstance(condition, bool) else current().holds(condition)


def branch(condition: Truth) -> bool:
    """Follow both outcomes, one after the other: for when more than sizes differ, such as rank."""
    return condition if isinstance(condition, bool) else current().branch(condition)


def choose(condition: Truth, then: Dim, otherwise: Dim) -> Dim:
    """`then if condition else otherwise`, without branching."""
    if isinstance(condition, bool):
        return then if condition else otherwise
    return current().choose(condition, then, otherwise)


def smaller(left: Dim, right: Dim) -> Dim:
    return choose(left <= right, left, right)


def larger(left: Dim, right: Dim) -> Dim:
    return choose(left >= right, left, right)


def pin(value: Dim) -> int:
    """Follow each value in turn. Unless there are few, the answer then holds up to a limit."""
    return value if isinstance(value, int) else current().pin(value)


def assume(what: str) -> None:
    """Go on as if `what` were so at every size; one real run has to confirm it."""
    current().assume(what)


MODEL_ERRORS = (Exception, SystemExit)  # scripts reject a size with sys.exit() too


class Signal(BaseException):
    """Not an Exception, so that the model's own `except` clauses let it through.

    A bare `except` or C++ code may still swallow it, so the run keeps it to raise again.
    """

    def __init__(self, *args: object) -> None:
        super().__init__(*args)
        if (run := active.get()) is not None:
            run.signal = run.signal or self


class Restart(Signal):
    """The trace has learnt something about the model, and must begin again."""


class NeedsRewrite(Restart):
    """All that it has learnt is that a running function has to be instrumented."""

    code: CodeType | None = None  # of that function, while the innermost call may yet be repeated


class NeedsLimit(Signal):
    """The model can be decided size by size, but not for all sizes at once.

    A limit on `names` gets past this place. With none, every name needs one.
    """

    def __init__(self, reason: str, names: Collection[str] = ()) -> None:
        super().__init__(reason)
        self.names = frozenset(names)


class Untraceable(Signal):
    """Shapes alone do not decide the model: only real runs can."""


class OverBudget(Signal):
    """The budget ran out with paths still to follow."""


class OutOfTime(OverBudget):
    def __str__(self) -> str:
        return "the model has too many paths to follow in time"


class OutOfMemory(OverBudget):
    def __str__(self) -> str:
        return "real tensors would pass the memory budget"


class NoRule(Exception):
    """Raised by a rule for a form of its op that it does not cover."""


class NeedsData(NoRule):
    """The data decides whether the op runs or what it returns, so one real call settles nothing."""
