"""Answers for random mixes of lookups, layouts, masks, draws and caches agree with real sweeps."""

import random

import pytest
import random_forwards
import torch.nn.functional as F
from random_forwards import OUTCOMES, OWN_GENERATORS, Forward, compare_with_torch, random_forward
from sweeps import assert_agrees
from torch import nn

from sizesolver import solve


def written(body, top=""):
    return Forward(f"{top}\nclass Model(nn.Module):\n  def forward(self, x, mask):\n    {body}")


@pytest.mark.parametrize("seed", range(60))
def test_random_forward_agrees_with_a_real_sweep(seed):
    counts = compare_with_torch(random_forward(seed))
    assert counts["sizes that run"] + counts["sizes that raise"] > 0


@pytest.mark.parametrize("draw", OUTCOMES)
def test_the_forced_values_are_those_that_a_draw_takes(draw):
    own = "".join(f"{name} = {made}; " for name, made in OWN_GENERATORS.items())
    model = written(f"{own}return {{{draw} for _ in range(300)}}").build()
    assert model(None, None) == set(OUTCOMES[draw])


def test_a_size_runs_only_if_every_combination_of_draws_does():
    forward = written("return x.narrow(2, random.randrange(2), 3 * np.random.randint(3))")
    assert compare_with_torch(forward)["sizes that raise"] == 6


@pytest.mark.parametrize(
    ("meddle", "complaint"),
    [
        (lambda model: random.random(), "moved a global generator"),
        (lambda model: setattr(model, "forward", None), "after solve the model gives"),
    ],
)
def test_a_trace_left_behind_is_noticed(monkeypatch, meddle, complaint):
    def careless(model, *shapes, **options):
        answer = solve(model, *shapes, **options)
        meddle(model)
        return answer

    monkeypatch.setattr(random_forwards, "solve", careless)
    with pytest.raises(AssertionError, match=complaint):
        compare_with_torch(written("return x"))


def test_a_wrong_answer_is_noticed_and_prints_the_source(monkeypatch):
    any_size = solve(lambda x: x, "1,4,L")
    monkeypatch.setattr(random_forwards, "solve", lambda *_, **__: any_size)
    with pytest.raises(AssertionError, match=r"(?s)torch runs \[3, 4,.*return x\[\.\.\., 2\]"):
        compare_with_torch(written("return x[..., 2]"))


def test_an_ordered_cache_keyed_by_a_size():
    top = "SEEN = collections.OrderedDict()"
    compare_with_torch(written("return x + SEEN.setdefault(x.shape[2], 0)", top))


def test_a_branch_on_the_mask_beside_a_draw():
    padded = "x = F.pad(x, (0, 1)) if mask.all() else x"
    cut = "x.narrow(2, 0, 6) if random.randrange(2) == x.shape[2] % 3 else x"
    compare_with_torch(written(f"{padded}; return {cut}"))


def test_paths_that_draws_chose_are_joined_only_all_together():
    class Child(nn.Module):
        def forward(self, x):
            return F.max_pool1d(x, 2) if random.randrange(2) == x.shape[2] % 3 else x

    child = Child()

    def model(x):
        y = child(x)
        assert y.shape[2] % 2
        return x * y

    assert_agrees(model, "1,1,L", exact=True, upto=30, seeds=12)
