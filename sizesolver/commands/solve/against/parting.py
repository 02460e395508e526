"""Where two models part, at a size at which their outputs have other shapes."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sizesolver.algebra.evaluate import evaluate
from sizesolver.algebra.expr import is_arbitrary
from sizesolver.ir.records import Dims, Site, Step

Shape = tuple[int | None, ...]  # None for a length that the data decides


class Stage(NamedTuple):
    shape: Shape
    site: Site | None  # the op that first gives it; None for an input


def shapes_at(shapes: Sequence[Dims], sizes: Mapping[str, int]) -> list[Shape]:
    return [tuple(None if is_arbitrary(n) else evaluate(n, sizes) for n in dims) for dims in shapes]


def stages_to(shape: Shape, step: Step | None, sizes: Mapping[str, int]) -> list[Stage]:
    """The shapes that a tensor has had, latest first, along each op's main operand."""
    stages: list[Stage] = []
    while step is not None:
        if stages and stages[-1].shape == shape:
            stages.pop()
        stages.append(Stage(shape, None if step.func is None else step.site))
        operands = zip(shapes_at(step.inputs, sizes), step.producers, strict=True)
        made = [(dims, producer) for dims, producer in operands if producer is not None]
        if not made:
            break
        shape, step = next((pair for pair in made if pair[0] == shape), made[0])
    return stages


def parting_sites(first: Sequence[Stage], second: Sequence[Stage]) -> list[Site | None]:
    """In each, the op after the last shape that both have had; without one, the last op."""
    places = [
        (one, two)
        for one, own in enumerate(first)
        for two, other in enumerate(second)
        if own.shape == other.shape
    ]
    common = min(places, key=sum, default=(1, 1))
    pairs = zip((first, second), common, strict=True)
    return [stages[place - 1].site if stages and place else None for stages, place in pairs]
