"""One rule per torch op: its sizes, conditions and moves. Importing this registers them."""

import importlib
import pkgutil

from sizesolver.algebra.logic import all_of, any_of, divides, eq, ne
from sizesolver.ir.context import choose, require
from sizesolver.ir.moves import Window
from sizesolver.ir.tensor import new_tensor, shape
from sizesolver.rules.links import BLEND, CAUSAL, MIX, SHUFFLE, broadcasts, follows, slide

__all__ = ["all_of", "any_of", "choose", "divides", "eq", "ne", "new_tensor", "require", "shape"]
__all__ += ["BLEND", "CAUSAL", "MIX", "SHUFFLE", "Window", "broadcasts", "follows", "slide"]

for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_family.name}")
