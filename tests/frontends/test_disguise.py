"""Code that could tell the trace's tensors and sizes from real ones, against real torch."""

import logging
import operator

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import SymFloat

from sizesolver import Budget, InputError, solve

FIVE = 5
SIZES = [*range(1, 9), 255, 256, 257, 258]


def unshuffled_if(test):
    return lambda x: F.pixel_unshuffle(x, 3) if test(x) else x


def same_rows(x):
    rows, other = x.shape[2], F.avg_pool2d(x, 1).shape[2] // 2 * 2
    return rows is other


def same_variable(x):
    rows = other = x.shape[2]
    return rows is other


def has_named_axes(x):
    try:
        return bool(x.dims)
    except AttributeError:
        return False


def tags_a_tensor(x):
    x.kind = "image"
    return x.relu().dtype is torch.float32


def tags_by_name(x):
    for name in ("dims", "memory"):
        setattr(x, name, None)
    return x.relu().dim() == 4


def tags_with_a_name_of_its_own(x):
    x.scale = 2
    return getattr(x, "scale", 1) == 2


def reads_its_own_variables(x):
    return vars().pop("x").shape[2] > 4


def only_shows_tensors(x):
    print(x, f"mean {x.mean()}", "%s" % x, [x], str(x))  # noqa: UP031
    logging.getLogger(__name__).debug("%s", x)
    return True


def keeps_tensors_by_identity(x):
    return {x: True}.get(x.contiguous(), False)


PROVED = [
    lambda x: x.size(2) is not FIVE,
    lambda x: x.size(2) is x.size(3),
    *(same_rows, same_variable),
    lambda x: not isinstance(x.size(2), torch.SymInt),
    lambda x: isinstance(x.size(2) / 2, SymFloat | str),
    lambda x: isinstance(x.size(2), int | torch.SymInt),
    lambda x: hasattr(x, "dims"),
    lambda x: getattr(x, "step", 1) == 1,
    lambda x: any(hasattr(x, name) for name in ("kind", "origin")),
    *(
        reads_its_own_variables,
        tags_with_a_name_of_its_own,
        only_shows_tensors,
        keeps_tensors_by_identity,
    ),
    lambda x: operator.is_(x.shape[2], FIVE),
    lambda x: operator.is_not(FIVE, x.shape[2]),
    lambda x: any(map(operator.is_, x.shape, (0, 0, 4, 5))),
]
CHECKED = [
    *(has_named_axes, tags_a_tensor, tags_by_name),
    lambda x: not vars(x),
    lambda x: not x.__dict__,
    lambda x: "[[" in str(x),
    lambda x: f"{x.long()}".count("[") > 7,
    lambda x: "size" in repr([x]),
]


def runs(forward, size):
    try:
        forward(torch.ones(1, 1, size, size))
    except RuntimeError:
        return False
    return True


@pytest.mark.parametrize("test", PROVED + CHECKED)
def test_the_answer_is_what_torch_does(test):
    forward, sizes = unshuffled_if(test), SIZES if test in PROVED else SIZES[:8]
    answer = solve(forward, "1,1,H,H", verify=False, budget=Budget(up_to=8))
    assert [n for n in sizes if n in answer.sizes] == [n for n in sizes if runs(forward, n)]
    assert answer.exact == (test in PROVED)


@pytest.mark.parametrize(
    "axis", [True, slice(1, 3), torch.tensor(True), torch.tensor([1]), np.array(1)]
)
def test_size_refuses_an_axis_that_only_a_tuple_takes(axis):
    with pytest.raises(TypeError):
        torch.ones(1, 1, 4).size(axis)
    with pytest.raises(InputError, match="must be int"):
        solve(lambda x: (x, x.size(axis)), "1,1,L", verify=False)


@pytest.mark.parametrize(
    "axis", [lambda n: np.int64(2), lambda n: torch.tensor(2), lambda n: n % 2 + 2]
)
def test_size_takes_other_integers_as_an_axis(axis):
    forward = unshuffled_if(lambda x: x.size(axis(x.shape[2])) > 4)
    answer = solve(forward, "1,1,H,H", verify=False)
    assert [n for n in SIZES if n in answer.sizes] == [n for n in SIZES if runs(forward, n)]
    assert answer.exact
