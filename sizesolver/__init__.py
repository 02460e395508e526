"""Exactly which input sizes a PyTorch model accepts."""

import importlib
from typing import TYPE_CHECKING, Any

from sizesolver.errors import InputError, SizeSolverError, UndecidedError

if TYPE_CHECKING:
    from sizesolver.budget import Budget
    from sizesolver.commands.check.check import check
    from sizesolver.commands.check.diagnosis import Diagnosis
    from sizesolver.commands.design.design import design
    from sizesolver.commands.design.solutions import Designs, Solution
    from sizesolver.commands.explain.explain import explain
    from sizesolver.commands.fit.fit import Fit
    from sizesolver.commands.pick.pick import pick
    from sizesolver.commands.pick.picks import Pick, Picks
    from sizesolver.commands.solve.against.comparison import Comparison
    from sizesolver.commands.solve.answer import Answer
    from sizesolver.commands.solve.solve import solve
    from sizesolver.commands.summary.summary import Summary, summary
    from sizesolver.commands.tile.report import TilePlan
    from sizesolver.commands.tile.tile import tile
    from sizesolver.commands.tile.tiled import Tiled
    from sizesolver.frontends.loading.models import load
    from sizesolver.frontends.loading.onnx.model import OnnxModel
    from sizesolver.ir.call import Unknown, Value
    from sizesolver.rules.custom import register_rule
    from sizesolver.solver.size_set import SizeSet

# Imported on first use, so that `sizesolver --help` does not wait for torch.
_HOMES = {
    "Answer": "commands.solve.answer",
    "Budget": "budget",
    "Comparison": "commands.solve.against.comparison",
    "Designs": "commands.design.solutions",
    "Diagnosis": "commands.check.diagnosis",
    "Fit": "commands.fit.fit",
    "Pick": "commands.pick.picks",
    "Picks": "commands.pick.picks",
    "OnnxModel": "frontends.loading.onnx.model",
    "SizeSet": "solver.size_set",
    "Solution": "commands.design.solutions",
    "TilePlan": "commands.tile.report",
    "Tiled": "commands.tile.tiled",
    "tile": "commands.tile.tile",
    "Unknown": "ir.call",
    "Value": "ir.call",
    "explain": "commands.explain.explain",
    "Summary": "commands.summary.summary",
    "check": "commands.check.check",
    "design": "commands.design.design",
    "load_ipython_extension": "commands.explain.explain",
    "unload_ipython_extension": "commands.explain.explain",
    "load": "frontends.loading.models",
    "pick": "commands.pick.pick",
    "register_rule": "rules.custom",
    "solve": "commands.solve.solve",
    "summary": "commands.summary.summary",
}
_LOADING = ("check", "design", "load", "pick", "solve", "summary", "tile")

__all__ = [
    "Answer",
    "Budget",
    "Comparison",
    "Designs",
    "Diagnosis",
    "Fit",
    "InputError",
    "OnnxModel",
    "Pick",
    "Picks",
    "SizeSet",
    "SizeSolverError",
    "Solution",
    "Summary",
    "TilePlan",
    "Tiled",
    "UndecidedError",
    "Unknown",
    "Value",
    "check",
    "design",
    "explain",
    "load",
    "pick",
    "register_rule",
    "solve",
    "summary",
    "tile",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    found = getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name in _LOADING:
        from sizesolver.commands.explain.explain import explaining_loads
        from sizesolver.signals import heeding_handlers

        found = globals()[name] = heeding_handlers(explaining_loads(found))
        found.__module__ = __name__
    return found


def __dir__() -> list[str]:
    return __all__
