"""Positions and lengths that are computed from the inputs, and what the mode does around a rule."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from sizesolver import Budget, InputError, register_rule, solve
from sizesolver.ir import kernels
from sizesolver.rules.api import RULES

ROWS, UP_TO = 12, 20
TABLE = torch.zeros(ROWS, 2)


def look_up(positions):
    return F.embedding(positions, TABLE)


def refuse_if(test):
    if test:
        raise ValueError("too long")
    return TABLE


def written_through_a_view(mask):
    positions = mask.clone()
    positions[:, :].add_(mask.cumsum(1))
    return look_up(positions)


def written_to_a_real_tensor(mask):
    positions = torch.zeros(1, 64, dtype=torch.long)
    positions[:, : mask.shape[1]] = mask.cumsum(1)
    return look_up(positions)


def roberta(ids, pad=0):
    mask = ids.ne(pad).int()
    return look_up((torch.cumsum(mask, dim=1).type_as(mask) * mask).long() + pad)


def places(mask):
    return torch.arange(mask.shape[1])


PROVED = {
    "running_sum": lambda m: look_up(m.cumsum(1) - 1),
    "opt": lambda m: look_up((m.cumsum(1) * m - 1).long() + 2),
    "roberta": roberta,
    "filled": lambda m: look_up((m.long().cumsum(-1) - 1).masked_fill(m == 0, 1)),
    "filled_in_place": lambda m: look_up((m.long().cumsum(-1) - 1).masked_fill_(m == 0, 1)),
    "where": lambda m: look_up(torch.where(m.bool(), m.cumsum(1), 0)),
    "through_floats": lambda m: look_up(m.float().cumsum(1).long()),
    "in_place": lambda m: look_up(m.long().clone().cumsum_(1)),
    "negated_twice": lambda m: look_up(torch.logical_not(m == 0).cumsum(1)),
    "from_the_end": lambda m: look_up(m.flip(1).cumsum(1).flip(1)),
    "with_a_prefix": lambda m: look_up(torch.cat([m.new_ones(1, 3), m], 1).cumsum(1)),
    "masked_range": lambda m: look_up(places(m) * m),
    "shifted_range": lambda m: look_up(places(m) + m[:, :1]),
    "plus_the_length": lambda m: look_up(m + m.shape[1]),
    "length": lambda m: look_up(m.sum(1)),
    "count": lambda m: look_up(m.count_nonzero(1)),
    "last_token": lambda m: m.gather(1, m.sum(1, keepdim=True) - 1),
    "past_the_last_token": lambda m: m.gather(1, m.sum(1, keepdim=True)),
    "fifth_from_last": lambda m: m.gather(1, m.sum(1, keepdim=True) - 5),
    "last_by_index": lambda m: m[torch.arange(1), m.sum(1) - 1],
    "slice_end": lambda m: m[:, : m.sum() - 1].view(-1, 3),
    "limit": lambda m: refuse_if(m.sum(1).max() > 9),
    "limit_on_item": lambda m: refuse_if(m.sum().item() > 9),
    "limit_on_any": lambda m: refuse_if((m.cumsum(1) > 9).any()),
    "limit_on_all": lambda m: refuse_if(not (m.sum(1) <= 9).all()),
    "lower_limit": lambda m: refuse_if(m.sum() < 4),
    "sorted": lambda m: look_up(m.long().argsort(1)),
    "labels": lambda m: F.cross_entropy(TABLE.T[:1], m.sum(1)),
    "one_hot": lambda m: F.one_hot(m.cumsum(1), ROWS),
    "field_offsets": lambda m: look_up(m[..., None] + torch.tensor([0, 4, 8])),
    "tokens": lambda m: look_up(m.long()[:, 1:] + 2),
}
DECIDED = {
    "read_as_int": lambda m: TABLE.narrow(0, 0, int(m.sum())),
    "view": lambda m: written_through_a_view(m.long()),
    "real_target": written_to_a_real_tensor,
    "halved": lambda m: look_up((m.cumsum(1) * 0.75).long()),
    "rounded": lambda m: m[:, (torch.arange(2 * m.shape[1]) / 2).round().long()],
    "narrow_dtype": lambda m: look_up(m.cumsum(1).short().long()),
    "product": lambda m: look_up((m.float() @ m.float().T).long()),
    "tally": lambda m: look_up(torch.zeros(2).long().index_add(0, m[0].long(), m[0].long())),
    "no_rule": lambda m: look_up(torch.cumulative_trapezoid(m.float()).long()),
    "ones_like": lambda m: look_up((torch.ones_like(m).cumsum(1) * 0.75).long()),
    "share_of_the_length": lambda m: m[:, : int(m.sum() * 0.7)].view(-1, 2),
    "computed_slice_end": lambda m: m[:, : (m.sum() * 0.7).long()].view(-1, 2),
    "first_position": lambda m: look_up(m.cumsum(1).gather(1, torch.zeros(1, 1).long())),
    "length_plus_a_share": lambda m: look_up(((m * 0.7).sum(1) + m.shape[1]).long()),
    "separators": lambda m: look_up((m.long() == 7).cumsum(1)),
    "inexact_limit": lambda m: refuse_if(m.sum() * 0.5 > 4.2),
    "root_limit": lambda m: refuse_if(m.sum().sqrt() > 3),
    "range_limit": lambda m: refuse_if((places(m) * m * 0.5 > 4).any()),
}


def runs(model, *inputs):
    try:
        model(*inputs)
    except (RuntimeError, IndexError, ValueError):
        return False
    return True


def answer_for(model, shape):
    return solve(model, shape, verify=False, budget=Budget(up_to=UP_TO))


def members(answer):
    return [length for length in range(1, UP_TO + 1) if length in answer.runs]


def working(model, dtype):
    return [n for n in range(1, UP_TO + 1) if runs(model, torch.ones(1, n, dtype=dtype))]


@pytest.mark.parametrize("dtype", ["int64", "bool"])
@pytest.mark.parametrize("name", PROVED | DECIDED)
def test_valid_means_that_it_runs_with_a_mask_of_ones(name, dtype):
    function = (PROVED | DECIDED)[name]
    answer = answer_for(lambda mask: function(mask.clone()), f"mask:1,L:{dtype}")
    assert members(answer) == working(function, getattr(torch, dtype))
    assert answer.exact or name in DECIDED, answer.obstacle


@pytest.mark.parametrize(
    ("model", "dtype"),
    [
        (lambda pad: look_up((1 - pad).cumsum(1)), "int64"),
        (lambda pad: look_up((~pad).cumsum(1)), "bool"),
        (lambda ids: look_up((ids != 1).cumsum(1)), "int64"),
        (lambda ids: look_up((ids > 3).cumsum(1)), "int64"),
        (lambda mask: look_up(mask.cumsum(1).long()), "float32"),
        (lambda x: look_up((x.abs() > 2).cumsum(1)), "float32"),
        (lambda x: look_up((x.sin() != 0).cumsum(1)), "float32"),
    ],
)
def test_a_table_must_hold_a_sequence_without_padding(model, dtype):
    answer = solve(model, f"1,L:{dtype}")
    assert answer.exact
    assert list(answer.sizes) == list(range(1, ROWS))


class Shifted(nn.Module):
    def forward(self, mask):
        return mask.cumsum(1) + (3 if mask.shape[1] % 2 else -1)


class Joined(nn.Module):
    def __init__(self):
        super().__init__()
        self.positions = Shifted()

    def forward(self, mask):
        return look_up(self.positions(mask))


def test_positions_keep_their_bounds_where_paths_meet():
    answer = answer_for(Joined(), "1,L:int64")
    assert answer.exact
    assert members(answer) == working(Joined(), torch.int64)


@pytest.mark.parametrize(
    "passes",
    [
        lambda x: x.max() > 1,
        lambda x: x.abs().sum() > 0,
        lambda x: not (x + places(x)).cumsum(1).isnan().any(),
        lambda x: x.isnan().sum() == 0,
        lambda x: (x.softmax(1) >= 0).all(),
        lambda x: (x.long() == 7).sum() == 1,
    ],
)
def test_a_check_on_the_data_passes(passes):
    def model(x):
        assert passes(x)
        return x.view(-1, 3)

    answer = answer_for(model, "1,L")
    assert answer.exact
    assert members(answer) == list(range(3, UP_TO, 3))


def test_multinomial_has_a_limit_on_categories():
    sizes = solve(lambda x: torch.multinomial(x, 1), "1,L", verify=False).sizes
    assert 2**24 in sizes
    assert (2**24 + 1 in sizes) == runs(torch.multinomial, torch.ones(2**24 + 1), 1)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8])
@pytest.mark.parametrize(
    "store",
    [
        torch.full_like,
        lambda t, n: t.new_full((2,), -n),
        lambda t, n: t.new_tensor([n]),
        lambda t, n: t.masked_fill(t > 0, n),
        lambda t, n: t.clamp(max=n),
        lambda t, n: torch.where(t > 0, t, n),
        torch.randint_like,
        lambda t, n: torch.randperm(n, dtype=t.dtype),
    ],
)
def test_a_size_has_to_fit_the_dtype_that_stores_it(store, dtype):
    def model(x):
        return store(x.to(dtype), x.shape[0])

    sizes = solve(model, "L", verify=False, budget=Budget(up_to=300)).sizes
    assert all((n in sizes) == runs(model, torch.ones(n)) for n in range(1, 300))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_missing_kernel_is_made_up_for_in_float32(dtype):
    x = torch.arange(27.0).view(1, 3, 3, 3)
    pooled = kernels.call(F.avg_pool3d, (x.to(dtype), 3), {})
    assert (pooled.dtype, pooled.item()) == (dtype, 13)
    assert kernels.call(torch.linalg.det, (torch.eye(2, dtype=dtype),), {}).item() == 1
    assert kernels.call(torch.fft.rfft, (torch.ones(4, dtype=dtype),), {}).tolist() == [4, 0, 0]
    with pytest.raises(RuntimeError, match="smaller than kernel"):
        kernels.call(F.avg_pool3d, (x.to(dtype), 4), {})


def test_a_rule_does_not_reject_for_a_missing_kernel():
    answer = answer_for(lambda x: torch.special.bessel_j0(x).view(-1, 3), "1,L:bfloat16")
    assert answer.exact
    assert members(answer) == list(range(3, UP_TO, 3))


def test_a_crash_in_a_built_in_rule_is_our_bug(monkeypatch, fallbacks):
    monkeypatch.setitem(RULES, torch.tanh, RULES[torch.histc])
    monkeypatch.setattr("sizesolver.rules.reductions.result_dtype", lambda *_: {}["lost"])
    answer = answer_for(lambda x: torch.tanh(x).view(-1, 3), "1,L")
    assert "tanh hit a bug in sizesolver (its rule raised KeyError: 'lost'" in answer.obstacle
    assert members(answer) == list(range(3, UP_TO, 3))
    assert "KeyError: 'lost'" in fallbacks[0]
    fallbacks.clear()  # any other test fails for this


def test_arguments_that_a_rule_does_not_take_are_no_bug(monkeypatch):
    monkeypatch.setitem(RULES, torch.add, RULES[torch.msort])
    answer = answer_for(lambda x: torch.add(x, 1), "1,L")
    assert "add has no rule for these arguments" in answer.obstacle


def test_a_crash_in_a_users_rule_is_named():
    class Layer(nn.Identity):
        pass

    @register_rule(Layer)
    def layer_rule(layer, x):
        return layer.missing

    def forgiving(x):
        try:
            return layer(x)
        except Exception:
            return x

    layer = Layer()
    for model in (nn.Sequential(layer), forgiving):
        with pytest.raises(InputError, match=r"layer_rule raised AttributeError.*missing"):
            solve(model, "1,L")


@pytest.mark.parametrize("caught", [RuntimeError, IndexError, ValueError])
@pytest.mark.parametrize(
    "attempt",
    [
        lambda x: x.__setitem__((slice(None), slice(5)), torch.zeros(1, 5)),
        lambda x: x[:, 5],
        lambda x: x[:, torch.arange(7)],
        lambda x: x.gather(1, torch.tensor([[6]])),
        lambda x: x.narrow(1, 4, 0),
        lambda x: look_up(places(x)),
        lambda x: F.binary_cross_entropy(x.sigmoid(), torch.ones(1, 4)),
        lambda x: F.batch_norm(x, torch.zeros(4), torch.ones(4)),
    ],
)
def test_a_handler_sees_the_type_that_torch_raises(attempt, caught):
    def model(x):
        try:
            attempt(x)
        except caught:
            return x
        return x

    assert members(answer_for(model, "1,L")) == working(model, torch.float32)


def test_the_class_of_a_traced_tensor_is_tensor():
    answer = answer_for(lambda x: x.view(-1, 3) if x.__class__ is torch.Tensor else x, "1,L")
    assert members(answer) == list(range(3, UP_TO, 3))


def test_a_divisor_may_be_zero_between_its_ends():
    answer = answer_for(lambda x: x + 5 // (torch.arange(x.shape[1]) - 7), "1,L")
    assert members(answer) == list(range(1, 8))
