import itertools

import pytest
import sympy
import torch
import torch.nn.functional as F
from releases import needs_jit
from torch import nn

from sizesolver import Budget, InputError, UndecidedError, load, register_rule, rules, solve
from sizesolver.rules.api import RULES


def test_the_founding_question():
    answer = solve("lenet", flatten=576)
    first, because, standing = str(answer).splitlines()
    assert first == "H = 30..33   (4 sizes; input 1,1,H,H, assumed; eval mode)"
    assert because.startswith("because  16*(floor((H + 2)/4) - 2)**2 = 576   at fc1 (linear, ")
    assert standing == "proved for all H; torch ran 30, 31, 32, 33 and rejected 29, 34"
    (reason,) = answer.reasons
    assert reason.formula.has(sympy.floor)
    assert [n for n in range(1, 99) if reason.formula.subs(*reason.formula.free_symbols, n)] == [
        *range(30, 34)
    ]


def test_every_member_of_a_finite_answer_runs():
    answer = solve("lenet", "1,1,H,W")
    assert len(answer.sizes) == 144
    assert {(18, 54), (21, 57)} <= set(answer.sizes) == set(answer.validation.ran)
    assert (17, 54) in answer.validation.rejected


def test_flatten_does_not_ask_the_head_to_fit():
    answer = solve("lenet", flatten=400)
    assert (answer.sizes, answer.runs) == (range(26, 30), range(30, 34))
    assert "fc1 would have to change: it takes 576 features, not 400" in str(answer)


def test_an_impossible_flatten_gives_the_nearest_widths():
    answer = solve("lenet", flatten=500)
    assert not answer
    assert answer.nearest_widths == {400: range(26, 30), 576: range(30, 34)}


def test_flatten_skips_the_flattens_inside_the_body():
    class Gated(nn.Module):
        def __init__(self):
            super().__init__()
            self.gate, self.head = nn.Linear(2, 2), nn.Linear(8, 1)

        def forward(self, x):
            x = x * self.gate(F.adaptive_avg_pool2d(x, 1).flatten(1))[..., None, None]
            return self.head(F.max_pool2d(x, 2).view(x.size(0), -1))

    assert solve(Gated(), "1,2,H,H", flatten=18).sizes == {6, 7}


def test_a_spilled_batch_is_not_valid():
    answer = solve("fixed-view", "10,1,H,H")
    assert answer.sizes == {20}
    assert list(itertools.islice(answer.runs, 4)) == [20, 32, 44, 56]
    assert "32, 44, 56 and others run only by spilling the batch" in str(answer)


@pytest.mark.parametrize(
    "opaque",
    [
        lambda x: torch.renorm(x, 2, 0, 1.0),
        lambda x: torch.stack(list(x.unbind(2)), 2),
        lambda x: torch.from_numpy(x.numpy()),
    ],
    ids=["no rule", "loop", "untraceable"],
)
def test_a_spill_is_seen_without_a_proof(opaque):
    answer = solve(lambda x: opaque(x).view(-1, 12), "2,3,L", budget=Budget(up_to=12))
    assert (answer.sizes.known, answer.spilled.known) == ({4}, {2, 6, 8, 10, 12})


def test_only_the_input_that_indexes_becomes_an_integer():
    table, conv = nn.Embedding(5, 2), nn.Conv2d(1, 2, 3)
    answer = solve(lambda x, y: conv(x) + table(y)[..., None, None], "4,1,H,H", "4")
    assert ([spec.dtype for spec in answer.inputs], answer.sizes.min) == ([None, "int64"], 3)


def test_rows_per_pixel_are_not_a_spill():
    assert solve(lambda x: x.permute(0, 2, 3, 1).reshape(-1, 5), "2,5,H,H").sizes.min == 1


def test_same_size():
    model = "Conv2d(1,1,3,2,1), ConvTranspose2d(1,1,3,2,1)"
    assert str(solve(model, "1,1,H,H", same_size=True).sizes) == "2k + 1, from 1"


