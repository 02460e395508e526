"""Python habits in `forward`: each answer is held against a real sweep, without validation."""

import contextlib
import copy
import dataclasses
import functools
import itertools
import logging
import math
import sys
from math import sqrt

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from einops import rearrange, reduce, repeat
from sweeps import assert_agrees
from torch import nn
from torch.utils.checkpoint import checkpoint

from sizesolver import Budget, UndecidedError, solve

PROVED, CHECKED = [], []
TABLE = {6: 2, 9: 3, (4, 4): 1}


def proved(function):
    PROVED.append(function)
    return function


def checked(function):
    CHECKED.append(function)
    return function


def thirds(x, side):
    """Runs only if `side` is a positive multiple of 3."""
    return F.pixel_unshuffle(F.interpolate(x, size=(side, side)), 3)


@proved
def branches(x):
    if x.shape[-1] > 20:
        x = F.max_pool2d(x, 8)
    elif x.shape[-1] % 2:
        x = x[..., 1:, 1:]
    return x.reshape(2, 16)


@proved
def asserts(x):
    h = x.size(2)
    assert h % 4 != 1, f"bad height {h:>4}"
    if not 3 <= h < 30:
        raise ValueError(str(x.shape))
    return thirds(x, max(min(h, 18), 6))


@proved
def percent_messages(x):
    h = x.size(2)
    logging.getLogger(__name__).warning("height %d", h)
    if h % 4:
        raise ValueError("bad height %d (%.1f)" % (h, h / 4))  # noqa: UP031
    return x


@proved
def catches_its_own_error(x):
    up = F.interpolate(F.max_pool2d(x, 4), scale_factor=4)
    try:
        return torch.cat([x, up], 1)
    except RuntimeError:
        return torch.cat([x, F.pad(up, (0, 1, 0, 1))], 1)


@proved
def catches_another_error(x):
    with contextlib.suppress(KeyError):
        x = F.max_pool2d(x, 4)
    return x


@proved
def suppresses(x):
    with contextlib.suppress(RuntimeError):
        x = F.pixel_unshuffle(x, 2)
    return F.max_pool2d(x, 3)


