"""A constructor that the user did not call must not write files, download or start anything."""

import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any

import torch

_OUTWARD = frozenset(
    {
        *("open", "os.mkdir", "os.remove", "os.rename", "os.rmdir", "os.truncate", "os.chdir"),
        *("os.link", "os.symlink", "os.chmod", "shutil.rmtree", "sqlite3.connect"),
        *("socket.connect", "socket.bind", "socket.sendto", "socket.getaddrinfo"),
        *("subprocess.Popen", "os.system", "os.fork", "os.exec", "os.posix_spawn"),
        *("_thread.start_new_thread", "_thread.start_joinable_thread", "builtins.input"),
    }
)
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT

_import_depth: ContextVar[int | None] = ContextVar("import_depth", default=None)  # if confined


class SideEffect(BaseException):
    """Not an Exception, so that a download is not tried again."""


@contextmanager
def confined() -> Iterator[None]:
    """Raises SideEffect before this thread reaches outside the process."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        raise SideEffect  # a collective would wait for the other ranks for ever
    _install_hook()
    token = _import_depth.set(_imports_under_way())
    writer = torch.serialization._open_zipfile_writer

    def open_writer(target: Any) -> Any:  # torch.save opens its file in C++, with no audit event
        if isinstance(target, str | os.PathLike):
            _audit("open", (target, "w", os.O_WRONLY))
        return writer(target)

    torch.serialization._open_zipfile_writer = open_writer  # type: ignore[assignment]
    try:
        yield
    finally:
        torch.serialization._open_zipfile_writer = writer
        _import_depth.reset(token)


@cache
def _install_hook() -> None:
    sys.addaudithook(_audit)  # Python has no way to remove it


def _audit(event: str, args: tuple[Any, ...]) -> None:
    # The hook outlives this module's globals when Python exits.
    if _OUTWARD is None or event not in _OUTWARD or (depth := _import_depth.get()) is None:
        return
    only_reads = event == "open" and not args[2] & _WRITING
    is_there = event == "os.mkdir" and Path(os.fsdecode(args[0])).is_dir()
    # An import runs only once, and one that is cut short leaves a broken package.
    if not (only_reads or is_there or _imports_under_way() > depth):
        raise SideEffect


def _imports_under_way() -> int:
    files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe()))
    return sum(file.startswith("<frozen importlib") for file in files)
