"""Where a `Fit` pickled by the first release looks for its classes, this one first."""

import sys

from sizesolver import budget
from sizesolver.commands.fit.fit import Fit
from sizesolver.ir import call

__all__ = ["Fit"]

sys.modules.update({"sizesolver.inputs.shapes": call, "sizesolver.solving.budget": budget})
