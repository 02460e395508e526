"""One rule per torch op: its output sizes and its conditions. Importing this registers them."""

import importlib
import pkgutil

from sizesolver.rules.api import all_of, any_of, choose, divides, eq, ne, new_tensor, require, shape

__all__ = ["all_of", "any_of", "choose", "divides", "eq", "ne", "new_tensor", "require", "shape"]

for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_family.name}")
