"""Scripted functions and einx, which a trace goes around: each answer against a real sweep."""

import warnings

import pytest
import torch
from releases import needs_jit, scripted
from sweeps import assert_agrees
from torch import nn


def gate(x, halves: int):
    return torch.tanh(x[..., :halves]) * torch.sigmoid(x[..., halves:])


def positions(x):
    return torch.arange(x.size(-1) // 3 * 3)


def rows(x):
    if torch.jit.is_scripting():
        return x.view(-1, 3)
    return x.view(-1, 5)


def with_helper(x):
    return rows(x) + 1


def extend(sizes: list[int]):
    sizes.append(2)
    return len(sizes)


def adds_a_list(x):
    return x.view(x.shape[:1] + [-1, 3])  # noqa: RUF005


def compares_a_list(x):
    return x.view(2, 3) if x.shape == [1, 7] else x


def by_parity(x):
    return x if x.shape[-1] % 2 else x.view(-1, 3)


def calling(function, body):
    """A `forward` to which `function` is a global."""
    names = {"f": function, "torch": torch}
    exec(f"def forward(x):\n    {body}", names)
    return names["forward"]


@needs_jit
@pytest.mark.parametrize(
    ("function", "body"),
    [
        (gate, "return f(x, x.shape[-1] // 2)"),
        (positions, "return x + f(x)"),
        (with_helper, "return f(x)"),
        (extend, "sizes = [-1, 3]; f(sizes); return x.view(sizes)"),
    ],
)
def test_a_scripted_function_is_proved(function, body):
    assert_agrees(calling(scripted(function), body), "1,L", exact=True, upto=20)


@needs_jit
@pytest.mark.parametrize("function", [adds_a_list, compares_a_list])
def test_a_shape_is_a_list_in_torchscript(function):
    assert_agrees(calling(scripted(function), "return f(x)"), "1,L", exact=None, upto=12)


@needs_jit
def test_a_scripted_function_in_an_attribute_is_proved():
    class Gated(nn.Module):
        activation = scripted(gate)

        def forward(self, x):
            return self.activation(x, 4)

    assert_agrees(Gated(), "1,L", exact=True, upto=20)


@needs_jit
def test_a_traced_function_keeps_the_branch_of_its_example():
    with warnings.catch_warnings(action="ignore"):
        traced = torch.jit.trace(by_parity, torch.rand(1, 6))
    assert_agrees(calling(traced, "return f(x)"), "1,L", exact=False, upto=12)


@pytest.mark.parametrize(
    ("body", "exact"),
    [
        ("f.subtract('j, i -> 1 i j', x[0, 0], x[0, 0, ::2]).reshape(-1, 3)", True),
        ("f.add('b c n, n', x, torch.ones(6))", True),
        ("f.add('b c n, n -> b c n', x, x[0, 0, :1])", True),
        ("f.multiply('1 c n, n, -> n c', x, x[0, 0], 2.5).flatten()[7]", True),
        ("f.where('b n, b ... n, -> b ... n', x[:, 0, :5] > 0, x, 0.)", True),
        ("f.equal('... i, ... j -> ... i j', x, x[..., :4])[..., 2, 3]", True),
        ("f.maximum('b c n, c 1 -> n b c', x, x[0, :, :2])", True),
        ("f.add('b c n, m -> b c n m', x, x[0, 0, 3:])", None),
        ("f.add('b c (n 2), c -> b c (n 2)', x, x[0, :, 0])", None),
    ],
)
def test_elementwise_einx(body, exact):
    einx = pytest.importorskip("einx", minversion="0.4")
    forward = calling(einx, f"return {body}")
    assert_agrees(forward, "1,2,L", exact=exact, upto=8)
