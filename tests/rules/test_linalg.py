from functools import partial

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from layer_cases import few, near, shapes, tensor_near
from oracle import assert_call_matches_torch, assert_matches_torch
from torch import linalg


@st.composite
def matrices(draw):
    """Stacks of identity matrices, mostly square, so that only their size can be at fault."""
    size = draw(few)
    dims = draw(near([*draw(shapes(0, 2)), size, size]))
    return torch.eye(*dims[-2:]).expand(dims).contiguous()


@pytest.mark.parametrize(
    "function",
    [
        linalg.inv,
        linalg.cholesky,
        linalg.det,
        linalg.slogdet,
        linalg.eigh,
        linalg.eigvalsh,
        linalg.svd,
        partial(linalg.svd, full_matrices=False),
        torch.svd,
        partial(torch.svd, compute_uv=False),
        linalg.svdvals,
        linalg.qr,
        partial(linalg.qr, mode="complete"),
        partial(linalg.qr, mode="r"),
        linalg.pinv,
        linalg.matrix_exp,
        partial(linalg.matrix_power, n=2),
    ],
)
@settings(max_examples=20)
@given(matrix=matrices())
def test_one_matrix(function, matrix):
    assert_call_matches_torch(function, matrix)


@pytest.mark.parametrize("solver", [linalg.solve, partial(linalg.solve_triangular, upper=True)])
@given(data=st.data(), matrix=matrices())
def test_solvers(solver, data, matrix):
    rows = matrix.shape[:-1]
    sides = data.draw(tensor_near(*rows) | tensor_near(*rows, 2) | tensor_near(rows[-1]))
    assert_call_matches_torch(solver, matrix, sides)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("cross", [linalg.cross, torch.cross])
@given(left=tensor_near(2, 3), right=tensor_near(2, 3) | tensor_near(3))
def test_cross(cross, left, right):
    assert_call_matches_torch(cross, left, right)


def test_all_sizes():
    assert_matches_torch(linalg.det, "2,A,B", upto=4)
    assert_matches_torch(lambda x: linalg.svd(x, full_matrices=False).Vh, "2,A,B", upto=4)
