"""The translations, by family. Importing this package registers them."""

from sizesolver.frontends.onnx.ops import (
    convolutions,
    elementwise,
    indexing,
    making,
    norms,
    padding,
    pools,
    products,
    recurrent,
    reductions,
    resizing,
    shaping,
)

__all__ = [
    "convolutions",
    "elementwise",
    "indexing",
    "making",
    "norms",
    "padding",
    "pools",
    "products",
    "recurrent",
    "reductions",
    "resizing",
    "shaping",
]
