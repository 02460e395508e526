"""Holding answers for small ONNX graphs against onnxruntime, at every size in a range."""

import itertools

import numpy as np
import onnx
import onnxruntime

from sizesolver import solve
from sizesolver.algebra.evaluate import evaluate
from sizesolver.algebra.expr import is_arbitrary


def model_of(inputs, body, *, opset=18, outputs="y", weights=None, functions=""):
    """From ONNX's text format. `weights` maps names to arrays, or to the shapes of float ones."""
    imports = f'["" : {opset}, "com.microsoft" : 1, "local" : 1]'
    declared = ", ".join(f"float {name}" for name in outputs.split())
    model = onnx.parser.parse_model(
        f"<ir_version: 10, opset_import: {imports}> g ({inputs}) => ({declared}) {{ {body} }}"
        + functions
    )
    for output in model.graph.output:
        output.ClearField("type")
    for name, value in (weights or {}).items():
        array = np.ones(value, np.float32) if isinstance(value, tuple) else np.asarray(value)
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    for index, node in enumerate(model.graph.node):
        node.name = node.name or f"{node.op_type}_{index}"
    return model


def session_of(model):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])


def real_shapes(session, specs, sizes):
    """None where onnxruntime raises. Inputs are all ones, so nothing is masked out."""
    feeds = {
        declared.name: np.array(spec.at(sizes)[0])
        if spec.is_number
        else np.ones(spec.at(sizes), spec.dtype)
        for declared, spec in zip(session.get_inputs(), specs, strict=True)
    }
    try:
        return [output.shape for output in session.run(None, feeds)]
    except Exception:
        return None


def differences(answer, session, points):
    """The sizes at which the verdict, or an output's shape, is not onnxruntime's."""
    found = []
    for point in points:
        sizes = dict(zip(answer.names, point, strict=True))
        real = real_shapes(session, answer.inputs, sizes)
        trace = answer.selection.trace
        ends = [end.shapes for end in trace.outputs if point in end.region]
        is_open = any(not cut.certain and point in cut.lost for cut in trace.cuts)
        if real is None:
            is_right = not ends
        else:
            is_right = any(_fits(real, shapes, sizes) for shapes in ends) or (is_open and not ends)
        if not is_right:
            found.append(
                (point, real, [[[evaluate(d, sizes) for d in s] for s in e] for e in ends])
            )
    return found


def _fits(real, shapes, sizes):
    return [len(shape) for shape in real] == [len(dims) for dims in shapes] and all(
        is_arbitrary(dim) or evaluate(dim, sizes) == size
        for shape, dims in zip(real, shapes, strict=True)
        for size, dim in zip(shape, dims, strict=True)
    )


def proved(model, *shapes, up_to=12):
    """The answer, once it is proved and agrees with onnxruntime at all sizes up to `up_to`."""
    answer = solve(model, *shapes, verify=False)
    assert answer.exact, answer.obstacle
    points = itertools.product(range(1, up_to + 1), repeat=len(answer.names))
    found = differences(answer, session_of(model), points)
    assert not found, found[:4]
    return answer
