"""The translations, by family. Importing this package registers them."""

from sizesolver.frontends.onnx.ops import (
    elementwise,
    indexing,
    making,
    norms,
    products,
    recurrent,
    reductions,
    shaping,
)

__all__ = [
    "elementwise",
    "indexing",
    "making",
    "norms",
    "products",
    "recurrent",
    "reductions",
    "shaping",
]
