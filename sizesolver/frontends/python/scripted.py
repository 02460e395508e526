"""Following a `torch.jit.script` function through the Python that it was compiled from."""

from contextvars import ContextVar
from types import FunctionType
from typing import Any

import torch

from sizesolver.frontends.python import frames
from sizesolver.frontends.python.code_flow import steps_of
from sizesolver.frontends.python.running import current
from sizesolver.ir.tensor import ShapeTensor, tensors_in

_SCRIPT_FUNCTION = getattr(torch.jit, "ScriptFunction", None)
_TAKEN_AS_THEY_ARE: dict[str, Any] = {"Tensor": torch.Tensor, "int": int, "float": int | float}

is_inside: ContextVar[bool] = ContextVar("sizesolver_in_script", default=False)


def is_compiled(function: Any) -> bool:
    return type(function) is _SCRIPT_FUNCTION


def as_python(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    source = _source_of(function)
    if source is None or _may_compare_lists(source) or not _fits(function, args, kwargs):
        if ShapeTensor in map(type, tensors_in([args, kwargs])):  # it would see them as empty
            raise current().untraceable("a TorchScript function cannot be followed")
        return function(*args, **kwargs)
    if not is_inside.get():
        args, kwargs = _copied((args, kwargs))
    token = is_inside.set(True)
    try:
        return source(*args, **kwargs)
    except Exception as error:
        # Only an op fails alike in both languages, and TorchScript raises another kind for it.
        if frames.inside_try() or not current().is_failure(error):
            raise current().untraceable("a TorchScript function raises an exception") from error
        raise
    finally:
        is_inside.reset(token)


def _source_of(function: Any) -> FunctionType | None:
    """None for one from `torch.jit.trace`, which has the branches of its example built in."""
    source = getattr(function, "_torchdynamo_inline", None)
    if type(source) is not FunctionType:
        return None
    name = torch.jit._state._jit_caching_layer.get(source)
    return source if name == function.qualified_name else None


def _may_compare_lists(source: FunctionType) -> bool:
    """In TorchScript a shape is a list, so `x.shape == [1, 2]` can be true."""
    steps = steps_of(source.__code__)
    listing = {
        step.positions.lineno for step in steps if step.opname == "BUILD_LIST" and step.positions
    }
    return any(
        step.argval in ("==", "!=") and step.positions and step.positions.lineno in listing
        for step in steps
    )


def _fits(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """TorchScript converts or refuses an argument of another type."""
    types = {argument.name: str(argument.type) for argument in function.schema.arguments}
    given = dict(zip(types, args, strict=False)) | kwargs
    return all(
        isinstance(value, _TAKEN_AS_THEY_ARE.get(types.get(name, ""), object))
        for name, value in given.items()
    )


def _copied(value: Any) -> Any:
    """The caller does not see what TorchScript does to its lists and dicts."""
    if type(value) is dict:
        return {key: _copied(item) for key, item in value.items()}
    return type(value)(map(_copied, value)) if type(value) in (list, tuple) else value
