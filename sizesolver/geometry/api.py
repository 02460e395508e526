"""Questions about one path of a trace made with `record=True` and `merge=False`.

Sizes and layer parameters may both be formulas.
"""

from __future__ import annotations

from sizesolver.algebra.expr import Dim
from sizesolver.algebra.logic import Truth, all_of
from sizesolver.errors import InputError, UndecidedError
from sizesolver.geometry.borders import Borders
from sizesolver.geometry.fields import Fields
from sizesolver.geometry.graph import Graph
from sizesolver.ir.records import Result, Trace


def lossless_condition(trace: Trace, output: Result) -> Truth:
    """Within `output.region`: that the first and last row and column reach one of its tensors.

    This is asked of the first input, and of any other of its rank. Raises UndecidedError.
    """
    if not output.shapes:
        raise InputError("lossless needs a tensor, but the model returns none")
    graph = Graph.of_path(trace, output)
    first = graph.inputs[0]
    if not graph.spatial_axes(first):
        raise InputError(f"lossless needs spatial axes, and the shape {first.args[0]} has none")
    borders = Borders(graph, graph.steps, output.steps)
    inputs = [step for step in graph.inputs if len(step.outputs[0]) == len(first.outputs[0])]
    kept = [borders.kept(origin) for step in inputs for origin in graph.spatial_axes(step)]
    graph.facts.confirm()
    return all_of(*kept)


def receptive_field(trace: Trace, result: Result) -> tuple[Dim | float, ...] | None:
    """That of the first tensor of `result`, per spatial axis of the first input.

    `math.inf` is global, and None is unknown. Raises UndecidedError if it cannot be proved.
    """
    try:
        graph = Graph.of_path(trace, result)
    except UndecidedError:
        return None
    made = result.steps[0] if result.steps else None
    if made is None or graph.overwritten(made, graph.steps):
        return None
    fields = Fields(graph).of(made)
    graph.facts.confirm()
    widths = tuple(field.width for field in fields or () if field.width is not None)
    return widths if fields and len(widths) == len(fields) else None
