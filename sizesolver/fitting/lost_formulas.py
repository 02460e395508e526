"""Output axes whose formulas a trace of one size loses, but the answer's own trace can restore.

That happens where the model uses a size as a plain number, or keeps a cache by size.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING

from sizesolver.algebra.evaluate import evaluate, substitute
from sizesolver.algebra.expr import Dim, Expr, Symbol
from sizesolver.errors import UndecidedError
from sizesolver.fitting.axes import shared_name
from sizesolver.fitting.cropping import WAY_OUT, Follower, Layout
from sizesolver.inputs.shapes import InputSpec
from sizesolver.solver import search
from sizesolver.trace.records import Dims

if TYPE_CHECKING:
    from sizesolver.solving.answer import Answer

_MOST_SAMPLES = 64

Sample = tuple[dict[str, int], list[Dims]]


def samples_of(answer: Answer) -> list[Sample]:
    """Valid sizes, spread over those that were checked, with the output shapes at each."""
    outputs = answer.narrowing.trace.outputs
    return [
        (sizes, output.shapes)
        for output in outputs[:: len(outputs) // _MOST_SAMPLES + 1]
        for sizes in search.samples(output.region & answer.sizes.region)
    ]


def with_solved_axes(
    layout: Layout, spec: InputSpec, growing: Collection[str], solved: list[Dims]
) -> Layout:
    """Take the formulas from `solved`, the output shapes on this path for all sizes."""

    def formula(index: int, axis: int, name: str) -> Dim | None:
        dim = solved[index][axis]
        if isinstance(dim, Expr) and dim.names == {shared_name(name)}:
            return substitute(dim, {Symbol(shared_name(name)): Symbol(name)})
        return None

    return _restored(layout, spec, growing, formula) if _alike(layout, solved) else layout


def with_measured_axes(
    layout: Layout, spec: InputSpec, growing: Collection[str], samples: Sequence[Sample]
) -> Layout:
    """Take the formulas from what the outputs were at the sizes that were checked."""
    alike = [sample for sample in samples if _alike(layout, sample[1])]

    def formula(index: int, axis: int, name: str) -> Dim | None:
        pairs = {(s[shared_name(name)], evaluate(shapes[index][axis], s)) for s, shapes in alike}
        varies = len({length for _, length in pairs}) > 1
        return _line_through(sorted(pairs), name) if varies else None

    return _restored(layout, spec, growing, formula)


def _alike(layout: Layout, shapes: list[Dims]) -> bool:
    return list(map(len, layout.shapes)) == list(map(len, shapes))


def _restored(
    layout: Layout,
    spec: InputSpec,
    growing: Collection[str],
    formula: Callable[[int, int, str], Dim | None],
) -> Layout:
    """Ask for the formula of each constant axis that stands where a padded one does."""
    shapes, followers = list(map(list, layout.shapes)), list(map(list, layout.followers))
    padded = [(i, d) for i, d in enumerate(spec.dims) if isinstance(d, str)]
    for index, dims in enumerate(shapes):
        for axis, name in padded if len(dims) == len(spec.dims) else ():
            wanted = shared_name(name) in growing and isinstance(dims[axis], int)
            if wanted and isinstance(found := formula(index, axis, name), Expr):
                dims[axis] = found
                followers[index].append(Follower(axis, name, found))
    return Layout(list(map(tuple, shapes)), followers)


def _line_through(pairs: Sequence[tuple[int, int]], name: str) -> Dim:
    (size, length), (last_size, last_length) = pairs[0], pairs[-1]
    run, rise = last_size - size, last_length - length
    if (
        len(pairs) > 2
        and rise > 0
        and all((s - size) * rise == (n - length) * run for s, n in pairs)
    ):
        return (Symbol(name) - size) * rise // run + length
    raise UndecidedError(
        f"cannot tell how to crop the output, which follows {shared_name(name)} by no known "
        f"formula; {WAY_OUT}"
    )
