"""The `onnx` package's own test case for each op, as an oracle for output shapes."""

import numpy as np
import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases
from onnx_oracle import session_of

from sizesolver import InputError
from sizesolver.algebra.evaluate import evaluate
from sizesolver.algebra.expr import is_arbitrary
from sizesolver.engine.engine import Engine, Obstacle


def with_one_input(case):
    """The others become constants, and each axis of the first gets a name."""
    model, (first, *others) = onnx.ModelProto(), case.data_sets[0][0]
    model.CopyFrom(case.model)
    for info, value in zip(model.graph.input[1:], others, strict=True):
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), info.name))
    del model.graph.input[1:]
    for axis, dim in enumerate(model.graph.input[0].type.tensor_type.shape.dim):
        dim.dim_param = f"A{axis}"
    for output in model.graph.output:
        output.type.tensor_type.ClearField("shape")
    return model, first


def is_plain(case):
    inputs, outputs = case.data_sets[0]
    arrays = all(
        isinstance(v, np.ndarray | np.generic) and v.dtype.kind in "biuf"
        for v in [*inputs, *outputs]
    )
    return arrays and inputs and inputs[0].ndim and inputs[0].size


@pytest.mark.filterwarnings("ignore")
def test_output_shapes():
    wrong, followed, untraced = [], 0, []
    for case in filter(is_plain, collect_testcases()):
        model, first = with_one_input(case)
        try:
            real = session_of(model).run(None, {model.graph.input[0].name: first})
        except Exception:  # onnxruntime lacks the op, or the opset
            continue
        try:
            engine = Engine.of(model, ())
        except InputError:
            continue
        trace = engine.trace_at(first.shape)
        if isinstance(trace, Obstacle):
            untraced.append(f"{case.name}: {trace.words}")
            continue
        sizes, followed = dict(zip(engine.names, first.shape, strict=True)), followed + 1
        found = [
            [
                tuple(
                    n if is_arbitrary(d) else evaluate(d, sizes)
                    for d, n in zip(dims, (*r.shape, *dims), strict=False)
                )
                for dims, r in zip(end.shapes, real, strict=True)
            ]
            for end in trace.outputs
        ]
        if [output.shape for output in real] not in found:
            wrong.append((case.name, found or trace.cuts[-1].reason))
    print(followed, "followed;", *untraced, sep="\n")
    assert not wrong, str(wrong)
    assert [words for words in untraced if "a bug" in words] == []
    assert followed > 3 * len(untraced)
