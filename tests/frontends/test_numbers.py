"""Sizes at the edges of Python's and numpy's arithmetic, against real torch."""

import numpy as np
import pytest
from sweeps import assert_agrees

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

ONE = np.float64(1)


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


def test_python_does_not_divide_by_zero_beside_numpy():
    assert_agrees(scaled_by(lambda n: np.sqrt(n) * (8 // (n // 4))), "1,1,L", exact=True, upto=6)


@pytest.mark.parametrize(
    "number",
    [
        lambda n: int(n * np.float32(0.7)),
        lambda n: int(np.float32(0.7) * n),
        lambda n: n * np.uint8(30) // 30,
        lambda n: np.maximum(n, 2.0) if n > 4 else np.maximum(n, 2),
    ],
)
def test_numpy_computes_in_its_own_dtypes(number):
    assert_agrees(fails_unless_even(number), "1,1,L", exact=None, upto=12)
