"""The size of a layer's output at each input size along one name."""

import math
from collections import defaultdict

from sizesolver.algebra.evaluate import evaluate
from sizesolver.commands.solve.plots.frame import Frame, TooDense
from sizesolver.engine.engine import Obstacle
from sizesolver.errors import InputError, UndecidedError
from sizesolver.sets.line import Line
from sizesolver.sets.region import Region
from sizesolver.spelling import did_you_mean, one_line, quoted

_MOST_STAIRS = 100_000


def layer_sizes(frame: Frame, layer: str, name: str, reach: int) -> dict[str, list[float]]:
    """For the axes that vary, their lengths from `name` = 1 on; NaN where a size fails earlier."""
    answer, subject = frame.answer, frame.answer.subject
    paths = ["output", *filter(None, subject.module_paths)]
    if layer not in paths:
        raise InputError(f"the model has no layer {quoted(layer)}{did_you_mean(str(layer), paths)}")
    reach = min(reach, frame.last_decided(name) or reach)
    if reach > _MOST_STAIRS:
        raise TooDense(f"a staircase is plotted up to {_MOST_STAIRS:,} only; lower up_to")
    domain = frame.cut(Region.box(answer.names, {name: Line.between(1, reach)}), [name])
    trace = answer.engine.trace(domain, watch={layer})
    if isinstance(trace, Obstacle):
        raise UndecidedError(f"cannot follow the size of {layer}: {trace.words}")
    results = trace.results if layer in subject.module_paths else trace.outputs
    lengths: dict[int, list[float]] = defaultdict(lambda: [math.nan] * reach)
    for result in results:  # of a module that is called again, the last call stands
        for size in frame.cut(result.region, [name]).axis(name):
            frame.check_time()
            for axis, dim in enumerate(result.shapes[0] if result.shapes else ()):
                lengths[axis][size - 1] = evaluate(dim, frame.anchor | {name: size})
    if not lengths:
        raise InputError(f"{one_line(layer)} gives no tensor at any {name} up to {reach}")
    varying = [axis for axis, row in lengths.items() if len({n for n in row if n > -1}) > 1]
    alike: dict[tuple[float, ...], list[str]] = defaultdict(list)
    for axis in varying or [max(lengths)]:
        alike[tuple(lengths[axis])].append(str(axis))
    return {
        f"{'axes' if axes[1:] else 'axis'} {', '.join(axes)}": list(row)
        for row, axes in alike.items()
    }
