"""Ops that move, repeat, join, cut or reduce axes."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import assert_matches_torch
from tensor_cases import assert_agrees, axes, laid_out, offsets, shapes, sizes, tensors

CALLS = {
    "transpose": lambda x, a, n: x.transpose(a, n % 3),
    "movedim": lambda x, a, n: x.movedim(a, n % 3),
    "squeeze": lambda x, a, n: (x.squeeze(), x.squeeze(a)),
    "unsqueeze_": lambda x, a, n: x.detach().unsqueeze_(a),
    "select": lambda x, a, n: x.select(a, n),
    "narrow": lambda x, a, n: x.narrow(a, n, 2),
    "expand": lambda x, a, n: x.expand(2, n, -1, a),
    "repeat": lambda x, a, n: (x.tile(a, 2), x.repeat(n, 1, 2)),
    "repeat_interleave": lambda x, a, n: x.repeat_interleave(abs(n), a),
    "unfold": lambda x, a, n: x.unfold(a, n if torch.__version__ >= "2.9" else abs(n), 2),
    "flip": lambda x, a, n: x.flip(a),
    "roll": lambda x, a, n: x.roll(n, a),
    "rot90": lambda x, a, n: x.rot90(n, (a, 0)),
    "diagonal": lambda x, a, n: x.diagonal(n, a, 0),
    "diag_embed": lambda x, a, n: x.diag_embed(n, a, 0),
    "diff": lambda x, a, n: x.diff(n, a),
    "split": lambda x, a, n: x.split(n, a),
    "chunk": lambda x, a, n: x.chunk(n, a),
    "tensor_split": lambda x, a, n: (x.tensor_split([1, n], a), x.tensor_split(n, a)),
    "unbind": lambda x, a, n: x.unbind(a),
    "stack": lambda x, a, n: torch.stack([x, x], a),
    "sum": lambda x, a, n: (x.sum(a), x.mean((a, 0), keepdim=True)),
    "max": lambda x, a, n: (x.max(a), x.amin(a, True), x.argmax(a)),
    "norm": lambda x, a, n: x.norm(n, a),
    "topk": lambda x, a, n: x.topk(n, a),
    "kthvalue": lambda x, a, n: x.kthvalue(n, a),
    "sort": lambda x, a, n: x.sort(a),
    "cumsum": lambda x, a, n: x.cumsum(a),
}


@pytest.mark.parametrize("name", CALLS)
@settings(max_examples=40)
@given(tensors(1), axes, offsets)
def test_plain_sizes(name, tensor, axis, number):
    assert_agrees(lambda x: CALLS[name](x, axis, number), tensor)


@given(st.data(), shapes(1), axes)
def test_cat(data, dims, axis):
    other = list(dims)
    other[data.draw(axes) % len(dims)] = data.draw(sizes)
    parts = [data.draw(laid_out(own)) for own in (dims, data.draw(st.sampled_from([other, [0]])))]
    assert_agrees(lambda *tensors: torch.cat(tensors, axis), *parts)


def unpack_chunks(x):
    a, b, c, d = x.chunk(4)
    return a, b, c, d


@pytest.mark.parametrize(
    ("function", "inputs"),
    [
        (lambda x: x.squeeze(), ["H,1,W"]),
        (lambda x: x.narrow(0, x.shape[0] - 5, 3), ["L"]),
        (lambda x, y: x.expand(y.shape[0] - 2), ["A", "B"]),
        (lambda x: x.unfold(0, 3, 2).view(-1), ["L"]),
        (lambda x: x.diagonal(2), ["H,W"]),
        (lambda x: torch.meshgrid(x, x[1:], indexing="xy"), ["L"]),
        (lambda x, y: torch.cat([x, y[1:]]), ["A,2", "3,B"]),
        (lambda x, y: torch.cat([x, y[2:]]), ["2,2", "B"]),
        (lambda x: torch.stack([x[::2], x[1::2]]), ["L"]),
        (unpack_chunks, ["L"]),
        (lambda x: x[1:].chunk(3), ["L"]),
        (lambda x: x.split(x.shape[0] // 2), ["L"]),
        (lambda x: x.split([2, x.shape[0] - 4, 2]), ["L"]),
        (lambda x: x.tensor_split(3), ["L"]),
        (lambda x: x[2:].max(0), ["L,2"]),
        (lambda x: x.topk(x.shape[0] // 2 + 2), ["L"]),
    ],
)
def test_symbolic_sizes(function, inputs):
    assert_matches_torch(function, *inputs, upto=9)
