"""Exactly which input sizes a PyTorch model accepts."""

import importlib
from typing import TYPE_CHECKING, Any

from sizesolver.errors import InputError, SizeSolverError, UndecidedError

if TYPE_CHECKING:
    from sizesolver.checking.check import check
    from sizesolver.checking.diagnosis import Diagnosis
    from sizesolver.designing.design import design
    from sizesolver.designing.solutions import Designs, Solution
    from sizesolver.fit import Fit
    from sizesolver.inputs.loading import load
    from sizesolver.rules.custom import register_rule
    from sizesolver.sets.size_set import SizeSet
    from sizesolver.solving.answer import Answer
    from sizesolver.solving.budget import Budget
    from sizesolver.solving.solve import solve
    from sizesolver.summarising.summary import Summary, summary

# Imported on first use, so that `sizesolver --help` does not wait for torch.
_HOMES = {
    "Answer": "solving.answer",
    "Budget": "solving.budget",
    "Designs": "designing.solutions",
    "Diagnosis": "checking.diagnosis",
    "Fit": "fit",
    "SizeSet": "sets.size_set",
    "Solution": "designing.solutions",
    "Summary": "summarising.summary",
    "check": "checking.check",
    "design": "designing.design",
    "load": "inputs.loading",
    "register_rule": "rules.custom",
    "solve": "solving.solve",
    "summary": "summarising.summary",
}

__all__ = [
    "Answer",
    "Budget",
    "Designs",
    "Diagnosis",
    "Fit",
    "InputError",
    "SizeSet",
    "SizeSolverError",
    "Solution",
    "Summary",
    "UndecidedError",
    "check",
    "design",
    "load",
    "register_rule",
    "solve",
    "summary",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
