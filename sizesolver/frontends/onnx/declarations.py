"""Holding the shapes that a file declares against those that its nodes make.

onnxruntime believes them: it folds `Shape` nodes, fuses nodes, and lets tensors that are declared
alike share a buffer. Where a declaration is wrong, only a real run tells what comes of it.
"""

from __future__ import annotations

from collections.abc import Mapping

import onnx

from sizesolver.algebra.expr import Dim, is_arbitrary, product
from sizesolver.algebra.logic import eq
from sizesolver.frontends.loading.onnx.graph import DeclaredDims, Graph, Node, declared_dims
from sizesolver.frontends.loading.onnx.inputs import NO_NAMES
from sizesolver.frontends.onnx.values import Value, dims_of
from sizesolver.ir.context import Untraceable, holds
from sizesolver.spelling import quoted


def _are_equal(one: Dim, other: Dim) -> bool:
    return one == other or is_arbitrary(one) or is_arbitrary(other) or holds(eq(one, other))


class Declarations:
    """Those met on one path."""

    def __init__(self) -> None:
        self._sizes: dict[str, set[Dim]] = {}  # that each named axis has had
        self._numbers: dict[tuple[int, Dim], Node] = {}  # declared and made, if they may differ

    def note(self, declared: DeclaredDims, value: Value, maker: Node | None = None) -> None:
        """`maker` is None for an input, whose numbers are requirements."""
        if value is None or type(value) is list or len(dims := dims_of(value)) != len(declared):
            return
        for stated, size in zip(declared, dims, strict=True):
            if isinstance(stated, str):
                self._sizes.setdefault(stated, set()).add(size)
            elif maker and stated != size:
                self._numbers.setdefault((stated, size), maker)

    def hold_inputs(self, inputs: dict[str, DeclaredDims], given: Mapping[str, Value]) -> None:
        """Where two inputs have one name on the same axis, a reshape may read either."""
        firsts: dict[tuple[int, int | str], Dim] = {}
        for name, declared in inputs.items():
            self.note(declared, given[name])
            for axis, (stated, size) in enumerate(
                zip(declared, dims_of(given[name]), strict=False)
            ):
                first = firsts.setdefault((axis, stated), size)
                if stated not in NO_NAMES and not _are_equal(first, size):
                    raise _ambiguity(stated, name)

    def hold_numbers(self) -> None:
        """For the sizes still in play."""
        for (stated, size), maker in self._numbers.items():
            if not _are_equal(stated, size):
                raise Untraceable(
                    f"the file declares a size of {stated} where others occur, and onnxruntime"
                    f" trusts it, at {maker.site}"
                )
        self._numbers.clear()

    def hold_names(self, graph: Graph, values: dict[str, Value]) -> None:
        """A name with two meanings does harm if it makes tensors of two sizes look alike."""
        ambiguous = {
            name
            for name, (first, *others) in self._sizes.items()
            if name and not all(_are_equal(first, other) for other in others)
        }
        counts: dict[DeclaredDims, Dim] = {}
        for name, declared in _inferred(graph).items() if ambiguous else ():
            if name not in values or "" in declared or not (found := ambiguous & {*declared}):
                continue
            count = product(dims_of(values[name]))
            if not _are_equal(counts.setdefault(declared, count), count):
                raise _ambiguity(min(found), name)


def _ambiguity(axis: int | str, tensor: str) -> Untraceable:
    return Untraceable(
        f"the file calls axes of different sizes {quoted(axis)}, and onnxruntime takes them to be"
        f" equal, as in {quoted(tensor)}"
    )


def _inferred(graph: Graph) -> dict[str, DeclaredDims]:
    """The shapes of the inputs and the inner results, as onnxruntime sees them."""
    opsets = [onnx.helper.make_opsetid(*each) for each in graph.opsets.items()]
    model = onnx.helper.make_model(graph.proto, opset_imports=opsets)
    try:
        inferred = onnx.shape_inference.infer_shapes(model).graph
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
        inferred = graph.proto
    return declared_dims([*inferred.input, *inferred.value_info])
