"""The translation of each ONNX op.

A translation takes the node and its inputs, with None for one that is left out, and returns a value
or a tuple of them. Where it raises NoRule, onnxruntime decides size by size.
"""

from collections.abc import Callable
from typing import Any, TypeVar

Translation = TypeVar("Translation", bound=Callable[..., Any])

TRANSLATIONS: dict[str, Callable[..., Any]] = {}


def translates(*ops: str) -> Callable[[Translation], Translation]:
    """For ops such as "Conv" and "com.microsoft.Gelu"."""

    def register(function: Translation) -> Translation:
        TRANSLATIONS.update(dict.fromkeys(ops, function))
        return function

    return register
