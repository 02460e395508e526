import operator

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from oracle import assert_matches_torch
from releases import needs_free_strides
from tensor_cases import assert_agrees, laid_out, shapes, tensors

from sizesolver import solve

dtypes = st.sampled_from([torch.float32, torch.float64, torch.int64, torch.int32, torch.bool])
operands = st.builds(torch.ones, shapes(0, 2, st.integers(0, 2)), dtype=dtypes)
OPERATORS = "add sub mul truediv floordiv mod pow and_ or_ xor lshift eq lt iadd imul itruediv iand"


@given(st.sampled_from(OPERATORS.split()), operands, operands | st.sampled_from([2, 0.5, True]))
def test_operators_broadcast_and_promote(name, tensor, other):
    assert_agrees(getattr(operator, name), tensor.clone(), other)
    assert_agrees(lambda x, y: getattr(operator, name)(y, x), tensor, other)


@given(st.data(), shapes(2, 4, st.integers(1, 3)))
def test_result_layout_follows_the_operands(data, dims):
    smaller = [data.draw(st.sampled_from([size, 1])) for size in dims]
    one, other = data.draw(laid_out(dims)), data.draw(laid_out(smaller))
    assert_agrees(torch.add, one, other)
    assert_agrees(torch.mul, other, one)
    assert_agrees(lambda x, y: x.add_(y), one, other.clone())
    assert_agrees(lambda x, y: x.masked_fill(y > 0, 1), one, other)
    assert_agrees(lambda x, y: torch.where(y > 0, x, 0), one, other)


@pytest.mark.parametrize(
    "function",
    [
        F.relu,
        F.gelu,
        F.logsigmoid,
        F.dropout,
        F.dropout2d,
        torch.clone,
        torch.zeros_like,
        lambda x: x.softmax(1),
        lambda x: x.double(),
        lambda x: x.contiguous(),
        lambda x: x.is_contiguous(),
        lambda x: x.to(memory_format=torch.channels_last),
        lambda x: torch.view_as_real(x.cfloat()),
        lambda x: x.cfloat().imag,
    ],
)
@given(tensors())
def test_unary_ops_and_casts(function, tensor):
    assert_agrees(function, tensor)


@pytest.mark.parametrize(
    ("function", "inputs"),
    [
        (torch.add, ["A,3", "B,1"]),
        (lambda x, y: x.clone().mul_(y), ["A", "B"]),
        (lambda x: (x.t().sum(0, keepdim=True) + x.t()).view(-1), ["H,W"]),
        (lambda x: (x.t() + x).view(-1), ["H,W"]),
        (lambda x: x[::2] + x[1::2], ["L"]),
        (lambda x: x[2:] * torch.ones(3), ["L"]),
        (lambda x: x[:1].expand(x.shape[0] - 3).add_(1), ["L"]),
        (lambda x: x // (x.shape[0] - 3), ["L:long"]),
        (lambda x: x / x.shape[0] ** 0.5, ["L"]),
        (lambda x: x[:3] if x.t().is_contiguous() else x, ["H,W"]),
        pytest.param(lambda x: torch.view_as_complex(x[:, :2]), ["H,W"], marks=needs_free_strides),
    ],
)
def test_symbolic_sizes(function, inputs):
    assert_matches_torch(function, *inputs, upto=6)


def test_the_conjugate_of_a_real_tensor_is_that_tensor():
    def forward(x):
        y = x + 1
        y.conj().t_()
        return y @ torch.ones(2)

    assert list(solve(forward, "H,3", verify=False).sizes) == [2]
