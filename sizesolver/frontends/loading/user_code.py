"""Run the user's Python as a guest: it sees a fresh script's world and leaves ours as it was."""

import ast
import contextlib
import importlib
import sys
import sysconfig
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType

import torch

from sizesolver.dispatch import private_draws
from sizesolver.errors import InputError, SizeSolverError
from sizesolver.frontends.loading.script_view import one_script_at_a_time, script_view
from sizesolver.spelling import did_you_mean, one_line, printable

_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_NEVER_THE_CAUSE = (str(Path(torch.__file__).parent), str(Path(__file__).parents[2]), "<")

# Modules that the last model file imported from beside itself.
_siblings: set[str] = set()


@contextlib.contextmanager
def running(name: str, folders: Sequence[Path] = ()) -> Iterator[None]:
    """Run code with no arguments, `folders` importable and its printing sent to stderr."""
    try:
        with script_view(name, list(map(str, folders)), [str(Path.cwd())]), private_draws():
            yield
    except SizeSolverError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(printable(f"cannot load {one_line(name)}: {_describe(error)}")) from error


@contextlib.contextmanager
def imported_file(file: Path) -> Iterator[ModuleType]:
    """Import a file afresh. It can import its siblings until the block ends."""
    location = file.resolve()
    root, package = location.parent, list[str]()
    while (root / "__init__.py").is_file() and root != root.parent:
        root, package = root.parent, [root.name, *package]
    folders = [location.parent, root]

    module = ModuleType(f"__{file.stem.replace('.', '_')}_model__")
    module.__file__, module.__package__ = str(location), ".".join(package)
    if not package or any("." in folder for folder in package):
        # A folder such as v1.0 has no name to import by, so the file stands in as the package.
        module.__package__, module.__path__ = module.__name__, [str(location.parent)]
    with one_script_at_a_time, _fresh_siblings(folders), running(str(file), folders):
        sys.modules[module.__name__] = module
        tree = ast.parse(location.read_bytes(), location)
        exec(compile(tree, location, "exec", dont_inherit=True), vars(module))
        yield module
        _import_late_siblings(tree, folders)


@contextlib.contextmanager
def _fresh_siblings(folders: Sequence[Path]) -> Iterator[None]:
    """Another folder's `blocks.py`, or an edited one, must not be served from the cache."""
    while _siblings:
        sys.modules.pop(_siblings.pop(), None)
    before = set(sys.modules)
    try:
        yield
    finally:
        _siblings.update(name for name in set(sys.modules) - before if _lives_in(name, folders))


def _import_late_siblings(tree: ast.Module, folders: Sequence[Path]) -> None:
    """Import now what a `forward` will import later, when its folder is off the path."""
    functions = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]
    for node in (node for function in functions for node in ast.walk(function)):
        names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        names += [node.module] if isinstance(node, ast.ImportFrom) and node.module else []
        for name in names:
            top = name.partition(".")[0]
            if any((f / f"{top}.py").is_file() or (f / top).is_dir() for f in folders):
                with contextlib.suppress(Exception, SystemExit):  # forward may never need it
                    importlib.import_module(name)


def _lives_in(name: str, folders: Sequence[Path]) -> bool:
    file = getattr(sys.modules.get(name), "__dict__", {}).get("__file__") or ""
    top = name.partition(".")[0]
    if top != name and top.endswith("_model__"):
        return True
    return not file.startswith(_INSTALLED) and any(
        Path(file) == folder / f"{top}.py" or Path(file).is_relative_to(folder / top)
        for folder in folders
    )


def _describe(error: BaseException) -> str:
    if isinstance(error, SyntaxError) and error.filename:
        return f"{type(error).__name__}: {error.msg} ({Path(error.filename).name}:{error.lineno})"
    frames = traceback.extract_tb(error.__traceback__)
    frames[:] = [f for f in frames if not f.filename.startswith(_NEVER_THE_CAUSE)]
    frames[:] = [f for f in frames if not f.filename.startswith(_INSTALLED[0]) or _in_library(f)]
    blamed = [frame for frame in frames if not _in_library(frame)] or frames
    place = f" ({Path(blamed[-1].filename).name}:{blamed[-1].lineno})" if blamed else ""
    if isinstance(error, SystemExit):
        return (
            f"it exits with {one_line(repr(error.code))}{place}; "
            'move script code under `if __name__ == "__main__":`'
        )
    hint = ""
    if isinstance(error, AttributeError) and error.name:
        hint = did_you_mean(error.name, dir(error.obj))
    return f"{type(error).__name__}: {one_line(error)}{place}{hint}"


def _in_library(frame: traceback.FrameSummary) -> bool:
    return frame.filename.startswith(_INSTALLED[1:])
