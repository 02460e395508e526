"""One pass through a copy of the model, traced or real: it leaves no mark, and has a budget."""

from __future__ import annotations

import gc
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import copy_context
from inspect import CO_OPTIMIZED
from types import CodeType, FrameType
from typing import Any, NoReturn

import torch
from torch.overrides import TorchFunctionMode

from sizesolver.dispatch import without_function_modes
from sizesolver.frontends.python import (
    contractions,
    detours,
    draws,
    frames,
    habits,
    raw_lists,
    scripted,
)
from sizesolver.frontends.python.guard import Guard
from sizesolver.frontends.python.instrumenting import is_instrumented
from sizesolver.frontends.python.outside import Holder, Outside
from sizesolver.frontends.python.sandbox import Interceptor
from sizesolver.frontends.python.subject import Subject
from sizesolver.frontends.python.writes import Journal
from sizesolver.ir.call import arguments_of
from sizesolver.ir.context import (
    NeedsRewrite,
    OutOfMemory,
    OutOfTime,
    OverBudget,
    Restart,
    Signal,
    Untraceable,
    active,
)
from sizesolver.ir.ops import written_by
from sizesolver.ir.tensor import tensors_in
from sizesolver.signals import signals_held

AUTOGRAD = {
    *(torch.autograd.grad, torch.autograd.backward),
    *(torch.Tensor.backward, torch.Tensor.register_hook, torch.Tensor.retain_grad),
}

_EXPOSING = {torch.Tensor.numpy, torch.Tensor.__array__}  # numpy may then write unseen
_SUPPRESSING = suppress.__enter__.__code__
_ASKING_IF_SCRIPTED = torch.jit.is_scripting.__code__
_SWITCHING_IS_CHEAP = sys.version_info < (3, 12)  # later, it recompiles each function that runs


