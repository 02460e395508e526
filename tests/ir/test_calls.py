"""Models are called as people call them, by every verb."""

import dataclasses
import pickle

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from sizesolver import Budget, Fit, InputError, Unknown, Value, check, design, solve, summary


@dataclasses.dataclass(frozen=True)
class Batch:
    image: object
    factor: object


class Pair(nn.Module):
    def __init__(self):
        super().__init__()
        self.pool, self.conv = nn.PixelUnshuffle(4), nn.Conv2d(16, 16, 1)

    def forward(self, batch, *, scale=1):
        both = torch.cat([batch["a"], batch["more"][0]])
        return {"out": F.pixel_shuffle(self.conv(self.pool(both)), 4) * scale}

    def encode(self, x):
        return self.conv(x)


PAIR = {"a": "1,1,H,W", "more": ["1,1,H,W"]}


def test_nested_structures_in_every_verb():
    model, fixed = Pair().eval(), {"a": "1,1,10,8", "more": [torch.rand(1, 1, 10, 8)]}
    sizes = solve(model, PAIR, kwargs={"scale": 0.5}).sizes
    assert [(8, 4) in sizes, (8, 6) in sizes] == [True, False]
    assert summary(model, PAIR, kwargs={"scale": 2})["conv"].shape[1] == 16
    assert check(model, fixed).suggestions[0].code == (
        "F.pad(batch['a'], (0, 0, 0, 2))",
        "F.pad(batch['more'][0], (0, 0, 0, 2))",
    )
    found = design(model, {"a": "1,1,8,8", "more": ["1,1,8,8"]}, free="conv.out_channels=1..20")
    assert dict(found[0]) == {"conv.out_channels": 16}
    fit = pickle.loads(pickle.dumps(Fit(model, PAIR, kwargs={"scale": 3})))
    x = torch.rand(1, 1, 5, 7)
    assert fit({"a": x, "more": [x]}, scale=3)["out"].shape == (2, 1, 5, 7)


def test_places_in_text_make_the_same_call():
    by_text = solve(Pair(), "batch[a]:1,1,H,W", "batch[more][0]:1,1,H,W")
    assert by_text.sizes == solve(Pair(), PAIR).sizes


def test_a_dataclass_with_a_plain_value():
    answer = solve(lambda batch: F.pixel_unshuffle(batch.image, batch.factor), Batch("1,1,H,H", 3))
    assert str(answer.sizes) == "multiples of 3"


def test_values_reach_forward_as_they_are_and_stay_so():
    def model(x, mode, sizes, flag):
        sizes.append(1)
        assert (mode, sizes, flag) == ("nearest", [2, 3, 1], None)
        return x.view(-1, *sizes)

    sizes = [2, 3]
    assert solve(model, "1,L", Value("nearest"), Value(sizes), None).runs.min == 6
    assert sizes == [2, 3]


def test_an_int_to_solve_for():
    answer = solve(lambda x, frames: x.view(frames - 1, -1), "1,L", Unknown("T"), where="L == 6")
    assert (answer.exact, answer.sizes) == (True, {(6, 2), (6, 3), (6, 4), (6, 7)})
    assert solve(lambda n: torch.zeros(n).view(-1, 5), Unknown("n")).sizes.min == 5


@pytest.mark.parametrize("axis", ["200*T", "4*T + 1", "(T-3)//2*3", "T-2"])
def test_an_axis_that_is_a_formula(axis):
    def model(x):
        return x.view(3, -1).T

    def runs(size):
        length = eval(axis, {"T": size})
        try:
            return length > 0 and model(torch.zeros(1, length)) is not None
        except RuntimeError:
            return False

    answer = solve(model, f"1,{axis}", where="T <= 8")
    assert answer.exact
    assert answer.runs & range(1, 9) == set(filter(runs, range(1, 9)))


def test_fit_pads_a_formula_with_its_name():
    def model(frames, wave):
        return F.pixel_unshuffle(frames.expand(1, 1, 2, -1), 2).sum() + wave

    fit = Fit(model, "1,1,T", "1,1,3*T+1")
    assert fit(torch.rand(1, 1, 3), torch.rand(1, 1, 10)).shape == (1, 1, 10)


def test_a_given_tensor_keeps_its_values():
    def model(ids, patches):
        if (ids == 7).sum() != len(patches):
            raise ValueError("tokens and patches differ")
        return ids.float().masked_scatter(ids == 7, patches)

    ids = torch.tensor([[1, 7, 7, 7, 2]])
    for verify in (True, False):
        assert [check(model, ids, (n,), verify=verify).ok for n in (3, 4)] == [True, False]
    assert solve(model, ids, "P", budget=Budget(up_to=9)).sizes.known == {3}


def test_design_takes_a_method_or_a_function():
    model = Pair()
    assert dict(design(model.encode, "1,3,8,8")[0]) == {"conv.in_channels": 3}
    repair = design(lambda x: model.conv(x).relu(), "1,3,8,8")[0]
    assert dict(repair) == {"model.conv.in_channels": 3}
    assert repair.build()(torch.rand(1, 3, 8, 8)).shape == (1, 16, 8, 8)
    assert model.conv.in_channels == 16


@pytest.mark.parametrize(
    ("args", "kwargs", "cause"),
    [
        ((PAIR, 10), None, r"too many positional arguments; it takes \(batch, \*, scale=1\)"),
        (("image:1,1,H,W",), None, r'-i "batch\[key\]:'),
        ((PAIR,), {"scales": 2}, "scales"),
        (("batch[more][1]:1,1,H,W",), None, r"batch\[more\]\[0\] is missing"),
        (("1,1,H/2,W",), None, "integer arithmetic"),
        ((3,), None, "one shape per input"),
    ],
)
def test_a_call_that_does_not_suit_is_a_usage_error(args, kwargs, cause):
    with pytest.raises(InputError, match=cause):
        solve(Pair(), *args, kwargs=kwargs)


def test_a_mended_call_keeps_the_given_values():
    model = nn.Sequential(nn.Embedding(10, 4), nn.Flatten(), nn.Linear(20, 2))
    found = check(model, torch.full((2, 5), 12))
    assert (found.ok, found.mistake, found.suggestions) == (False, None, ())
    assert check(nn.Conv2d(3, 1, 1), torch.rand(1, 8, 8, 3)).kind == "order"


@pytest.mark.parametrize("verify", [True, False])
def test_a_given_tensor_keeps_its_strides(verify):
    x = torch.rand(3, 4)
    for given, runs in [(x[:1].expand(3, 4), False), (x[:, :3], False), (x[:, ::2], True)]:
        assert check(lambda x: x.view(-1), given, verify=verify).ok == runs


@pytest.mark.parametrize("verify", [True, False])
def test_a_tensor_given_twice_is_one_tensor(verify):
    def attend(query, key):
        return query if query is key else query.view(3, -1)

    x = torch.rand(1, 4)
    assert [check(attend, x, key, verify=verify).ok for key in (x, x.clone())] == [True, False]


def test_a_sparse_tensor():
    matrix = torch.eye(3).to_sparse()
    found = [check(lambda a, x: a @ x, matrix, (rows, 2)) for rows in (3, 4)]
    assert [each.ok for each in found] == [True, False]