@proved
def divides_by_a_size(x):
    return thirds(x, 36 // (x.shape[-1] // 3))


for _name, _side in {
    "int_of_half": lambda h: int(h / 2),
    "int_of_float": lambda h: int(float(h) * 0.25 + 0.5),
    "ceil": lambda h: math.ceil(h / 7),
    "floor": lambda h: math.floor((h - 3) / 3 + 1),
    "round_half": lambda h: round(h / 2),
    "round_third": lambda h: int(round(h / 3)) * 2,  # noqa: RUF046
    "divmod": lambda h: sum(divmod(h, 5)),
    "sqrt": lambda h: int(math.sqrt(h * h)),
    "imported_sqrt": lambda h: int(sqrt(4 * h * h)),
    "half_power": lambda h: int((h * h) ** 0.5),
    "isqrt": lambda h: math.isqrt(h**2),
    "np_ceil": lambda h: int(np.ceil(h / 6)),
    "np_prod": lambda h: int(np.prod((h, 2))) + 1,
    "np_scalar": lambda h: np.int64(2) * h + np.int32(1),
    "np_floor_astype": lambda h: np.floor(h / 2).astype(int),
    "negative": lambda h: -(-h // 4),
    "abs": lambda h: abs(h - 12),
    "shifts": lambda h: (h >> 1) + (h & 1) + (h << 1),
    "align": lambda h: (h + 7) & ~7,
    "float_floordiv": lambda h: int(h // 2.0),
    "comprehension": lambda h: [int(n * 1.5) for n in (h, h)][1],
    "map": lambda h: max(map(int, (h / 2, h / 3))),
    "tenth": lambda h: int(h * 0.3),
    "bool_sum": lambda h: h + (h % 2 == 1),
    "set_literal": lambda h: 3 if h in {5, 8, 13} else 1,
    "dict_get": lambda h: TABLE.get(h, 1) + 1,
    "dict_index": lambda h: TABLE[h],
    "tuple_key": lambda h: 3 * TABLE.get((h, h), 0),
    "in_range": lambda h: 3 if 4 <= h <= 9 else 2,
    "float_compare": lambda h: 3 if h / 8 > 1.5 else 2,
    "is_integer": lambda h: 3 if (h / 4).is_integer() else 2,
    "isinstance": lambda h: 3 if isinstance(h, int) and isinstance(h / 2, float) else 2,
    "type_is": lambda h: 3 if type(h) is int else 2,
    "type_equals": lambda h: 2 if type(h) == int and h % 2 else 3,  # noqa: E721
    "np_round": lambda h: int(np.round(h / 4)),
    "tensor_prod": lambda h: int(torch.prod(torch.tensor((2, h))) + 1),
    "tensor_tolist": lambda h: (torch.tensor([h, 8]) // 2).tolist()[0],
    "quotients": lambda h: 3 if 12 / h >= 4 / 3 else 2,
    "small_loop": lambda h: len(range(h % 5)),
    "list_index": lambda h: [3, 1, 6][h % 3],
}.items():
    PROVED.append(pytest.param(lambda x, side=_side: thirds(x, side(x.shape[-1])), id=_name))

for _name, _side in {
    "inexact": lambda h: int(h * 0.7),
    "root": lambda h: int(math.sqrt(h)),
    "log": lambda h: 2 ** int(math.log2(h)) + 1,
    "root_up": lambda h: math.ceil(math.sqrt(h)),
    "gcd": lambda h: math.gcd(h, 12),
    "text": lambda h: len(str(h)) + 1,
    "text_compare": lambda h: 3 if f"{h}x{h}" == "12x12" else 2,
    "reparsed": lambda h: int(f"{h}"),
    "repeat": lambda h: len([0] * h),
    "numpy_array": lambda h: np.zeros((h, 2)).shape[0],
    "numpy_cast": lambda h: int((np.array([h, h]) / 2).astype(int)[0]),
    "summed_range": lambda h: int(torch.arange(h).sum()) % 7,
    "tensor_test": lambda h: 3 if (torch.arange(h) ** 2).sum() > 200 else 2,
    "bit_length": lambda h: h.bit_length(),
}.items():
    CHECKED.append(pytest.param(lambda x, side=_side: thirds(x, side(x.shape[-1])), id=_name))


@proved
def text_key(x):
    sides = {"h6": 3, "h11": 6}
    return thirds(x, sides.get(f"h{x.shape[-1]}", 1))


@proved
def scales_by_a_root(x):
    h = x.shape[-1]
    return F.max_pool2d(x / math.sqrt(h) * (1 / h**0.5) * h**-0.5 / math.log(h + 1), 3)


@proved
def unpacks_pieces(x):
    a, b = x.split(4, -1)
    return torch.cat([b, a], -1)


@proved
def unpacks_rows(x):
    a, b, c = F.max_pool2d(x, 2)[0, 0]
    return a + b + c


@proved
def imports_math_late(x):
    import math
    from math import sqrt as root

    return thirds(x, int(math.sqrt(x.shape[-1] ** 2) + root(4 * x.shape[-1] ** 2) / 4))


@proved
def length(x):
    return thirds(x, len(x[0, 0]))


@proved
def shape_numel(x):
    return x.view(-1, x.shape[1:].numel()).view(2, -1, 4)


@proved
def compares_shapes(x):
    y = F.interpolate(F.avg_pool2d(x, 2), scale_factor=2)
    if y.shape != x.shape:
        y = F.pad(y, (0, 1, 0, 0))
    assert torch.Size(y.shape[:2]) == torch.Size([2, 1])
    return x + y


@proved
def einops_patches(x):
    x = rearrange(x, "n c (y p) (x q) -> n (y x) (p q c)", p=2, q=2)
    return reduce(repeat(x, "n t c -> n t c r", r=2), "n (t k) c r -> n t", "mean", k=3)


@functools.cache
def cached_mask(side):
    return torch.ones(side // 3 * 3)


@proved
def cached(x):
    return x * cached_mask(x.shape[-1])


@proved
def size_in_a_tensor(x):
    return thirds(x, torch.tensor(x.shape[-1]).item() // 2)


@proved
def exits(x):
    if x.shape[-1] % 5:
        sys.exit("bad size")
    return x


@proved
def replaces_its_data(x):
    x = torch.Tensor(x)
    x.data = F.max_pool2d(x.data, 2)
    return F.max_pool2d(x, 3)


@proved
def old_style(x):
    mean = torch.autograd.Variable(F.max_pool2d(x, 3).data)
    return torch.distributions.Normal(mean, mean.exp()).rsample()


@checked
def checks_a_tensor_of_sizes(x):
    assert x.new_ones(x.shape[-1]).sum() < 9
    return x


@checked
def halves_while_it_can(x):
    while x.shape[-1] > 4:
        x = F.max_pool2d(x, 2)
    return x.view(2, 16)


@proved
def checks_its_data(x):
    assert torch.equal(x, x)
    assert not torch.isnan(x).any()
    if x.mean().item() > 100:
        x = x / 255
    return F.max_pool2d(x, 5)


@proved
def fills_a_real_tensor(x):
    out = torch.zeros(2, 1, 6, 6)
    out[:] = F.max_pool2d(x, 3)
    return out * 2


@proved
def compared_with_a_marker(x):
    return F.max_pool2d(x, 3 if x == "empty" else 5 if x != None else 7)  # noqa: E711


@proved
def checkpointed(x):
    return checkpoint(lambda t: F.max_pool2d(t, 7), x, use_reentrant=False)


class Halve(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return F.pixel_unshuffle(x, 2)


@proved
def custom_function(x):
    return Halve.apply(x)


@dataclasses.dataclass
class Output:
    logits: torch.Tensor
    extra: dict


@proved
def structured_output(x):
    return Output(F.max_pool2d(x, 4), {"side": [F.max_pool2d(x, 6)]})


@checked
def loop_over_rows(x):
    return torch.cat(
        [
            x[:, :, i : i + 3].sum(2, keepdim=True) * x[:, :, i + 1, None]
            for i in range(0, x.size(2), 3)
        ],
        2,
    )


@checked
def swallows_everything(x):
    try:
        side = len([0] * x.shape[-1])
    except:  # noqa: E722
        side = 1
    return thirds(x, side)


@checked
def iterates(x):
    return torch.stack(list(x[0, 0])[2::3]).view(-1, 2)


@checked
def unknown_op(x):
    return torch.linalg.matrix_exp(torch.renorm(x, 2, 0, 1.0)).view(-1, 8)


@checked
def selects_by_value(x):
    return F.max_pool2d(x, 4), x[x > -1]


@checked
def through_numpy(x):
    return F.pixel_unshuffle(torch.from_numpy(x.numpy()[..., 1:, 1:]), 4)


@proved
def legacy_constructors(x):
    h = x.shape[-1]
    noise = torch.FloatTensor(x.shape).normal_() + torch.Tensor(h // 2 * 2, h).zero_()
    return thirds(noise, torch.LongTensor([h, 2])[0].item())


@proved
def moves_a_module_to_the_input(x):
    return nn.Conv2d(1, 1, 3).to(x.double())(x.double())


def pads_to(x, side, mode):
    extra = side - x.shape[-1]
    padded = F.pad(x, (0, extra, extra // 2, extra - extra // 2), mode)
    halved = F.interpolate(F.max_pool2d(padded, 8), scale_factor=8)
    return x + (padded + halved)[..., : x.shape[-1], : x.shape[-1]]


for _name, _side in {
    "next_power": lambda h: 2 ** math.ceil(math.log2(h)),
    "next_power_by_base": lambda h: int(math.pow(2, math.ceil(math.log(h, 2)))),  # noqa: FURB163
    "next_power_by_quotient": lambda h: 2 ** math.ceil(math.log(h) / math.log(2)),
    "next_power_in_numpy": lambda h: int(2 ** np.ceil(np.log2(h))),
    "next_power_by_bits": lambda h: 1 << (h - 1).bit_length(),
}.items():
    _pad = "reflect" if _name in ("next_power", "next_power_by_bits") else "constant"
    PROVED.append(pytest.param(lambda x, s=_side, m=_pad: pads_to(x, s(x.shape[-1]), m), id=_name))


@proved
def crops_to_a_power(x):
    side = 2 ** int(math.log2(x.shape[-1]))
    return F.pixel_unshuffle(x.narrow(2, 0, side).narrow(3, 0, side), 4)


@proved
def halves_a_logarithm_of_times(x):
    for _ in range(int(math.log(x.shape[-1], 4))):
        x = F.max_pool2d(x, 2)
    return F.max_pool2d(x, 3)


@checked
def outgrown_by_a_power(x):
    return x.narrow(2, 0, 4 ** int(math.log2(x.shape[-1])))


def has_no_pattern(x):
    return int(x.shape[-1] * 0.7) % 2


@proved
def intricate_test_whose_sides_agree(x):
    return F.max_pool2d(x.contiguous() if has_no_pattern(x) else x * 2, 5)


@checked
def intricate_test_whose_sides_differ(x):
    return F.max_pool2d(x, 9 if has_no_pattern(x) else 2)


@checked
def intricate_test_that_raises(x):
    assert has_no_pattern(x)
    return x


@proved
def expert_chosen_by_the_data(x):
    experts = [lambda t: F.max_pool2d(t, 3), lambda t: F.avg_pool2d(t, 3)]
    first, second = x.mean((1, 2, 3)).topk(2).indices.tolist()
    return experts[x.amax((1, 2, 3)).argmax()](x) + experts[first](x) * second


@checked
def expert_that_the_data_never_chooses(x):
    return F.max_pool2d(x, [2, 30, 2][2 * x.mean((1, 2, 3)).argmax()])


class Parity(nn.Module):
    def forward(self, x):
        return F.avg_pool2d(F.pad(x, (0, 1, 0, 1)) if x.shape[-1] % 2 else x, 2)


class Crop(nn.Module):
    def forward(self, x):
        return x[..., 2:, 2:] if x.shape[-1] % 3 else x


class Remembers(nn.Module):
    def __init__(self):
        super().__init__()
        self.side = 9

    def forward(self, x):
        if x.shape[-1] < 12:
            self.side = 2
        return x


class Swaps(nn.Module):
    def __init__(self):
        super().__init__()
        self.mask = torch.ones(1)

    def forward(self, x):
        if x.shape[-1] % 2:
            self.mask = torch.ones(5)
        return x


class Pushes(nn.Module):
    def forward(self, x, stack):
        stack.append(x if x.shape[-1] % 2 else x[..., 1:, :])
        return x


class Parent(nn.Module):
    def __init__(self, child, body):
        super().__init__()
        self.child, self.body = child, body

    def forward(self, x):
        return self.body(self.child, x)


def retries(child, x):
    try:
        return child(x)
    except RuntimeError:
        return F.max_pool2d(x, 3)


def pushes(child, x):
    stack = []
    return torch.cat([child(x, stack), *stack], 1)


for _name, _model in {
    "merged_parity": nn.Sequential(Parity(), Parity(), nn.PixelUnshuffle(3)),
    "unmergeable": nn.Sequential(Crop(), Crop(), nn.PixelUnshuffle(4)),
    "changed_attribute": Parent(Remembers(), lambda c, x: F.pixel_unshuffle(c(x), c.side)),
    "changed_tensor": Parent(Swaps(), lambda c, x: c(x) * c.mask),
    "changed_argument": Parent(Pushes(), pushes),
    "caught_outside": Parent(nn.Sequential(Parity(), nn.PixelUnshuffle(2)), retries),
    "lazy": nn.Sequential(nn.LazyConv2d(2, 5), nn.Flatten(), nn.LazyLinear(3)),
    "weight_norm": nn.utils.parametrizations.weight_norm(nn.Conv2d(1, 2, 5)),
    "spectral_norm": nn.utils.parametrizations.spectral_norm(nn.Conv2d(1, 2, 6)),
    "data_parallel": nn.DataParallel(nn.Conv2d(1, 2, 4)),
}.items():
    PROVED.append(pytest.param(_model, id=_name))


def sweep(model, sizes):
    def runs(size):
        try:
            with torch.no_grad():
                (copy.deepcopy(model) if isinstance(model, nn.Module) else model)(
                    torch.rand(2, 1, size, size)
                )
        except (Exception, SystemExit):
            return False
        return True

    return [size for size in sizes if runs(size)]


@pytest.mark.parametrize("model", PROVED)
def test_proved(model):
    answer = solve(model, "2,1,H,H", verify=False)
    assert answer.exact, answer.obstacle
    sizes = [*range(1, 41), *range(96, 102)]
    assert [size for size in sizes if size in answer.runs] == sweep(model, sizes) != []


@pytest.mark.parametrize("model", CHECKED)
def test_checked_up_to_a_limit(model):
    answer = solve(model, "2,1,H,H", verify=False, budget=Budget(up_to=40))
    assert (
        list(itertools.takewhile(lambda n: n <= 40, answer.runs.known))
        == sweep(model, range(1, 41))
        != []
    )
    if not answer.exact:
        assert "not proved" in str(answer)
        with pytest.raises(UndecidedError):
            _ = 41 in answer.runs


def test_an_intricate_test_that_changes_the_output_is_not_proved():
    answer = solve(lambda x: x[:, 1:] if has_no_pattern(x) else x, "1,H", budget=Budget(up_to=20))
    assert not answer.exact


@pytest.mark.parametrize("merge", [torch.Tensor.reshape, torch.Tensor.view])
def test_no_order_of_contraction_is_searched_for(merge):
    opt_einsum = pytest.importorskip("opt_einsum")

    def model(x):
        left, right = torch.ones(7, 3), torch.ones(x.shape[2] // 2 * 2, 5)
        return merge(opt_einsum.contract("nchw,ck,hj->nkjw", x, left, right), 2, -1, 2)

    answer = solve(model, "2,1,H,H", verify=False, budget=Budget(up_to=12))
    assert [size for size in range(1, 13) if size in answer.runs] == sweep(model, range(1, 13))
    assert answer.exact is (merge is torch.Tensor.reshape)  # the order decides the layout


def square_of_tokens(x):
    tokens = F.max_pool2d(x, 2).flatten(2)
    return F.max_pool2d(tokens.unflatten(2, (int(sqrt(tokens.shape[2])), -1)), 2)


def exact_square_of_tokens(x):
    side = int(x.shape[2:].numel() ** 0.5)
    return x.view(2, side, side)


def scaled_by_the_longer_side(x):
    return F.max_pool2d(x, 2 ** max(int(math.log(side, 8)) for side in x.shape[2:]) + 1)


def both_sides_to_powers(x):
    sides = [2 ** math.ceil(math.log2(side)) for side in x.shape[2:]]
    return F.interpolate(x, sides).view(-1, 32)


@pytest.mark.parametrize(
    "model",
    [square_of_tokens, exact_square_of_tokens, scaled_by_the_longer_side, both_sides_to_powers],
)
def test_roots_and_logarithms_of_two_names(model):
    answer = solve(model, "2,1,H,W")
    assert answer.exact, answer.obstacle
    for size in itertools.product([*range(1, 19), 64, 100], repeat=2):
        with contextlib.nullcontext() if size in answer.runs else pytest.raises(RuntimeError):
            model(torch.ones(2, 1, *size))


def test_no_size_is_valid_only_because_a_logarithm_is_followed_no_further():
    assert not solve(outgrown_by_a_power, "2,1,H,H", budget=Budget(up_to=20)).exact


def test_a_rounded_logarithm_is_printed_as_it_was_written():
    assert "ceil(log2(H))" in str(solve(both_sides_to_powers, "2,1,H,4", verify=False))


@pytest.mark.parametrize(
    ("count", "exact"),
    [
        (lambda mask: mask.float().long().sum() - 1, True),
        (lambda mask: F.pad(mask, (0, 2), value=3).sum(), None),
        (lambda mask: (mask - 2).sum() // 255, None),
        (lambda mask: (~mask).sum() // 254, None),
        (lambda mask: (mask == 257).sum(), None),
        (lambda mask: mask.mul_(200).add_(58).sum(), None),
    ],
)
def test_a_mask_of_bytes_is_counted_and_may_wrap_around(count, exact):
    def forward(x):
        return torch.ones(12)[count(torch.ones_like(x[0], dtype=torch.uint8))]

    assert_agrees(forward, "1,L", exact=exact, upto=16)


def test_a_line_of_a_package_s_own_file_names_the_package():
    names = {}
    exec(compile("def f(x):\n    return x.view(3)", "/lib/crf/__init__.py", "exec"), names)
    assert "crf/__init__.py:2" in str(solve(names["f"], "1,L"))


def test_a_length_in_a_tensor_is_followed_through_shifts():
    def forward(x):
        lengths = torch.full((1,), x.shape[2])
        if ((lengths << 1) >> 3).max() - 1 != F.max_pool1d(F.max_pool1d(x, 3, 2), 3, 2).shape[2]:
            raise ValueError
        return x

    answer = solve(forward, "1,1,L")
    assert (answer.exact, str(answer.sizes)) == (True, "4k + (0..2), from 8")


@pytest.mark.filterwarnings("ignore::SyntaxWarning")
@pytest.mark.parametrize("test", ["is 3", "is not 3", "is 3000"])
def test_a_size_may_be_compared_by_identity_with_a_number(test):
    source = f"lambda x: x.unfold(0, 5, 1) if x.size(0) {test} else x"
    assert_agrees(eval(compile(source, __file__, "eval")), "L", exact=True, upto=8)
