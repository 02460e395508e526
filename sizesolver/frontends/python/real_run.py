"""Running the real model on real tensors, at one size."""

from __future__ import annotations

import math
import re
import time
from collections.abc import Collection, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from sizesolver.errors import InputError
from sizesolver.frontends.loading.signatures import unsuitable
from sizesolver.frontends.python import frames
from sizesolver.frontends.python.devices import on_cpu
from sizesolver.frontends.python.draws import FEWEST_TRIALS, TRIALS
from sizesolver.frontends.python.fillings import FILLINGS, INDICES_AT_ZERO, made_up_inputs
from sizesolver.frontends.python.fused import as_if_fused
from sizesolver.frontends.python.isolation import AUTOGRAD, Isolation
from sizesolver.frontends.python.subject import Subject
from sizesolver.ir import kernels
from sizesolver.ir.context import MODEL_ERRORS, OutOfMemory, OverBudget, Restart
from sizesolver.ir.ops import Role, op_name
from sizesolver.ir.records import Site
from sizesolver.ir.tensor import storage_key, tensors_in
from sizesolver.rules.api import op_of
from sizesolver.spelling import one_line

Sizes = tuple[int, ...]

OVER_MEMORY = "is over the memory budget"
OVER_TIME = "is over the time budget"

_CALL_ERRORS = (TypeError, AttributeError, NotImplementedError, NameError, ImportError)
_WRONG_DTYPE = re.compile(r"dtype|[sS]calar ?[tT]ype|Input type|not implemented for|Found dtype")


@dataclass
class RealReshape:
    site: Site
    before: Sizes
    target: Sizes  # as requested, with its -1
    features: int | None = None  # what the linear layer after it gets


@dataclass
class RealRun:
    """What torch did. `error` is None if `forward` returned, or if it was `skipped`."""

    skipped: str | None = None  # completes "a real run ..."
    error: BaseException | None = None
    site: Site | None = None  # of the error
    wrong_call: bool = False  # the error does not look like one about a shape
    checks_data: bool = False  # it was raised on reading a tensor's values
    bad_index: bool = False  # the failing op was given an integer input as it is
    is_foretold: bool = False  # it was not run, since that would end the process
    drew: bool = False  # it may go otherwise with other random draws
    sees_inside: bool = True  # whether it notes the reshapes, and the watched modules' results
    trials: int = TRIALS  # sets of them that had to work
    outputs: list[Sizes] = field(default_factory=list)
    results: dict[str, list[Sizes]] = field(default_factory=dict)  # of the watched modules
    reshapes: list[RealReshape] = field(default_factory=list)

    def refuse_wrong_call(self) -> None:
        """For a model that takes no size: raise InputError unless a shape is to blame."""
        if self.wrong_call or self.checks_data:
            what = "rejects made-up data" if self.checks_data else "fails whatever the size"
            cause = one_line(f"{type(self.error).__name__}: {self.error}")
            raise InputError(f"called this way, the model {what}, at {self.site}: {cause}")


