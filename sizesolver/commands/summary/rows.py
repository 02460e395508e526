"""The rows of a summary, as data."""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, TypeAlias

from sizesolver.algebra.expr import Dim, Expr
from sizesolver.algebra.printing import formula, to_sympy
from sizesolver.geometry.fields import Field
from sizesolver.ir.records import Dims

Ends: TypeAlias = "tuple[Dim, Dim] | None"  # dropped at the start and at the end; None is unknown


@dataclass(frozen=True, repr=False)
class Row:
    """One input, one call of a module, or one function call between modules.

    Numbers are ints; those that depend on a size name are sympy expressions.

    Attributes:
        path: The module's path. A function has brackets, as in `layer1.0.add()`.
        kind: The module's class, or "input" or "function".
        depth: 1 for the model's own layers, 2 for theirs, and so on.
        params: The number of parameters, those of its sub-modules included.
        shared: Whether earlier rows have counted all of those parameters.
        failed: Whether the size fails in this layer, which then has no shape.
        memory: The bytes of the model's peak that are its weights, or tensors that it made.
        flops: Those of this call, and in train mode of its backward pass. Both are None if unknown.
        node: The name of the node, where the row is one node of an ONNX model. Its `kind` is then
            the op, and that of a module with several nodes is "module".
    """

    path: str
    kind: str
    depth: int
    dims: tuple[Dims, ...]
    params: int = 0
    shared: bool = False
    fields: tuple[Field, ...] = ()
    ends: tuple[Ends, ...] = ()
    failed: bool = False
    memory: int | None = None
    flops: int | None = None
    node: str = ""

    @property
    def shapes(self) -> list[tuple[Any, ...]]:
        """Of every tensor that the layer returns."""
        return [tuple(map(public, dims)) for dims in self.dims]

    @property
    def shape(self) -> tuple[Any, ...] | None:
        """Of the first tensor that the layer returns."""
        return tuple(map(public, self.dims[0])) if self.dims else None

    @property
    def receptive_field(self) -> tuple[Any, ...]:
        """Per spatial axis of the input: `math.inf` is global, and None is unknown."""
        return tuple(public(field.width) for field in self.fields)

    @property
    def stride(self) -> tuple[Any, ...]:
        """Input positions from one output position to the next; None if global or unknown."""
        return tuple(public(field.stride) for field in self.fields)

    @property
    def dropped(self) -> tuple[Any, ...]:
        """Per spatial axis, the border positions of the layer's input that it never reads."""
        return totals(self.ends)

    def to_dict(self) -> dict[str, Any]:
        return {
            "path": self.path,
            "kind": self.kind,
            "depth": self.depth,
            "shapes": [list(map(plain, dims)) for dims in self.dims],
            "params": self.params,
            "shared": self.shared,
            "receptive_field": [plain(field.width) for field in self.fields],
            "stride": [plain(field.stride) for field in self.fields],
            "dropped": ends_data(self.ends),
            "failed": self.failed,
            "memory": self.memory,
            "flops": self.flops,
            **({"node": self.node} if self.node else {}),
        }

    def __repr__(self) -> str:
        return (
            f"Row({self.path!r}, shape={self.dims[0] if self.dims else None}, "
            f"params={self.params}, receptive_field={tuple(f.width for f in self.fields)})"
        )


def public(value: Any) -> Any:
    return to_sympy(value) if isinstance(value, Expr) else value


def totals(ends: tuple[Ends, ...]) -> tuple[Any, ...]:
    return tuple(pair and public(pair[0] + pair[1]) for pair in ends)


def plain(value: Any) -> Any:
    """What JSON can hold."""
    if isinstance(value, Expr):
        return formula(value)
    return "global" if value == math.inf else float(value) if type(value) is Fraction else value


def ends_data(ends: tuple[Ends, ...]) -> list[dict[str, Any] | None]:
    return [pair and {"start": plain(pair[0]), "end": plain(pair[1])} for pair in ends]
