"""Every rule that `solve` and `check` print holds at every valid size, and fits on a screen."""

import itertools

import pytest
import torch
import torch.nn.functional as F
from reading import rule_holds

from sizesolver import Budget, check, solve
from sizesolver.algebra.evaluate import evaluate


def pairs(x):
    return torch.stack([x[:, :, i] + x[:, :, i + 1] for i in range(0, x.shape[2], 2)])


def lists_wrong_axes(x):
    if wrong := [axis for axis in (2, 3) if x.shape[axis] % 8]:
        raise ValueError(f"axes {wrong} must be multiples of 8")
    return F.instance_norm(F.avg_pool2d(x, 8))


def square_if_large(x):
    return torch.cat([x, x.transpose(2, 3)], 1) if x.shape[2] > 8 else x


def pools_by_parity(x):
    return F.avg_pool1d(x, 9) if x.shape[2] % 2 else F.avg_pool1d(x, 4)


def tiles(x):
    return torch.stack(list({i: x[..., i : i + 8] for i in range(0, x.shape[-1], 8)}.values()))


def rounds_twice(x):
    if int(round(x.shape[2] * (54 / 396), 7)) != int(x.shape[2] * (54 / 396)):
        raise ValueError("the two counts differ")
    return x


def pads_or_pools(x):
    return F.pad(x, (0, 1)) if x.shape[2] % 3 == 0 else F.interpolate(x, size=x.shape[2] // 2 * 2)


def long_formula(x):
    parts = [x.shape[2] // n + x.shape[3] // n for n in (2, 4, 8, 16, 32, 64)]
    if sum(parts) < 300:
        raise ValueError("too small " * 30)
    return x


QUESTIONS = [
    *[(name, "1,3,H,W", {}) for name in ("unet", "vit")],
    ("lenet", "1,1,H,W", {}),
    ("lenet", "1,1,H,H", {"flatten": 400}),
    ("fixed-view", "10,1,H,H", {}),
    ("audio", "1,1,L", {}),
    ("autoencoder", "1,3,H,W", {"same_size": True}),
    (pairs, "1,3,L", {}),
    (lists_wrong_axes, "1,1,H,W", {}),
    (square_if_large, "1,1,H,W", {}),
    (pools_by_parity, "1,1,L", {}),
    (tiles, "1,3,L", {"budget": Budget(up_to=40)}),
    (rounds_twice, "1,3,L", {"budget": Budget(up_to=120)}),
    (pads_or_pools, "1,1,L", {"same_size": True}),
]


@pytest.mark.parametrize(("model", "shape", "options"), QUESTIONS)
def test_every_reason_holds_at_every_valid_size(model, shape, options):
    answer = solve(model, shape, verify=False, **options)
    axis = range(1, 70 if answer.names[1:] else 200)
    grid = itertools.product(axis, repeat=len(answer.names))
    members = [dict(zip(answer.names, p, strict=True)) for p in grid if p in answer.sizes.region]
    assert members
    assert answer.reasons
    for reason, sizes in itertools.product(answer.reasons, members):
        assert rule_holds(reason.text, sizes), (reason.text, sizes)
        assert evaluate(reason.condition, sizes), (reason.condition, sizes)


@pytest.mark.parametrize(
    ("model", "shape", "texts"),
    [
        (pairs, "1,3,L", ["L % 2 = 0"]),
        ("unet", "1,3,H,W", ["H % 16 = 0", "W % 16 = 0"]),
        (
            lists_wrong_axes,
            "1,1,H,W",
            ["H, W = multiples of 8", "floor(H/8) != 1 or floor(W/8) != 1"],
        ),
        (square_if_large, "1,1,H,W", ["if H >= 9, then H = W"]),
    ],
)
def test_reasons_are_plain(model, shape, texts):
    assert [reason.text for reason in solve(model, shape, verify=False).reasons] == texts


def test_a_conflict_is_not_between_two_paths():
    answer = solve(pools_by_parity, "1,1,L", where="L == 7", verify=False)
    own, asked = answer.reasons
    assert asked.text == "L = 7"
    assert [rule_holds(own.text, {"L": size}) for size in (4, 6, 7, 9)] == [True, True, False, True]


def test_a_long_formula_is_shortened_and_kept_in_the_data():
    answer = solve(long_formula, "1,1,H,W", verify=False)
    assert max(map(len, str(answer).splitlines())) <= 160
    assert "[...]" in str(answer)
    (reason,) = answer.to_dict()["reasons"]
    assert rule_holds(reason["formula"], {"H": 400, "W": 400})
    assert not rule_holds(reason["formula"], {"H": 40, "W": 40})


@pytest.mark.parametrize(
    ("model", "shape", "condition"),
    [
        (rounds_twice, "1,3,110", None),
        (pools_by_parity, "1,1,7", None),
        (pools_by_parity, "1,1,2", "L >= 4"),
        (square_if_large, "1,1,12,10", None),
        ("unet", "1,3,100,96", "H % 16 <= 3"),
    ],
)
def test_check_states_only_what_every_valid_size_needs(model, shape, condition):
    diagnosis = check(model, shape, repair=False)
    assert not diagnosis.ok
    assert diagnosis.condition == condition