class _Observer(TorchFunctionMode):
    isolation: Isolation

    def __init__(self, watch: Collection[str]) -> None:
        super().__init__()
        self.watch = watch
        self.run = RealRun()
        self.paths = [""]
        self.indices: set[int] = set()  # the storages of the integer inputs
        self.has_read = False  # whether the latest op handed a tensor's values to Python

    def intercept(self, module: nn.Module, path: str, /, *args: Any, **kwargs: Any) -> Any:
        self.paths.append(path)
        try:
            value = as_if_fused(module, args, kwargs, module._call_impl(*args, **kwargs))
        except MODEL_ERRORS as error:
            vars(error).setdefault("module_path", path)
            raise
        finally:
            self.paths.pop()
        if path in self.watch:
            self.run.results[path] = _shapes(value)
        return value

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.isolation.check()
        if func in AUTOGRAD:  # it may call the model's own code
            return self._call(func, args, kwargs or {})
        return self.isolation.unwatched(self._call, func, args, kwargs or {})

    def _call(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        name, op = op_name(func), op_of(func)
        # The ops that make a message are not what the model has tested.
        if not self.has_read or not (func is torch._assert or frames.about_to_raise()):
            self.has_read = op.role is Role.READ
        self.isolation.before_call(func, args, kwargs)
        if op.role in (Role.RESHAPE, Role.FLATTEN) and args:
            self._note_reshape(func, args, kwargs)
        elif op.rows is not None and self.run.reshapes and self.run.reshapes[-1].features is None:
            rows = tensors_in([args, kwargs])[op.rows]
            self.run.reshapes[-1].features = rows.shape[-1] if rows.dim() else 1
        try:
            with torch._C._DisableTorchDispatch() if op.notices_modes else nullcontext():
                return kernels.call(*on_cpu(func, args, kwargs))
        except Exception as error:
            vars(error).setdefault("op_name", "raise" if func is torch._assert else name)
            given = map(storage_key, tensors_in([args, kwargs]))
            self.run.bad_index = not self.indices.isdisjoint(given)
            raise

    def _note_reshape(self, func: Any, args: Any, kwargs: dict[str, Any]) -> None:
        before = tuple(args[0].shape)
        target: Sequence[Any]
        if op_of(func).role is Role.FLATTEN:
            target = torch.empty(before, device="meta").flatten(*args[1:], **kwargs).shape
        else:
            given = [*args[1:], *kwargs.values()]
            target = given[0] if given and isinstance(given[0], Sequence) else given
        if all(isinstance(size, int) for size in target):
            site = Site(op_name(func), self.paths[-1], frames.current_source())
            self.run.reshapes.append(RealReshape(site, before, tuple(target)))

    def note_error(self, error: BaseException) -> None:
        run, (source, deliberate) = self.run, frames.origin_of(error)
        if isinstance(error, MemoryError) or "allocate memory" in str(error):
            run.skipped = OVER_MEMORY
            return
        op = vars(error).get("op_name", "raise" if deliberate else "")
        run.site = Site(op, vars(error).get("module_path", ""), source)
        run.checks_data = op == "raise" and self.has_read
        if op == "raise":
            run.wrong_call = not frames.compares_numbers(error)
        else:
            run.wrong_call = isinstance(error, _CALL_ERRORS) or bool(
                _WRONG_DTYPE.search(str(error))
            )
        run.error = error.with_traceback(None)


def run_model(
    subject: Subject,
    point: Sequence[int],
    watch: Collection[str] = (),
    *,
    deadline: float | None = None,
    every_draw: bool = False,
    hurried: bool = False,
) -> RealRun:
    """`point` gives each of the subject's names a size. The model is left as it was.

    With `every_draw`, a model that draws random numbers runs in each of the trials, or until one
    fails. If `hurried`, fewer do, where all would take over an eighth of the time that is left.
    """
    start = time.monotonic()
    deadline = deadline or start + subject.budget.seconds

    def attempt(filling: int, trial: int = 0) -> RealRun:
        while True:
            try:
                return _run_once(subject, point, watch, deadline, filling, trial)
            except Restart:
                continue
            except OverBudget as ending:
                return RealRun(OVER_MEMORY if isinstance(ending, OutOfMemory) else OVER_TIME)

    filling = subject.filling or 0
    run = attempt(filling)
    if run.bad_index and run.error is not None:
        other = attempt(INDICES_AT_ZERO)
        run, filling = (other, INDICES_AT_ZERO) if other.site != run.site else (run, filling)
    if run.checks_data and subject.filling is None:
        others = ((number, attempt(number)) for number in range(1, len(FILLINGS)))
        filling, run = next((pair for pair in others if not pair[1].checks_data), (filling, run))
    if run.site is None and not run.skipped and subject.filling is None:
        subject.filling = 0 if filling == INDICES_AT_ZERO else filling
    made_up = all(spec.data is None for spec in subject.specs)
    if made_up and run.site is not None and run.site.source in subject.data_checks:
        return RealRun(f"fails the check on the data at {run.site.source}")
    for trial in range(1, TRIALS) if every_draw and run.drew and run.site is None else ():
        is_slow = (time.monotonic() - start) * TRIALS / trial > (deadline - start) / 8
        if hurried and trial >= FEWEST_TRIALS and is_slow:
            run.trials = trial
            break
        if (other := attempt(filling, trial)).skipped or other.site:
            other.drew = True
            return other
    return run


def _run_once(
    subject: Subject,
    point: Sequence[int],
    watch: Collection[str],
    deadline: float,
    filling: int,
    trial: int,
) -> RealRun:
    sizes = dict(zip(subject.names, point, strict=True))
    if any(spec.runs_empty(sizes) for spec in subject.specs):
        return RealRun(None, ValueError("an input would be empty"), Site("input", "", None))
    taken = sum(
        math.prod(spec.at(sizes)) * subject.dtype_of(spec).itemsize for spec in subject.specs
    )
    observer = _Observer(watch)
    observer.isolation = isolation = Isolation(subject, observer.intercept, deadline, trial)
    isolation.guard.room -= taken + subject.bytes_to_write_out
    isolation.guard.reserve(0)
    inputs = made_up_inputs(subject, sizes, filling)
    made_up = tensors_in(
        [t for t, spec in zip(inputs, subject.specs, strict=True) if spec.data is None]
    )
    observer.indices = {storage_key(t) for t in made_up if t.dtype in (torch.int64, torch.int32)}
    with isolation:
        try:
            observer.run.outputs = _shapes(isolation.call(observer, inputs))
        except MODEL_ERRORS as error:
            observer.note_error(error)
    run = observer.run
    if "already associated to a python object" in str(run.error):  # the guard is to blame
        return RealRun("makes a tensor subclass, as this torch cannot under a dispatch mode")
    if run.site and isinstance(run.error, TypeError) and "argument" in str(run.error):
        forward = getattr(subject.model, "forward", subject.model)
        # Through a decorator, the call fails in the decorator's frame.
        is_named = str(run.error).startswith(f"{getattr(forward, '__qualname__', None)}()")
        if is_named or not run.site.source:
            raise unsuitable(subject.model, subject.specs, run.error)
    if any(spec.data is not None for spec in subject.specs):  # the user's own data is a verdict
        run.wrong_call, run.checks_data = run.wrong_call and not run.checks_data, False
    run.drew = isolation.draws.made or isolation.draws.missed
    return run


def _shapes(value: Any) -> list[Sizes]:
    return [tuple(tensor.shape) for tensor in tensors_in(value)]
