"""Where in the original model a node came from, as far as the program has recorded that."""

import re
from collections.abc import Callable
from functools import lru_cache
from types import FunctionType
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from sizesolver.ir.records import Source

_FRAME = re.compile(r'^\s*File "(.*)", line (\d+), in ', re.MULTILINE)
# The program may come from another machine, so its libraries are known by their names.
_NOT_THE_MODEL = re.compile(r"^<(eval_with_key|frozen)|(^|-packages[\\/])(torch|einops)[\\/]")
_BOOKKEEPING = (torch.SymInt, torch.SymBool, type(None))
_NO_MODULE = "_empty_nn_module_stack"


class Visit(NamedTuple):
    """One call of one of the original modules."""

    key: str  # tells it from other calls of that module
    path: str
    kind: str  # the qualified name of its class


def visits_of(node: Node) -> tuple[Visit, ...] | None:
    """Outermost first, without the model itself. None for a node that the exporter added."""
    stack = node.meta.get("nn_module_stack")
    if not stack or node.op == "call_module" or any(key.startswith(_NO_MODULE) for key in stack):
        return None
    if isinstance(node.meta.get("val"), _BOOKKEEPING) and source_of(node) is None:
        return None  # some releases lend these the stack of the first layer
    visits = (Visit(key, plain_path(path), _name_of(kind)) for key, (path, kind) in stack.items())
    return tuple({visit.path: visit for visit in visits if visit.path}.values())


def plain_path(path: str) -> str:
    """Without the wrappers of `torch.compile`."""
    return ".".join(part for part in path.split(".") if part != "_orig_mod")


def _name_of(kind: type | str) -> str:
    return kind if isinstance(kind, str) else f"{kind.__module__}.{kind.__name__}"


def source_of(node: Node) -> Source | None:
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    own = [Source(file, int(line)) for file, line in frames if not _NOT_THE_MODEL.search(file)]
    return own[-1] if own else None


_call = lambda function, args, kwargs: function(*args, **kwargs)  # noqa: E731 - all on one line


@lru_cache(maxsize=4096)
def caller_at(source: Source | None) -> Callable[..., Any]:
    """Calls a function from a frame on that line, which is where a pass looks for its place."""
    if source is None:
        return _call
    code = _call.__code__.replace(  # code objects that differ only in their files are equal
        co_filename=source.file, co_firstlineno=source.line, co_name=f"<node in {source.file}>"
    )
    return FunctionType(code, {})
