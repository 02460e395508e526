"""The call in MODEL text that made a model, kept so that it can be made with other arguments."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from torch import nn

from sizesolver.ir.structures import parts_of


class Construction(NamedTuple):
    factory: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]


_made_by: WeakKeyDictionary[nn.Module, Construction] = WeakKeyDictionary()


def recording(factory: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        made = factory(*args, **kwargs)
        # A module among the arguments is part of the model, and a second call might change it.
        given = [getattr(factory, "__self__", factory), args, kwargs]
        with suppress(TypeError, RecursionError):  # it has no hash, or an argument holds itself
            if isinstance(made, nn.Module) and not holds_module(given):
                _made_by[made] = Construction(factory, args, kwargs)
        return made

    return call


def construction_of(model: nn.Module) -> Construction | None:
    with suppress(TypeError):
        return _made_by.get(model)
    return None


def holds_module(value: Any) -> bool:
    return isinstance(value, nn.Module) or any(map(holds_module, (parts_of(value) or {}).values()))
