"""Remembering the latest calls of whole models, for an error that surfaces after they return."""

from __future__ import annotations

import importlib.util
import sys
import threading
import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

_MOST_CALLS = 3
_MOST_PARTS = 256


class Sketch(NamedTuple):
    """A tensor's shape and dtype. The tensor itself would keep its memory and its graph alive."""

    shape: tuple[int, ...]
    dtype: Any
    id: int


class LiveCall(NamedTuple):
    """A call as it began: `forward` may change its arguments."""

    model: weakref.ref[Any]
    args: Any
    kwargs: Any
    autocast: Any = None  # its dtype, if it was on


class Recorder:
    """While anyone is recording, it stands in for `nn.Module.__call__`, at no greater depth."""

    def __init__(self) -> None:
        self.calls: deque[LiveCall] = deque(maxlen=_MOST_CALLS)
        self._kept: deque[weakref.ref[Any]] = deque(maxlen=_MOST_CALLS)
        self._lock = threading.RLock()
        self._users = 0
        self._original: Any = None

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Torch is not imported for it, since a script may first want to set its environment."""
        with self._lock:
            self._users += 1
            if "torch" in sys.modules:
                self._install()
            elif self not in sys.meta_path:
                sys.meta_path.insert(0, self)
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._remove()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        """As a finder of modules, it waits for torch."""
        if name != "torch":
            return None
        sys.meta_path.remove(self)
        spec: Any = importlib.util.find_spec(name)
        if spec is not None:
            run = spec.loader.exec_module

            def run_and_install(module: Any) -> None:
                run(module)
                self._install()

            spec.loader.exec_module = run_and_install
        return spec

    def _install(self) -> None:
        torch = sys.modules["torch"]
        if self._original is not None or not self._users:
            return
        self._original = torch.nn.Module.__call__
        tensor, is_compiling = torch.Tensor, torch.compiler.is_compiling
        is_autocast, remember = torch.is_autocast_enabled, self.calls.append
        new: Any = tuple.__new__  # a named tuple's own constructor takes twice as long
        keep, busy = self._kept.append, False

        def sketch(value: Any, entered: set[int]) -> Any:
            """Only what is surely quick and safe to rebuild is entered, and only once."""
            kind = type(value)
            if issubclass(kind, tensor):
                return value if value.is_nested else Sketch(value.shape, value.dtype, id(value))
            if kind not in (tuple, list, dict) or len(value) > _MOST_PARTS:
                return value
            if id(value) in entered or len(entered) > _MOST_PARTS:
                return value
            entered.add(id(value))
            if kind is dict:
                return {key: sketch(part, entered) for key, part in value.items()}
            return kind([sketch(part, entered) for part in value])

        def record(model: Any, args: Any, kwargs: Any) -> LiveCall | None:
            try:
                device = "cpu" if is_autocast("cpu") else "cuda" if is_autocast() else None
                if len(args) == 1 and type(x := args[0]) is tensor and not x.is_nested:
                    args = (new(Sketch, (x.shape, x.dtype, id(x))),)
                else:
                    args = [sketch(value, set()) for value in args]
                kwargs = kwargs and {key: sketch(value, set()) for key, value in kwargs.items()}
                autocast = device and torch.get_autocast_dtype(device)
                call: LiveCall = new(LiveCall, (weakref.ref(model), args, kwargs, autocast))
            except Exception:  # such as a lazy tensor, which has no shape yet
                return None
            remember(call)
            return call

        def __call__(self: Any, /, *args: Any, **kwargs: Any) -> Any:
            nonlocal busy
            call = self._compiled_call_impl or self._call_impl
            if busy or not (self._modules or self._parameters) or is_compiling():
                return call(*args, **kwargs)
            recorded = record(self, args, kwargs)  # noqa: F841 (read from the traceback)
            busy = True
            try:
                output = call(*args, **kwargs)
            finally:
                busy = False
            if type(output) is tensor and output.requires_grad:
                # Its graph holds the weights anyway, so the model may live as long as it does.
                keep(weakref.ref(output, partial(_holding, self)))
            return output

        torch.nn.Module.__call__ = __call__

    def _remove(self) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)
        if self._original is not None:
            sys.modules["torch"].nn.Module.__call__, self._original = self._original, None
        self.forget()

    def forget(self) -> None:
        self.calls.clear()
        self._kept.clear()


def _holding(model: Any, reference: Any) -> None:
    """A weak reference lets go of its callback, and so of `model`, when its target dies."""


RECORDER = Recorder()
