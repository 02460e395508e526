"""Sizes at the edges of Python's and numpy's arithmetic, against real torch."""

import math

import numpy as np
import pytest
import torch
from sweeps import assert_agrees

from sizesolver import solve
from sizesolver.algebra.expr import Symbol
from sizesolver.frontends.python.numbers import Shape

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

ONE, NAN = np.float64(1), math.nan


def scaled_by(number):
    return lambda x: x * number(x.shape[2])


def fails_unless_even(number):
    return lambda x: x[..., : number(x.shape[2])].unflatten(2, (2, -1))


@pytest.mark.parametrize(
    "number",
    [
        lambda n: 1 / np.log2(n),
        lambda n: 1 / np.sqrt(n - 1),
        lambda n: 1 / (np.prod((n, n)) - 1),
        lambda n: ONE / (n - 1),
        lambda n: n // np.floor(n / 4),
    ],
)
def test_numpy_divides_by_zero(number):
    assert_agrees(scaled_by(number), "1,1,L", exact=None, upto=6)


@pytest.mark.parametrize(
    "number",
    [
        lambda n: np.power(n, 1 if n < 4 else -1),
        lambda n: n ** np.int64(1 if n < 4 else -1),
        lambda n: np.prod((n, n)) ** (1 if n < 4 else -1),
    ],
)
def test_numpy_refuses_negative_powers_of_integers(number):
    assert_agrees(scaled_by(number), "1,1,L", exact=None, upto=6)


def test_python_takes_negative_powers_of_integers():
    assert_agrees(scaled_by(lambda n: n**-1), "1,1,L", exact=True, upto=6)


def test_python_does_not_divide_by_zero_beside_numpy():
    assert_agrees(scaled_by(lambda n: np.sqrt(n) * (8 // (n // 4))), "1,1,L", exact=True, upto=6)


@pytest.mark.parametrize(
    "number",
    [
        lambda n: int(n * np.float32(0.7)),
        lambda n: int(np.float32(0.7) * n),
        lambda n: n * np.uint8(30) // 30,
        lambda n: np.floor(n * 30.0).astype(np.uint8) // 30,
        lambda n: np.round(n, -1) + 1 if n > 4 else n,
        lambda n: 2 * int(np.floor(n / 4).astype(bool)) + (n < 4),
        lambda n: np.maximum(n, 2.0) if n > 4 else np.maximum(n, 2),
    ],
)
def test_numpy_computes_in_its_own_dtypes(number):
    assert_agrees(fails_unless_even(number), "1,1,L", exact=None, upto=12)


@pytest.mark.parametrize(
    ("number", "exact"),
    [
        (lambda n: math.log(8, n), True),
        (lambda n: math.log(8, n - 3), True),
        (lambda n: math.pow(n - 5, 0.5), True),
        (lambda n: math.pow(n - 5, 1.5), True),
        (lambda n: (n - 5) ** 2.0 + (n - 1) ** 0.25 + math.log(n) ** 0.5, True),
        (lambda n: math.exp(-n) + 0.9**n + 10000 ** (2 / n) + math.exp(-math.log(1e4) / n), True),
        (lambda n: math.gcd(n, 2.0 if n > 4 else 2), None),
        (lambda n: 1 / (n != NAN) / (not n < NAN) / (not n >= NAN), True),
        (lambda n: (n - 5) ** 0.5 > 1, False),
        (lambda n: (math.log(n) - 1) ** 0.5 > 1, False),
        (lambda n: math.exp(80 * n), True),
        (lambda n: math.exp(80 * n * math.pi), False),
        (lambda n: 1 / (10**40) ** float(n), False),
        (lambda n: 10.0 ** (40 * n), False),
    ],
)
def test_a_float_function_has_a_domain(number, exact):
    assert_agrees(scaled_by(number), "1,1,L", exact=exact, upto=12)


def test_an_exponential_of_an_area_keeps_the_proof():
    answer = solve(lambda x: x / math.exp(x.numel() * 0.65 / 3840 + 0.5), "H,W", verify=False)
    assert answer.exact
    assert [(1, w) in answer.sizes for w in (4_190_224, 4_190_225)] == [True, False]


def test_a_root_of_rounded_floats_keeps_the_proof():
    assert solve(lambda x: x * (0.3 * x.shape[0] * x.shape[1] / 7) ** 0.5, "H,W").exact


@pytest.mark.parametrize(
    "combine",
    [lambda s: (1,) + s, lambda s: s + (1,), lambda s: s * 2, lambda s: 2 * s],  # noqa: RUF005
)
def test_shapes_combine_into_what_torch_gives(combine):
    def forward(x):
        return x.unfold(2, 3, 1) if isinstance(combine(x.shape), torch.Size) else x

    assert_agrees(forward, "1,1,L", exact=True, upto=4)


def test_a_rule_may_add_to_a_shape_that_it_is_given():
    length = Symbol("L")
    assert (2,) + Shape([length]) + (length,) == (2, length, length)  # noqa: RUF005


def test_a_shape_holds_only_whole_numbers():
    def forward(x):
        return x, x.shape + (x.shape[2] / 2 if x.shape[2] > 4 else 1,)  # noqa: RUF005

    assert_agrees(forward, "1,1,L", exact=True, upto=6)


def adds_up_a_float(x):
    total = x.mean().item()
    total += x.max().item()
    return {"loss": total / x.shape[2], "out": x.unfold(2, 3, 1)}


def multiplies_a_float_into_a_tensor(x):
    scale = x.mean().item()
    scale *= x
    return scale.unfold(2, 3, 1)


@pytest.mark.parametrize(
    "forward",
    [
        lambda x: (x.mean().item(), x.unfold(2, 3, 1)),
        lambda x: (round(1 - 100 * abs(-x.mean().item()) ** 2, 2), x.unfold(2, 3, 1)),
        lambda x: (x.mean().item() > 0, 1 / (1 + x.mean().item()), x.unfold(2, 3, 1)),
        lambda x: (torch.tensor(x.mean().item()), x.mean().item() * x.mean(), x.unfold(2, 3, 1)),
        lambda x: (torch.as_tensor(x.mean().item()), x.unfold(2, 3, 1)),
        *(adds_up_a_float, multiplies_a_float_into_a_tensor),
    ],
)
def test_a_float_from_item_is_no_tensor_among_the_outputs(forward):
    assert_agrees(forward, "1,1,L", exact=True, upto=5)