def test_the_batch_size_matters_in_training():
    answer = solve("Conv2d(1,1,3), BatchNorm2d(1)", "N,1,H,H", train=True)
    assert answer.mode == "train"
    assert [(1, 3) in answer.sizes, (2, 3) in answer.sizes, (1, 4) in answer.sizes] == [
        False,
        True,
        True,
    ]


def test_train_applies_to_a_copy_of_a_module():
    model = load("Conv2d(1,1,3), BatchNorm2d(1)")
    answer = solve(model, "1,1,H,H", train=True)
    assert (answer.mode, answer.sizes.min, model.training) == ("train", 4, False)


def test_several_inputs_and_keywords():
    def model(image, *, tokens):
        return F.max_pool1d(image, 2) + tokens[:, None]

    sizes = solve(model, "2,3,L", "tokens: 2,T :long").sizes
    assert [(9, 4) in sizes, (9, 1) in sizes, (9, 5) in sizes] == [True, True, False]


def test_token_inputs_become_integers_and_positions_give_a_limit():
    class Text(nn.Module):
        def __init__(self):
            super().__init__()
            self.words, self.places = nn.Embedding(9, 4), nn.Embedding(50, 4)

        def forward(self, ids):
            return self.words(ids) + self.places(torch.arange(ids.size(1)))

    assert solve(Text(), "1,L").sizes == range(1, 51)


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ("H<=40", [16, 32]),
        (["H ≥ 32", "H = 48 or H == 64"], [48, 64]),
        ("output.shape[-1] < 33", [16, 32]),
        ("H in (15, 16, 17) or abs(H - 50) <= min(2, H)", [16, 48]),
    ],
)
def test_where(where, expected):
    assert list(solve("unet", where=where, verify=False).sizes) == expected


def test_where_on_a_module():
    model = "Conv2d(1,1,3), Sequential(MaxPool2d(2), ReLU())"
    assert solve(model, where="1.0.shape[2] == 7").sizes == {16, 17}


@pytest.mark.parametrize(
    ("where", "cause"),
    [
        ("H <", "invalid syntax"),
        ("X > 1", "X is not one of H"),
        ("H + 1", "needs a comparison"),
        ("H ** 0.5 == 3", "exponents are whole numbers"),
        ("H / 0.0 == 3", "divides by zero"),
        ("H % 0 == 1", "divides by zero"),
        ("H < 2**2**99", "exponent"),
        ("((H**64 + 1)**64 + 1)**64 > 5", "exponent"),
        ("__import__('os').getpid() > 0", "use numbers"),
        ("conv11.shape[2] > 1", "did you mean conv1"),
        ("conv1.shape[4] > 1", "has 4 axes"),
    ],
)
def test_a_bad_where_names_its_cause(where, cause):
    with pytest.raises(InputError, match=cause):
        solve("lenet", where=where)


def test_an_empty_answer_names_the_conflict():
    answer = solve("Conv2d(1,1,3), Conv2d(1,1,9)", where=["H % 2 == 0", "H <= 8"])
    assert [(r.site.module, r.text) for r in answer.reasons] == [
        ("1", "H >= 11"),
        ("", "H <= 8"),
    ]


def test_wrong_channels_fail_at_every_size():
    answer = solve("Conv2d(3,4,3), Conv2d(5,4,3)")
    assert not answer
    assert [reason.site.module for reason in answer.reasons] == ["1"]


def test_a_limit_far_past_any_sweep():
    def model(x):
        if x.size(-1) > 10**7:
            raise ValueError("too long")
        return F.avg_pool1d(x, 4)

    answer = solve(model, "1,1,L", budget=Budget(megabytes=1))
    assert answer.sizes == range(4, 10**7 + 1)
    assert (10**7,) in answer.validation.skipped


