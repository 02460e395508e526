"""Remembering the latest calls of whole models, for an error that surfaces after they return."""

from __future__ import annotations

import importlib.util
import sys
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from sizesolver.ir.structures import mapped

_MOST_CALLS = 8


class Sketch(NamedTuple):
    """A tensor's shape and dtype. The tensor itself would keep its memory and its graph alive."""

    shape: tuple[int, ...]
    dtype: Any


class LiveCall(NamedTuple):
    model: Any
    args: Any
    kwargs: Any


class Recorder:
    """While anyone is recording, it stands in for `nn.Module.__call__`, at no greater depth."""

    def __init__(self) -> None:
        self.calls: deque[LiveCall] = deque(maxlen=_MOST_CALLS)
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
        tensor, is_compiling, remember = (
            torch.Tensor,
            torch.compiler.is_compiling,
            self.calls.append,
        )
        busy = False

        def sketch(value: Any, place: Any = ()) -> Any:
            if isinstance(value, tensor):
                return value if value.is_nested else Sketch(value.shape, value.dtype)
            return value

        def __call__(self: Any, *args: Any, **kwargs: Any) -> Any:
            nonlocal busy
            call = self._compiled_call_impl or self._call_impl
            if busy or not (self._modules or self._parameters) or is_compiling():
                return call(*args, **kwargs)
            if kwargs or len(args) != 1 or type(args[0]) is not tensor:
                remember(LiveCall(self, *mapped(sketch, (args, kwargs), _is_opaque)))
            else:
                remember(LiveCall(self, (sketch(args[0]),), kwargs))
            busy = True
            try:
                return call(*args, **kwargs)
            finally:
                busy = False

        torch.nn.Module.__call__ = __call__

    def _remove(self) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)
        if self._original is not None:
            sys.modules["torch"].nn.Module.__call__, self._original = self._original, None
        self.calls.clear()


def _is_opaque(value: Any) -> bool:
    """Only what is surely quick and safe to rebuild is entered."""
    return type(value) not in (tuple, list, dict) or len(value) > 256


RECORDER = Recorder()
