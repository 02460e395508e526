"""Whether a call suits the model's signature."""

import inspect
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from torch import Tensor, nn

from sizesolver.errors import InputError
from sizesolver.frontends.exported.calls import declared_inputs, with_declared_dtypes
from sizesolver.frontends.exported.modules import is_exported
from sizesolver.frontends.loading.onnx.model import OnnxModel
from sizesolver.ir.call import InputSpec, arguments_of
from sizesolver.ir.call_syntax import parse_call, spelt_call
from sizesolver.spelling import one_line


def signature_of(model: Any) -> inspect.Signature:
    """That of `forward`; one that takes anything, where Python cannot tell."""
    if isinstance(model, OnnxModel):
        return model.signature
    with suppress(TypeError, ValueError):
        return inspect.signature(getattr(model, "forward", model))
    return inspect.signature(lambda *args, **kwargs: None)


def required(parameters: Iterable[inspect.Parameter]) -> list[inspect.Parameter]:
    """Those that a call has to give."""
    return [p for p in parameters if p.default is p.empty and p.kind not in _VARIADIC]


def parameter_names(model: Any, specs: Sequence[InputSpec]) -> list[str]:
    """What `forward` calls the argument that holds each input; empty where it has no name."""
    parameters = signature_of(model).parameters.values()
    names = dict(enumerate(p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD))
    places = [spec.place[0] if spec.place else index for index, spec in enumerate(specs)]
    return [spec.keyword or names.get(place, "") for spec, place in zip(specs, places, strict=True)]


def call_of(
    model: Any, shapes: Sequence[object], kwargs: Mapping[str, object] | None
) -> tuple[InputSpec, ...]:
    """The inputs of a call, as `model` takes them. A file gives those that are left out."""
    if isinstance(model, OnnxModel) and not shapes and isinstance(kwargs, Mapping):
        first = model.file.inputs[0]
        if kwargs and not {first.name, first.keyword} & {*kwargs}:
            shapes = [replace(model.completed(())[0], arguments=None)]
    return suited(model, parse_call(shapes, kwargs))


def suited(model: Any, specs: tuple[InputSpec, ...]) -> tuple[InputSpec, ...]:
    """`specs` as `forward` takes them, with its names for those that a shape alone cannot show."""
    if isinstance(model, OnnxModel):
        return model.completed(specs)
    if is_exported(model):
        specs = with_declared_dtypes(model, specs) if specs else declared_inputs(model)
    else:
        specs = _spread(model, specs)
    return tuple(
        replace(spec, parameter=name) if spec.within or spec.is_number else spec
        for spec, name in zip(specs, parameter_names(model, specs), strict=True)
    )


def _spread(model: Any, specs: tuple[InputSpec, ...]) -> tuple[InputSpec, ...]:
    """`specs`; as separate arguments if they come in one list, and `forward` cannot take a list."""
    if not specs or not _is_called_plainly(model):
        return specs
    signature, (args, kwargs) = signature_of(model), spelt_call(specs)
    is_one_list = len(args) == 1 and not kwargs and isinstance(args[0], tuple | list)
    first = next(iter(signature.parameters.values()), None)
    takes_a_tensor = isinstance(model, nn.Sequential) or (first and first.annotation is Tensor)
    problem = _problem(signature, args, kwargs)
    if is_one_list and (problem or takes_a_tensor) and not _problem(signature, args[0], {}):
        return parse_call(args[0])
    if problem:
        raise unsuitable(model, specs, problem)
    return specs


def unsuitable(model: Any, specs: Sequence[InputSpec], problem: object) -> InputError:
    """The usage error for a call that `forward` does not take."""
    signature = signature_of(model)
    bare = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    shown = one_line(signature.replace(parameters=bare, return_annotation=signature.empty), 240)
    given = {*parameter_names(model, specs), *arguments_of(specs).slots}
    needed = [p.name for p in required(bare)]
    name = next((n for n in [*needed, *signature.parameters] if n not in given), "NAME")
    return InputError(
        f"the inputs do not suit the model: {one_line(problem)}; it takes {shown}. Give a tensor "
        f'as -i "{name}:1,3,H,W", one in a dict as -i "{name}[key]:1,3,H,W", and a plain value as '
        f"--arg {name}=10 (in Python: one positional for each argument, kwargs= for keywords)"
    )


_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


def _is_called_plainly(model: Any) -> bool:
    """Whether nothing can change the arguments on their way to the function that shows them."""
    if isinstance(model, nn.Module):
        if model._forward_pre_hooks or type(model).__call__ is not nn.Module.__call__:
            return False
        model = model.forward
    return inspect.isroutine(model) and not hasattr(model, "__wrapped__")


def _problem(signature: inspect.Signature, args: Any, kwargs: Any) -> str | None:
    try:
        signature.bind(*args, **kwargs)
    except TypeError as error:
        return str(error).replace("missing a ", "missing 1 ")
    return None
