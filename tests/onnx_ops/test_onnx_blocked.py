"""Files that onnxruntime has optimised fully, so that their nodes work on blocks of channels."""

import itertools

import pytest

pytest.importorskip("onnxruntime")

import numpy as np
import onnx
import onnxruntime
from onnx_oracle import differences, model_of, session_of

from sizesolver import solve

WEIGHTS = {"stem": (32, 3, 3, 3), "narrow": (20, 32, 1, 1), "each": (20, 1, 2, 2)}
WEIGHTS |= {"same": (32, 32, 3, 3), "twice": np.float32([1, 1, 2, 2])}
NEAREST = 'coordinate_transformation_mode="asymmetric", nearest_mode="floor"'


@pytest.fixture
def optimised(tmp_path):
    def saved(body):
        body = "a = Conv<strides=[2,2]>(x, stem)  " + body
        options, path = onnxruntime.SessionOptions(), tmp_path / "optimised.onnx"
        options.log_severity_level, options.optimized_model_filepath = 4, str(path)
        model = model_of("float[1,3,H,W] x", body, weights=WEIGHTS)
        onnxruntime.InferenceSession(model.SerializeToString(), options)
        if not any(node.domain.endswith("nchwc") for node in onnx.load(path).graph.node):
            pytest.skip("this processor has no kernels for blocks")
        return path

    return saved


@pytest.mark.parametrize(
    "body",
    [
        "b = Conv(a, narrow)  y = Transpose<perm=[0,2,3,1]>(b)",
        "b = Conv(a, narrow)  c = Neg(b)  y = Conv<group=20>(c, each)",
        "b = Conv<strides=[2,1], pads=[1,1,1,1]>(a, same)  y = Add(a, b)",
        "b = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1]>(a)  y = GlobalAveragePool(b)",
        f"b = Resize<{NEAREST}>(a, , twice)  y = Conv(b, same)",
    ],
)
def test_against_onnxruntime(optimised, body):
    answer = solve(path := optimised(body))
    assert answer.exact, answer.obstacle
    assert not differences(answer, session_of(path), itertools.product(range(1, 10), repeat=2))


def test_an_empty_pool_does_not_end_the_process(optimised):
    answer = solve(optimised("y = MaxPool<kernel_shape=[3,3], strides=[2,2]>(a)"))
    assert answer.exact
    assert [size for size in range(1, 8) if (size, size) in answer.sizes] == [5, 6, 7]
