"""Indexing, and the bounds on index tensors that it relies on."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import assert_matches_torch
from tensor_cases import assert_agrees, axes, integers, offsets, shapes, tensors

ends = st.none() | offsets
slices = st.builds(slice, ends, ends, st.sampled_from([None, 1, 2, 3]))
indices = shapes(1, 2, st.sampled_from([2, 1, 2, 0])).flatmap(lambda dims: integers(dims, -2, 1))
entries = slices | st.integers(-2, 2) | st.sampled_from([None, ..., True, [0, 1]]) | indices
subscripts = st.lists(entries, max_size=4).map(tuple)


@settings(max_examples=300)
@given(tensors(2), subscripts)
def test_getitem(tensor, index):
    assert_agrees(lambda x, i: x[i], tensor, index)


def assign(tensor, index, value):
    tensor[index] = value
    return tensor


@settings(max_examples=200)
@given(shapes(2), subscripts, shapes(0, 3, st.integers(1, 2)))
def test_setitem(dims, index, value):
    assert_agrees(assign, torch.ones(dims), index, torch.ones(value))


@given(tensors(1, 2), axes, indices, tensors(1, 2))
def test_gather_and_scatter(tensor, axis, index, source):
    assert_agrees(torch.gather, tensor, axis, index.abs())
    assert_agrees(torch.index_select, tensor, axis, index.abs(), strides=False)
    assert_agrees(torch.scatter, tensor, axis, index.abs(), source, strides=False)


def change_a_view(x, n):
    x = x.clone()
    x[..., :1].add_(n)
    return x


STEPS = [
    lambda x, n: x + n,
    lambda x, n: n - x,
    lambda x, n: x * n,
    lambda x, n: x * float(n) + 1.0,
    lambda x, n: x * (n / 2),
    lambda x, n: x // n,
    lambda x, n: x % n,
    lambda x, n: x.abs(),
    lambda x, n: x.float(),
    lambda x, n: x / 2,
    lambda x, n: x.long(),
    lambda x, n: x.clamp(-2, n),
    lambda x, n: x.clamp(min=n),
    lambda x, n: x[..., n:],
    lambda x, n: x[..., ::2],
    lambda x, n: x[..., n],
    lambda x, n: x.flip(-1),
    lambda x, n: x.flatten(),
    lambda x, n: x.expand(2, *x.shape),
    lambda x, n: x[..., None] - x[..., None, :],
    lambda x, n: x * x.flip(-1),
    lambda x, n: (x >= n).long(),
    lambda x, n: (x != n).cumsum(-1),
    lambda x, n: torch.cat([x, x + n], -1),
    lambda x, n: x.max(),
    lambda x, n: x.sum(-1),
    change_a_view,
]


@settings(max_examples=300)
@given(offsets, st.integers(0, 6), st.lists(st.tuples(st.sampled_from(STEPS), offsets), max_size=4))
def test_bounds_hold_the_real_elements(start, length, steps):
    def build():
        x = torch.arange(start, start + length)
        for step, number in steps:
            x = step(x, number)
        return x

    assert_agrees(build, strides=False)


TABLE = torch.ones(7, 2)
POSITIONS = torch.arange(20).expand(1, -1)


def relative(x, clamp=lambda offsets: offsets):
    places = torch.arange(x.shape[0])
    return TABLE[clamp(places[:, None] - places[None, :]) + 3]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[3:-2],
        lambda x: x[-4::3],
        lambda x: x[: x.shape[0] - 5],
        lambda x: x[5 - x.shape[0] :],
        lambda x: x[-3],
        lambda x: x[2 * x.shape[0] - 6],
        lambda x: x[[0, 4]],
        lambda x: x[torch.tensor([True, False, True])],
        lambda x: x + TABLE[: x.shape[0], 0],
        lambda x: assign(x.clone(), x > 0, 0),
        lambda x: assign(torch.zeros(6), slice(1, None), x),
        lambda x: F.embedding(torch.arange(x.shape[0]), TABLE),
        lambda x: F.embedding(torch.arange(x.shape[0])[None, 1:] + 2, TABLE),
        lambda x: F.embedding(POSITIONS[:, 1 : x.shape[0] + 1], TABLE),
        lambda x: F.embedding(torch.ones_like(x, dtype=torch.long).cumsum(0), TABLE),
        lambda x: F.one_hot(torch.arange(x.shape[0]) // 2),
        lambda x: x.gather(0, torch.arange(4)),
        lambda x: F.embedding((torch.ones(x.shape[0]).cumsum(0) - 1).long(), TABLE),
        lambda x: TABLE[(torch.arange(x.shape[0]) * (x.shape[0] / x.shape[0]) * 2.0).long()],
        lambda x: x.masked_scatter(x > 0, x.flip(0)),
        lambda x: x.masked_scatter(torch.ones_like(x, dtype=torch.bool), TABLE[:3]),
        lambda x: TABLE.masked_scatter(torch.tensor([True, False]), x),
        lambda x: F.embedding_bag(torch.arange(x.shape[0])[None, 2:], TABLE),
        lambda x: F.embedding_bag(x.long(), TABLE, torch.tensor([0, 1, 4])),
        lambda x: F.embedding_bag(x.long(), TABLE, torch.arange(0, x.shape[0], 3), mode="max"),
        lambda x: x[torch.triu_indices(x.shape[0], x.shape[0], 1)[0]],
        lambda x: torch.tril_indices(x.shape[0], 4, 5 - x.shape[0]),
        lambda x: F.one_hot(torch.stack([torch.arange(x.shape[0] // 2)] * 2, -1), 3),
        relative,
        lambda x: relative(x, lambda offsets: offsets.clamp(-3, 3)),
        lambda x: relative(x, torch.abs),
    ],
)
def test_symbolic_sizes(function):
    assert_matches_torch(function, "L")


@given(st.integers(-1, 5), st.integers(-1, 5), offsets)
def test_triangle_indices(rows, columns, offset):
    assert_agrees(torch.tril_indices, rows, columns, offset)
    assert_agrees(torch.triu_indices, rows, columns, offset)


@given(tensors(0, 2), shapes(0, 2), st.booleans(), shapes(0, 2))
def test_masked_scatter(tensor, mask, picked, source):
    assert_agrees(torch.masked_scatter, tensor, torch.full(mask, picked), torch.ones(source))
