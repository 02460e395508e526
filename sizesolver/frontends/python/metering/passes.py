"""One metered pass through the model: forward, and in train mode backward."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from sizesolver.errors import UndecidedError
from sizesolver.frontends.python import frames
from sizesolver.frontends.python.devices import on_cpu
from sizesolver.frontends.python.fillings import made_up_inputs
from sizesolver.frontends.python.fused import as_if_fused
from sizesolver.frontends.python.hollow import Hollow, blank_of
from sizesolver.frontends.python.isolation import AUTOGRAD, Isolation, collector_paused
from sizesolver.frontends.python.metering.hollowing import Hollowing, NeedsValues, is_small
from sizesolver.frontends.python.metering.ledger import Ledger
from sizesolver.frontends.python.real_run import OVER_MEMORY, OVER_TIME
from sizesolver.frontends.python.subject import Subject
from sizesolver.ir.call import InputSpec
from sizesolver.ir.context import MODEL_ERRORS, OutOfMemory, OverBudget, Restart
from sizesolver.ir.ops import op_name, written_by
from sizesolver.ir.records import Cost, Site
from sizesolver.ir.tensor import tensors_in
from sizesolver.spelling import one_line

# These reach a tensor's memory without any op.
_EXPOSING = {"tolist", "numpy", "__array__", "__dlpack__"}
_EXTREME_TRIALS = (1, 2)  # every draw at the low end of its range, and at the high end


class _Failure(Exception):
    """A pass did not get to its end."""


class _Pass(TorchFunctionMode):
    def __init__(self, subject: Subject, *, hollow: bool, trial: int) -> None:
        super().__init__()
        self.subject, self.hollowing = subject, Hollowing() if hollow else None
        deadline = time.monotonic() + subject.budget.seconds
        self.isolation = Isolation(subject, self._intercept, deadline, trial)
        self.ledger = Ledger(self.hollowing, self._unwatched)
        self.blocked: Site | None = None  # kept, as the model may swallow the signal

    def _intercept(self, module: nn.Module, path: str, /, *args: Any, **kwargs: Any) -> Any:
        with self.ledger.charging(path, None):
            return as_if_fused(module, args, kwargs, module._call_impl(*args, **kwargs))

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in AUTOGRAD:  # it may call the model's own code
            return self._call(func, args, kwargs or {})
        return self._unwatched(self._call, func, args, kwargs or {})

    def _unwatched(self, function: Any, *args: Any) -> Any:
        self.isolation.check()
        try:
            return self.isolation.unwatched(function, *args)
        except NeedsValues:
            charge = self.ledger.current
            self.blocked = self.blocked or Site(
                charge.op or "", charge.path, frames.current_source()
            )
            raise

    def _call(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        name = op_name(func)
        if getattr(func, "__name__", None) == "__get__":
            return func(*args, **kwargs)
        with self.ledger.charging(self.ledger.current.path, name) as charge:
            if name in _EXPOSING and self.hollowing and self.hollowing.lacks_values(args[0]):
                self._unwatched(_refuse)
            if Hollow not in map(type, written_by(func, args, kwargs)):
                with torch._C._DisableTorchDispatch():
                    self.isolation.before_call(func, args, kwargs)
            func, args, kwargs = on_cpu(func, args, kwargs)
            result = func(*args, **kwargs)
            charge.shapes = [tuple(t.shape) for t in tensors_in(result) if not t.is_nested]
        return result

    def run(self, point: Sequence[int], states: int, caveat: str | None) -> Cost:
        subject, isolation = self.subject, self.isolation
        sizes = dict(zip(subject.names, point, strict=True))
        if self.hollowing is None:
            isolation.guard.room -= subject.bytes_to_write_out
        inputs = made_up_inputs(subject, sizes, subject.filling or 0, self._input)
        with isolation:
            weights = self._weights()
            self.ledger.add_weights(weights)
            self.ledger.add_inputs(inputs)
            leaves = {id(t): t for t in weights if t.requires_grad and t.is_leaf}.values()
            for leaf in leaves if subject.uses_autograd else ():
                isolation.journal.protect(leaf)
                leaf.grad = None
            try:
                with self.ledger:
                    outputs = isolation.call(self, inputs)
                    if subject.mode == "train":
                        self._backward(tensors_in(outputs))
            except (NeedsValues, *MODEL_ERRORS) as error:
                raise _Failure(one_line(f"{type(error).__name__}: {error}")) from None
            if self.blocked:
                raise _Failure
            return self.ledger.cost([t for t in leaves if t.grad is not None], states, caveat)

    def _input(
        self, spec: InputSpec, sizes: Sequence[int], dtype: torch.dtype, is_noise: bool
    ) -> Tensor | None:
        if math.prod(sizes) * dtype.itemsize >= 2**63:
            raise UndecidedError("an input would have more bytes than torch can count")
        given = spec.data if isinstance(spec.data, Tensor) else None
        if given is not None and given.layout is not torch.strided:
            return None
        if self.hollowing and (is_noise or not is_small(math.prod(sizes), dtype)):
            if given is not None and given.shape == tuple(sizes):
                return Hollow(blank_of(given))
            return Hollow(torch.empty(sizes, dtype=dtype, device="meta"))
        self.isolation.guard.room -= math.prod(sizes) * dtype.itemsize
        self.isolation.guard.reserve(0)
        return None

    def _weights(self) -> list[Tensor]:
        sandbox = self.isolation.sandbox
        modules = list(sandbox.modules.values())
        if isinstance(sandbox.model, torch.jit.ScriptModule):
            return [*sandbox.model.parameters(), *sandbox.model.buffers()]
        return tensors_in([[m._parameters, m._buffers] for m in modules])

    def _backward(self, outputs: list[Tensor]) -> None:
        sums = [t.sum().real for t in outputs if t.requires_grad]
        if sums:
            with torch._C._DisableTorchDispatch():
                self.isolation.before_call(torch.autograd.backward, [sums], {})
            self.isolation.watched(torch.autograd.backward, sums)


def _refuse() -> None:
    raise NeedsValues


@collector_paused()  # until its passes are garbage
def metered(subject: Subject, point: Sequence[int], states: int) -> Cost:
    """Without data where that can be done, and else by a real run within the subject's budget."""
    passes: list[_Pass] = []

    def once(trial: int, caveat: str | None) -> Cost:
        while True:
            passes.append(_Pass(subject, hollow=caveat is None, trial=trial))
            try:
                return passes[-1].run(point, states, caveat)
            except Restart:
                continue

    def dearest(caveat: str | None) -> Cost:
        costs = [once(0, caveat)]
        if passes[-1].isolation.draws.made:
            costs += [once(trial, caveat) for trial in _EXTREME_TRIALS]
        return max(costs, key=lambda cost: (cost.memory, cost.flops))

    try:
        return dearest(None)
    except OverBudget:
        raise UndecidedError("following the model without data is over the budget") from None
    except _Failure:
        site = passes[-1].blocked
    why = f"{site} needs real data" if site else "the model does not run without data"
    try:
        return dearest(f"{why}, so it ran on made-up data; other data may take more")
    except OverBudget as ending:
        reason = OVER_MEMORY if isinstance(ending, OutOfMemory) else OVER_TIME
    except _Failure as failure:
        reason = f"fails with {failure}"
    raise UndecidedError(f"{why}, and a real run {reason}")