@pytest.mark.parametrize("stride", [2, 3])
def test_many_parity_tests_stay_one_path(stride):
    class Same(nn.Module):
        def forward(self, x):
            pad = [stride - 1 if side % stride else 0 for side in x.shape[2:]]
            return F.max_pool2d(F.pad(x, (0, pad[1], 0, pad[0])), stride)

    answer = solve(nn.Sequential(*[Same() for _ in range(6)]), "1,1,H,W")
    assert answer.exact
    assert len(answer.selection.trace.outputs) == 1


def test_two_thousand_layers():
    assert solve(", ".join(["Conv1d(1,1,2)"] * 2000), verify=False).sizes.min == 2001


def shrink(x):
    return torch.renorm(x, 2, 0, 1.0)[..., 2:].max(-1).values


def test_an_op_without_a_rule_is_named():
    answer = solve(shrink, "1,2,L", budget=Budget(up_to=20))
    assert (answer.exact, answer.sizes.known) == (False, range(3, 21))
    assert answer.obstacle.startswith("renorm has no rule, at test_solve.py:")


@pytest.fixture
def rule_registry():
    before = dict(RULES)
    yield
    RULES.clear()
    RULES.update(before)


@torch.library.custom_op("sizesolver_tests::drop_two", mutates_args=())
def drop_two(x: torch.Tensor) -> torch.Tensor:
    if x.shape[-1] < 3:
        raise ValueError("too short")
    return x[..., 2:].clone()


def test_a_users_rule_makes_the_answer_exact(rule_registry):
    @register_rule(drop_two)
    def _(x):
        *rest, length = rules.shape(x)
        rules.require(length >= 3, "it needs 3 samples, got {}", length)
        return rules.new_tensor([*rest, length - 2], x.dtype)

    answer = solve(lambda x: F.max_pool1d(drop_two(x), 4), "1,2,L")
    assert (answer.exact, str(answer.sizes)) == (True, "6 or more")


def test_a_rule_for_a_layer_class(rule_registry):
    class Native(nn.Module):
        factor = 3

        def forward(self, x):
            return torch.from_numpy(x.numpy().repeat(self.factor, -1))

    @register_rule(Native)
    def _(module, x):
        *rest, length = rules.shape(x)
        return rules.new_tensor([*rest, length * module.factor], x.dtype)

    answer = solve(nn.Sequential(Native(), nn.MaxPool1d(10)), "1,2,L")
    assert (answer.exact, str(answer.sizes)) == (True, "4 or more")
    with pytest.raises(InputError, match="do not pass through torch"):
        register_rule(shrink)


def test_a_disagreement_with_torch_is_never_the_answer(rule_registry):
    register_rule(drop_two)(lambda x: x)
    answer = solve(lambda x: F.max_pool1d(drop_two(x), 4), "1,2,L", budget=Budget(up_to=30))
    assert (answer.exact, answer.sizes.known) == (False, range(6, 31))
    assert "the trace is wrong" in answer.obstacle


@pytest.mark.filterwarnings("ignore")
@needs_jit
def test_real_runs_decide_what_cannot_be_traced():
    model = torch.jit.trace(load("Conv2d(1,2,3), Flatten(), Linear(8,2)"), torch.zeros(1, 1, 4, 4))
    answer = solve(model, "1,1,H,H", budget=Budget(up_to=12))
    assert answer.sizes.known == {4}
    with pytest.raises(UndecidedError):
        _ = 13 in answer.sizes


def test_values_that_decide_the_size_are_not_proved():
    def model(x):
        return F.max_pool1d(x, 5) if x.sum() >= 0 else x

    answer = solve(model, "1,1,L", budget=Budget(up_to=9))
    assert (answer.exact, answer.sizes.known) == (False, range(5, 10))


def test_a_missing_input_is_bad_usage():
    with pytest.raises(InputError, match="missing 1 required"):
        solve(lambda a, b: a + b, "1,L")
