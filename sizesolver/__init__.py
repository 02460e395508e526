"""Exactly which input sizes a PyTorch model accepts."""

import importlib
from typing import TYPE_CHECKING, Any

from sizesolver.errors import InputError, SizeSolverError, UndecidedError

if TYPE_CHECKING:
    from sizesolver.fit import Fit
    from sizesolver.inputs.loading import load
    from sizesolver.sets.size_set import SizeSet
    from sizesolver.solving.answer import Answer
    from sizesolver.solving.budget import Budget
    from sizesolver.solving.solve import solve

# Imported on first use, so that `sizesolver --help` does not wait for torch.
_HOMES = {
    "Answer": "solving.answer",
    "Budget": "solving.budget",
    "Fit": "fit",
    "SizeSet": "sets.size_set",
    "load": "inputs.loading",
    "solve": "solving.solve",
}

__all__ = [
    "Answer",
    "Budget",
    "Fit",
    "InputError",
    "SizeSet",
    "SizeSolverError",
    "UndecidedError",
    "load",
    "solve",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
