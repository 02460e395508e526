"""What autocast, autograd and shared memory leave on a tensor, against real torch."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from sizesolver import Budget, solve

conv = nn.Conv2d(2, 2, 3, padding=1).eval()
table = nn.Parameter(torch.ones(100))


def pooled_if(test, y):
    return F.max_pool2d(y.float(), 5) if test else y


def dtype_after_autocast(x):
    with torch.autocast("cpu"):
        y = conv(x).relu()
    return pooled_if(y.dtype != torch.float32, y)


def dtype_that_autocast_widens(x):
    with torch.autocast("cpu"):
        y = F.pad(conv(x), (1, 1, 0, 0), "replicate")
    return pooled_if(y.dtype == torch.float32, y)


def mixed_after_autocast(x):
    with torch.autocast("cpu"):
        y = conv(x)
    return conv(y) if x.shape[2] < 4 else y


def graph_after_its_block(x):
    with torch.enable_grad():
        y = conv(x)
    return pooled_if(y.requires_grad, y)


def node_after_its_block(x):
    with torch.enable_grad():
        y = conv(x)
    return pooled_if(y.grad_fn is not None, y)


def asked_for_gradients(x):
    return pooled_if(x.clone().requires_grad_().requires_grad, x)


def view_of_a_parameter(x):
    return pooled_if(table[: x.shape[2]].requires_grad, x)


def write_after_inference(x):
    conv(x).relu_()
    with torch.inference_mode():
        y = conv(x)
    return y.relu_() if x.shape[2] < 4 else y


def saved_after_inference(x):
    with torch.inference_mode():
        y = conv(x)
    with torch.enable_grad():
        return conv(y) if x.shape[2] < 4 else y


def all_under_inference(x):
    with torch.inference_mode():
        return conv(x).relu_()


def selects_into_itself(x):
    y = conv(x)
    return torch.index_select(y, 0, torch.tensor([0]), out=y) if x.shape[2] < 4 else y


def grows_its_operand(x):
    y = x[:, :, :1].clone()
    return torch.add(y, x, out=y)


def adds_shifted_rows(x):
    y = conv(x)[0, 0]
    y[1:] += y[:-1]
    return y


def copies_shifted_rows(x):
    y = conv(x)[0, 0]
    y[1:] = y[:-1]
    return y


def adds_its_transpose(x):
    y = conv(x)
    return y.add_(y.mT)


def shifts_a_real_tensor(x):
    y, h = torch.zeros(100), x.shape[2] % 50
    return y[:h].add_(y[1 : h + 1])


def writes_to_a_real_tensor(x):
    counts = torch.zeros(1, dtype=torch.long)
    counts[: x.shape[2]].add_(5)
    return F.max_pool2d(x, max(1, int(counts[0])))


def views_a_real_tensor_that_changes(x):
    counts = torch.ones(1, dtype=torch.long)
    view = counts[: x.shape[2]]
    counts += 4
    return F.max_pool2d(x, int(view[0]))


def shifted_through(alias):
    def forward(x):
        rows = torch.arange(x.shape[2])
        alias(rows).add_(3)
        return torch.zeros(8).index_select(0, rows)

    return forward


def small_sizes_do(fail):
    return lambda x: fail(x) if x.shape[2] < 4 else x


def pooled_where(test):
    return lambda x: pooled_if(test(x), x)


def shifts_what_the_data_was_written_to(x):
    y = torch.zeros(4, 4)
    y[0] = x.mean()
    y[1:] = y[:-1]
    return y


def sums_into_a_real_tensor(x):
    y = torch.zeros(4, 4)
    for row in range(4):
        y[row] += x.mean()
    return y


@torch.enable_grad()
def writes_to_a_leaf(x):
    return x.clone().requires_grad_().add_(1)


@torch.autocast("cpu")
def mixes_dtypes_in_place(x):
    return conv(x)[0, 0].addmm_(x[0, 0], x[0, 0])


def fills_a_real_tensor(x):
    out = torch.empty(0)
    torch.add(x, x, out=out)
    return out.view(8)


def fills_two_real_tensors(x):
    out = torch.empty(0), torch.empty(0, dtype=torch.long)
    torch.max(x, 2, out=out)
    return out[0].view(8)


def adds_shifted_columns(x):
    y = conv(x)
    y[..., 1:] += y[..., :-1]
    return y


def adds_another_channel(x):
    y = conv(x)
    y[:, 0] += y[:, 1]
    y[:, 1] = y[:, 0]
    return y


def reads_its_own_target(x):
    y = conv(x)
    y.view(-1)[1:] *= 2
    return torch.sin(y.mul_(y).add_(y.detach()), out=y)


def carries_rows_on(x):
    y = conv(x)[0, 0]
    for row in range(1, len(y)):
        y[row] += y[row - 1]
    return y


@torch.autocast("cpu")
def filters_under_autocast(x):
    rows = conv(x).flatten(2)[0].T
    return rows[rows[:, 0] > 0] * 2


@torch.autocast("cpu")
def transforms_under_autocast(x):
    return torch.fft.irfft2(torch.fft.rfft2(conv(x)))


@torch.autocast("cpu")
def samples_under_autocast(x):
    return torch.multinomial(conv(x)[0].flatten(1).softmax(1), 1)


@torch.autocast("cpu")
def class_under_autocast(x):
    return pooled_if(isinstance(conv(x), torch.FloatTensor), x)


def asks_at_each_block(x):
    x = x + table[: x.shape[2]].mean()
    for _ in range(16):
        x = conv(x).relu() if x.requires_grad else conv(x)
    return x


def squeezes_to_a_number(x):
    return torch.add(x, x, alpha=x.mean().view(1).squeeze_())


def scales_by_a_reshaped_column(x):
    rows = conv(x).flatten(2)[0].T.contiguous()
    rows[:, :1] *= rows[:, 1].view(-1, 1)
    return rows


def adds_to_its_packed_self(x):
    y = conv(x).mT
    return y.contiguous().add_(y)


def shifts_what_may_be_a_copy(x):
    y = conv(x).view(2, -1).T.repeat(1, 2)[: x.shape[2] - 1]
    return y[:, :3].contiguous().add_(y[:, 1:])


@torch.enable_grad()
def writes_to_what_may_be_a_chunk(x):
    return conv(x).transpose(1, 2).contiguous().chunk(2, 2)[0].contiguous().relu_()


PROVED = [
    *(filters_under_autocast, transforms_under_autocast, class_under_autocast),
    *(samples_under_autocast, asks_at_each_block, squeezes_to_a_number),
    *(scales_by_a_reshaped_column, adds_to_its_packed_self),
    *(dtype_after_autocast, dtype_that_autocast_widens, mixed_after_autocast, all_under_inference),
    *(adds_shifted_columns, adds_another_channel, reads_its_own_target, carries_rows_on),
    sums_into_a_real_tensor,
    pooled_where(lambda x: isinstance(x.long(), torch.LongTensor)),
    pooled_where(lambda x: isinstance(x > 0, torch.FloatTensor)),
    pooled_where(lambda x: x.nbytes > 40),
    lambda x: torch.add(x, x, out=torch.zeros(1).expand_as(x)),
]
CHECKED = [
    *(graph_after_its_block, node_after_its_block, asked_for_gradients, view_of_a_parameter),
    *(write_after_inference, saved_after_inference, selects_into_itself, grows_its_operand),
    *(adds_shifted_rows, copies_shifted_rows, adds_its_transpose, shifts_a_real_tensor),
    *(writes_to_a_real_tensor, views_a_real_tensor_that_changes),
    *(fills_a_real_tensor, fills_two_real_tensors),
    *(shifts_what_may_be_a_copy, writes_to_what_may_be_a_chunk),
    shifted_through(torch.autograd.Variable),
    shifted_through(lambda rows: rows.view(torch.int64)),
    small_sizes_do(shifts_what_the_data_was_written_to),
    small_sizes_do(writes_to_a_leaf),
    small_sizes_do(mixes_dtypes_in_place),
    small_sizes_do(lambda x: torch.add(x, x, out=torch.empty_like(x, dtype=torch.long))),
    small_sizes_do(torch.enable_grad()(lambda x: torch.sin(conv(x), out=torch.empty_like(x)))),
    small_sizes_do(lambda x: torch.view_as_real(torch.complex(x, x).conj())),
    small_sizes_do(lambda x: torch.view_as_real(torch.complex(x, x).mH[0])),
    pooled_where(lambda x: torch.quantize_per_tensor(x, 1.0, 0, torch.quint8).is_quantized),
    pooled_where(lambda x: x[0]._base is not None),
    pooled_where(lambda x: x[0].data_ptr() == x.data_ptr()),
    pooled_where(lambda x: x[:, 1].storage_offset() > 3),
]


def runs(forward, size):
    try:
        with torch.no_grad():
            forward(torch.ones(1, 2, size, size))
    except (RuntimeError, IndexError):
        return False
    return True


@pytest.mark.parametrize("forward", PROVED + CHECKED)
def test_the_answer_is_what_torch_does(forward):
    answer = solve(forward, "1,2,H,H", verify=False, budget=Budget(up_to=8))
    sizes = range(1, 9)
    assert [size for size in sizes if size in answer.sizes] == [
        n for n in sizes if runs(forward, n)
    ]
    assert answer.exact == (forward in PROVED)