class Isolation:
    """Used as a context manager. It sees each of the model's functions before that starts.

    Args:
        intercept: Called in place of each module of the copy.
        deadline: On the monotonic clock. Past it, the pass ends with OutOfTime.
        trial: Which of `draws.TRIALS` the random draws belong to.
    """

    def __init__(
        self, subject: Subject, intercept: Interceptor, deadline: float, trial: int = 0
    ) -> None:
        self.subject, self.deadline = subject, deadline
        self.journal, self.draws = Journal(), draws.Draws(trial)
        room = subject.budget.megabytes * 2**20
        self.guard = Guard(self.journal, self.draws, room, self.check_clock, self._over_memory)
        self.entered: list[list[Holder]] = []  # what each function so far can reach
        self.called: list[CodeType] = []  # of the model's own functions, once for each call
        self.has_python_backward = False  # a backward pass would run code of the model's
        self.may_read_raw_lists = False
        self._intercept = intercept
        self._ran: dict[CodeType, list[Holder]] = {}
        self._ending: BaseException | None = None  # kept, as the model may swallow it
        self._watching = self._looks_away = self._is_interrupted = False
        self._earlier_hook = sys.gettrace()
        self._stack = ExitStack()

    def __enter__(self) -> Isolation:
        with ExitStack() as stack:
            stack.enter_context(signals_held(self._on_signal))
            stack.enter_context(collector_paused())
            self.swapped = stack.enter_context(self.subject.swaps.swapped(self._ran))
            self.sandbox = self.subject.sandbox(self._intercept, self._need_hooks)
            stack.callback(self.sandbox.close)
            self.outside = stack.enter_context(Outside.for_pass(self.sandbox.copy_ids()))
            stack.callback(self.journal.undo)
            self._shared = set[Holder]().union(
                *map(self.outside.note, self.sandbox.shared.values())
            )
            stack.enter_context(self._unseen_draws_noticed())
            stack.callback(draws.drawing.reset, draws.drawing.set(self.draws))
            stack.callback(frames.may_swallow.reset, frames.may_swallow.set(False))
            if self.subject.is_for_inference:
                stack.enter_context(torch.inference_mode())
            stack.enter_context(torch.set_grad_enabled(self.subject.uses_autograd))
            stack.enter_context(self.guard)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        saw_too_little = self.subject.swaps.pending
        self._stack.close()
        if isinstance(error, Exception | Signal | None):
            if saw_too_little and not isinstance(error, OverBudget):
                has_learnt_more = Restart in (type(error), type(self._ending))
                raise Restart if has_learnt_more else NeedsRewrite
            if error is not self._ending:
                self.raise_ending()

    def call(self, mode: TorchFunctionMode, inputs: list[Any]) -> Any:
        args, kwargs = arguments_of(self.subject.specs).filled(inputs, self.sandbox.values)
        depth, variables = torch._C._len_torch_function_stack(), copy_context()
        try:
            torch._C._push_on_torch_function_stack(mode)
            self.check()
            self._watching = True
            sys.settrace(self._on_call)
            return variables.run(frames.call_model, self.sandbox.model, args, kwargs)
        finally:
            sys.settrace(self._earlier_hook)
            frames.may_swallow.set(variables[frames.may_swallow])
            self._watching = False
            while torch._C._len_torch_function_stack() > depth:
                torch._C._pop_torch_function_stack()
            self.raise_ending()

    def unwatched(self, function: Callable[..., Any], *args: Any) -> Any:
        """Call code of our own at full speed."""
        if self._looks_away or sys.gettrace() is self._earlier_hook:
            return function(*args)
        self._looks_away = True
        if _SWITCHING_IS_CHEAP:
            sys.settrace(self._earlier_hook)
        try:
            return function(*args)
        finally:
            self._looks_away = False
            # Python drops a hook that raises, as ours does where a rule recurses too deeply.
            if _SWITCHING_IS_CHEAP or sys.gettrace() is None:
                sys.settrace(self._on_call)

    def watched(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call the model's code from our own."""
        hook, looked_away = sys.gettrace(), self._looks_away
        self._looks_away = False
        if hook is self._earlier_hook:
            sys.settrace(self._on_call)
        try:
            return function(*args, **kwargs)
        finally:
            self._looks_away = looked_away
            if hook is self._earlier_hook:
                sys.settrace(hook)

    # Ending early

    def check_clock(self) -> None:
        if time.monotonic() > self.deadline:
            self._end(OutOfTime())

    def check(self) -> None:
        """Called where it is safe to be interrupted."""
        if self._is_interrupted:
            self._end(Restart())
        self.check_clock()

    def _over_memory(self) -> None:
        self._end(OutOfMemory())

    def _end(self, ending: BaseException) -> NoReturn:
        self._ending = self._ending or ending
        raise self._ending

    def raise_ending(self) -> None:
        if self._ending is not None:
            raise self._ending

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        """The pass ends early so that the handler can run, and begins again if that returns.

        It ends at once in the model's code, which may be blocked. While ours, torch's or an import
        is mid-way, only a second Ctrl-C does not wait.
        """
        if number != signal.SIGINT:
            if number in self.subject.signals_met:  # a timer that repeats must not end them all
                return
            self.subject.signals_met.add(number)
        in_model = frame is not None and frames.is_model_code(frame.f_code)
        in_model &= not _is_importing()
        is_second, self._is_interrupted = self._is_interrupted and number == signal.SIGINT, True
        if self._watching and (in_model or is_second):
            self._end(Restart())

    # Watching the model's code

    def _on_call(self, frame: FrameType, event: str, arg: Any) -> Any:
        if self._looks_away:
            return None
        code = frame.f_code
        if not frames.is_model_file(code.co_filename):
            if code is _SUPPRESSING and not _is_called_by_us(frame):
                frames.may_swallow.set(True)
            if code is _ASKING_IF_SCRIPTED and scripted.is_inside.get() and frame.f_back:
                self._need_rewrite(frame.f_back)
            return self._on_import(frame) if code.co_name == "_find_and_load" else None
        holders = self._ran.get(code)
        if holders is None:
            holders = self._ran[code] = self.outside.note_code(code, frame.f_globals)
            if frames.is_context_that_catches(code):
                frames.may_swallow.set(True)
            self.has_python_backward |= habits.is_custom_function(code)
            self._ask_for_rewrite(frame)
            if active.get() is not None and self.subject.swaps.is_first_call(code):
                self.subject.swaps.swap_ahead(habits.named_by(frame), self.swapped)
        elif code.co_freevars:  # another function may share the code
            self._ask_for_rewrite(frame)
        if (run := active.get()) is not None:
            run.model_calls += 1
            self.called.append(code)
            if run.lessons.looping_code and not self.may_read_raw_lists:
                self.may_read_raw_lists = raw_lists.names_a_reader(frame)
        if holders:
            self.entered.append(holders)
        does = habits.habits_of(code)
        if does.spins:
            frame.f_trace, frame.f_trace_opcodes = self._on_line, True
        return self._on_line if does.loops else None

    def _on_line(self, frame: FrameType, event: str, arg: Any) -> Any:
        if event in ("line", "opcode"):
            self.check()
        return self._on_line

    def _on_import(self, frame: FrameType) -> Any:
        """An import runs as it would without us."""
        if _is_importing():
            return None
        if frame.f_locals.get("name") in sys.modules:
            return None  # `import_module` only looks it up
        stack, modules = ExitStack(), len(sys.modules)
        by_the_model = frame.f_back is not None and frames.is_model_code(frame.f_back.f_code)
        stack.enter_context(self.outside.importing())
        stack.enter_context(without_function_modes())
        stack.enter_context(torch._C._DisableTorchDispatch())
        stack.callback(active.reset, active.set(None))
        stack.callback(draws.drawing.reset, draws.drawing.set(None))
        stack.callback(sys.settrace, sys.gettrace())
        sys.settrace(lambda *_: None)

        def until_return(frame: FrameType, event: str, arg: Any) -> Any:
            if event == "return":
                stack.close()
                if len(sys.modules) > modules and by_the_model:  # its state is yet to be saved
                    self._end(Restart())
            return until_return

        return until_return

    def _ask_for_rewrite(self, frame: FrameType) -> None:
        """No size can notice a draw or `type(x)`, so the code that may hold one is instrumented."""
        code, swaps = frame.f_code, self.subject.swaps
        if not code.co_flags & CO_OPTIMIZED or is_instrumented(code):
            return
        if habits.fills_a_named_tuple(frame):
            return
        tracing, may_draw = active.get() is not None, self._may_draw(frame)
        is_slow = tracing and (contractions.calls_the_search(frame) or detours.may_need_one(frame))
        is_wanted = tracing and habits.may_notice_stand_ins(code)
        if not (may_draw or is_slow or self.subject.instruments_all or is_wanted):
            return
        if swaps.request(frame):
            # Otherwise the pass goes on, to find the other functions too.
            if may_draw or is_slow:
                self._end(Restart())
        elif tracing and habits.has_operands(code):
            self._end(Untraceable(f"the bytecode of {code.co_qualname} cannot be followed"))

    def _need_rewrite(self, frame: FrameType) -> None:
        """The code in `frame` is about to get an answer that it would not get in TorchScript."""
        if frames.is_model_code(frame.f_code):
            can_help = self.subject.swaps.request(frame)
            self._end(Restart() if can_help else Untraceable("TorchScript code cannot be traced"))

    def _may_draw(self, frame: FrameType) -> bool:
        names = frame.f_code.co_names
        if not habits.DRAWING_NAMES.isdisjoint(names):
            return True
        if self.outside.generators and not draws.METHOD_NAMES.isdisjoint(names):
            return True
        return any(draws.is_source(frame.f_globals.get(name)) for name in names)

    @contextmanager
    def _unseen_draws_noticed(self) -> Iterator[None]:
        """With no other thread to have moved a shared generator, a draw that we missed did.

        Beside other threads, even idle ones, a shared generator is never set.
        """
        shared, others = draws.GLOBAL_GENERATORS, _other_threads()
        states = before = list(map(draws.state_of, shared))
        try:
            if self.draws.trial and not others:
                before = [draws.state_of(draws.reseeded(g, self.draws.trial)) for g in shared]
            yield
        finally:
            moved = list(map(draws.state_of, shared)) != before
            for generator, state in zip(shared, states, strict=True):
                if (moved or self.draws.trial) and not others:
                    draws.restore(generator, state)
        were_idle = others == _other_threads() and not any(self._may_draw(f) for f, _ in others)
        if moved and were_idle and not self.subject.swaps.pending:
            self.draws.missed = self.subject.instruments_all
            self.subject.instruments_all = True
            self._ending = self._ending or (None if self.draws.missed else Restart())

    def within_reach(self, since: int) -> set[Holder]:
        """Of the model, and of the functions `entered` since."""
        unique = {id(holders): holders for holders in self.entered[since:]}
        return self._shared.union(*unique.values())

    def before_call(self, func: Any, args: Any, kwargs: dict[str, Any]) -> None:
        """Of a torch function on real tensors, which may change them without any op."""
        for tensor in written_by(func, args, kwargs):
            self.journal.protect(tensor)
        if func in _EXPOSING:
            self.journal.protect_elements(args[0])
        if func in AUTOGRAD:
            self.need_autograd()
            self._before_backward(tensors_in(args[0]))

    def _before_backward(self, roots: list[torch.Tensor]) -> None:
        nodes, seen = [root.grad_fn for root in roots], set()
        leaves = [*roots, *self.sandbox.tensors]
        while nodes:
            if (node := nodes.pop()) is not None and node not in seen:
                seen.add(node)
                nodes += [earlier for earlier, _ in node.next_functions]
                leaves += [node.variable] if hasattr(node, "variable") else []
        for leaf in leaves:
            if leaf.requires_grad:
                self.journal.protect(leaf)

    def _need_hooks(self) -> None:
        self.subject.adds_hooks = True
        self._end(Restart())

    def need_autograd(self) -> None:
        if not torch.is_grad_enabled() and not self.subject.uses_autograd:
            self.subject.uses_autograd = True
            self._end(Restart())


def _is_importing() -> bool:
    """Within a pass, only `_on_import` unsets both."""
    return active.get() is None and draws.drawing.get() is None


def _is_called_by_us(frame: FrameType) -> bool:
    return frame.f_back is not None and frames.is_ours(frame.f_back.f_code.co_filename)


@contextmanager
def collector_paused() -> Iterator[None]:
    """One full collection over torch's objects takes longer than most traces."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _other_threads() -> set[tuple[FrameType, int]]:
    """Where each one stands. A notebook always has some, which wait."""
    frames = sys._current_frames()
    del frames[threading.get_ident()]
    return {(frame, frame.f_lasti) for frame in frames.values()}
