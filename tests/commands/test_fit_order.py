"""Fit crops an axis only where its positions are in order. The truth is the unpadded function."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from sizesolver import Fit, UndecidedError

TOKEN = torch.full((1, 2, 1), -1.0)
RNN = nn.GRU(2, 3, batch_first=True)
CELL = nn.GRUCell(2, 3)
TABLE = torch.rand(99, 3)


def fitted(function):
    return Fit(function, "1,2,L", where="L % 16 == 0 and L <= 48")


def signal(length):
    return torch.rand(1, 2, length, generator=torch.Generator().manual_seed(length)) + 1


def written(x, value):
    out = torch.zeros_like(x)
    out[:, :1] = value[:, :1]
    out[:, 1:] += value[:, 1:]
    return out


def copied(x, value):
    out = torch.zeros_like(x)
    out[:, :1].copy_(value[:, :1])
    return out


def stepped(x):
    state, states = torch.zeros(1, 3), []
    for t in range(x.shape[2]):
        state = CELL(x[:, :, t], state)
        states.append(state)
    return torch.stack(states, 2)


def attended(x):
    tokens = x.mT
    future = torch.ones(x.shape[2], x.shape[2]).triu(1).bool()
    return (tokens @ x).masked_fill(future, -torch.inf).softmax(-1) @ tokens


def in_windows(x):
    windows = x.roll(-2, 2).unflatten(2, (-1, 4)).permute(0, 2, 3, 1).flatten(0, 1)
    windows = windows + 0 * ((windows @ windows.mT).softmax(-1) @ windows)
    return windows.reshape(1, -1, 2).mT.roll(2, 2)


IN_ORDER = {
    "flipped twice": lambda x: x.flip(2).relu().flip(-1),
    "flipped channels": lambda x: x.flip(1),
    "rolled back": lambda x: x.roll(3, 2).exp().roll(-3, 2),
    "rolled back by cat": lambda x: torch.cat([x[..., 3:], x[..., :3]], 2).roll(3, 2),
    "shifted windows": in_windows,
    "class token": lambda x: torch.cat([TOKEN, x], 2),
    "class token dropped": lambda x: torch.cat([TOKEN, x], 2).exp()[..., 1:],
    "class token split off": lambda x: torch.cat([TOKEN, x], 2).split([1, x.shape[2]], 2)[1],
    "last token dropped": lambda x: torch.cat([x, TOKEN], 2).exp()[..., :-1],
    "padded in front": lambda x: F.pad(x, (3, 0)),
    "tail": lambda x: x[..., 2:],
    "head": lambda x: x[..., :4],
    "long head": lambda x: x[..., :14],
    "first half": lambda x: x[..., : x.shape[2] // 2],
    "strided": lambda x: x[..., ::2],
    "differences": lambda x: x[..., 1:] - x[..., :-1],
    "diff": lambda x: x.diff(),
    "interleaved": lambda x: torch.stack([x, -x], 3).flatten(2),
    "repeated in place": lambda x: x.repeat_interleave(3, 2),
    "blocks": lambda x: x.unflatten(2, (-1, 4)),
    "frames": lambda x: x.unfold(2, 4, 2),
    "time first": lambda x: x.permute(2, 0, 1),
    "time then channels": lambda x: x.mT.flatten(1),
    "pairs": lambda x: x[:, 0, :, None] * x[:, 1, None],
    "einsum": lambda x: torch.einsum("...cl,cd->...ld", x, torch.ones(2, 3)),
    "indexed in order": lambda x: x[..., torch.arange(x.shape[2])],
    "picked channels": lambda x: x[:, [1, 0, 1]],
    "sorted channels": lambda x: x.sort(1).values,
    "best channel": lambda x: x.gather(1, x.argmax(1, keepdim=True)),
    "one hot": lambda x: F.one_hot(x.argmax(1), 2),
    "looked up": lambda x: TABLE[(x[:, 0] * 9).long()],
    "gathered from a table": lambda x: TABLE.mT[:2].gather(1, (x[0] * 9).long()),
    "selected from a table": lambda x: TABLE.index_select(0, (x[0, 0] * 9).long()),
    "beside its frequencies": lambda x: x + 0 * torch.fft.fft(x).real,
    "framed by a loop": lambda x: torch.stack(
        [x[..., start : start + 4] for start in range(0, x.shape[2], 4)], 2
    ),
    "loss": lambda x: F.cross_entropy(x, x.argmax(1), reduction="none"),
    "tensordot": lambda x: torch.tensordot(x, torch.ones(2, 3), ([1], [0])),
    "unbound": lambda x: torch.stack([2 * step for step in x.unbind(2)], 2),
    "in chunks": lambda x: torch.cat([2 * part for part in x.split(4, 2)], 2),
    "chunked channels": lambda x: torch.mul(*x.chunk(2, 1)),
    "normalised": lambda x: F.normalize(F.layer_norm(x.mT, (2,)), dim=2),
    "running": lambda x: x.cumsum(2) + x.cummax(2).values,
    "there and back": lambda x: torch.fft.irfft(torch.fft.rfft(x) * 2, x.shape[2]),
    "recurrent": lambda x: RNN(x.mT)[0],
    "recurrent by hand": stepped,
    "causal attention": attended,
    "fused attention": lambda x: F.scaled_dot_product_attention(x.mT, x.mT, x.mT, is_causal=True),
    "assigned": lambda x: written(x, x),
    "copied": lambda x: copied(x, x),
    "spread": lambda x: x.amax(2, keepdim=True).expand_as(x),
}

OUT_OF_ORDER = {
    "flip": lambda x: x.flip(2),
    "flip, then more": lambda x: F.avg_pool1d(x.flip(2), 2).relu(),
    "flip, on a residual": lambda x: x + x.flip(2),
    "flip, as a channel": lambda x: torch.cat([x, x.flip(2)], 1),
    "flip, assigned": lambda x: written(x, x.flip(2)),
    "flip, copied": lambda x: copied(x, x.flip(2)),
    "flip, of blocks": lambda x: x.unflatten(2, (-1, 4)).flip(2).flatten(2),
    "flip, of the signal": lambda x: torch.fft.ifft(torch.fft.fft(x.flip(2))).real,
    "roll": lambda x: x.roll(1, 2),
    "roll, half undone": lambda x: x.roll(4, 2).roll(-2, 2),
    "rot90": lambda x: x.rot90(1, (1, 2)),
    "fftshift": lambda x: torch.fft.fftshift(x, 2),
    "cat, of levels": lambda x: torch.cat([F.avg_pool1d(x, 2), F.avg_pool1d(x, 4)], 2),
    "cat, of a last token": lambda x: torch.cat([x, TOKEN], 2),
    "cat, of the phases": lambda x: torch.cat([x[..., ::2], x[..., 1::2]], 2),
    "cat, of the halves": lambda x: torch.cat([x[..., 4:], x[..., :4]], 2),
    "(chunk|cat), of chunks swapped": lambda x: torch.cat(x.chunk(2, 2)[::-1], 2),
    "cat, of two results": lambda x: torch.cat([x, -x], 2),
    "(unbind|stack), backwards": lambda x: torch.stack(x.unbind(2)[::-1], 2),
    "tensordot": lambda x: torch.tensordot(x, torch.eye(x.shape[2]).flip(0), 1),
    "sort": lambda x: x.sort(2).values,
    "getitem, backwards": lambda x: x[..., torch.arange(x.shape[2] - 1, -1, -1)],
    "getitem, from the end": lambda x: x[..., -6:],
    "getitem, from the middle": lambda x: x[..., x.shape[2] // 2 :],
    "index_select": lambda x: x.index_select(2, torch.arange(x.shape[2]).flip(0)),
    "gather": lambda x: x.gather(2, x.argsort(2)),
    "matmul": lambda x: x @ torch.eye(x.shape[2]).flip(0),
    "reshape": lambda x: x.reshape(1, 2, 4, -1),
    "flatten": lambda x: x.unflatten(2, (-1, 4)).mT.flatten(2),
}


@pytest.mark.parametrize("name", IN_ORDER)
def test_positions_in_order_are_cropped(name):
    function = IN_ORDER[name]
    fit = fitted(function)
    for length in (12, 20, 32):
        torch.testing.assert_close(fit(signal(length)), function(signal(length)))


@pytest.mark.parametrize("name", OUT_OF_ORDER)
def test_positions_out_of_order_are_refused_if_there_is_padding(name):
    function, op = OUT_OF_ORDER[name], name.partition(",")[0]
    fit = fitted(function)
    with pytest.raises(UndecidedError, match=rf"{op}\w*, test_fit_order.py:\d+.*crop=False"):
        fit(signal(12))
    assert torch.equal(fit(signal(16)), function(signal(16)))


def test_the_order_is_followed_anew_at_each_size():
    fit = fitted(lambda x: x.unflatten(2, (-1, 16)).flip(2).flatten(2))
    assert torch.equal(fit(signal(12)), signal(12))
    with pytest.raises(UndecidedError, match="out of order after flip"):
        fit(signal(20))


def test_only_the_padded_axis_has_to_be_in_order():
    fit = Fit(lambda x: x.flip(3).mT, "1,1,H,W", where="H % 4 == 0")
    x = torch.rand(1, 1, 5, 7)
    assert torch.equal(fit(x), x.flip(3).mT)


@pytest.mark.parametrize(("size", "tokens"), [((5, 9), 30), ((3, 9), 15), ((7, 2), 10)])
def test_flattened_levels_are_kept_whole(size, tokens):
    def levels(x):
        return torch.cat([F.avg_pool2d(x, stride).flatten(2) for stride in (2, 4)], 2)

    fit = Fit(levels, "1,1,H,W", where="H % 4 == 0 and W % 4 == 0")
    assert fit(torch.rand(1, 1, *size)).shape == (1, 1, tokens)


def test_one_row_of_tokens_is_kept_whole():
    fit = Fit(lambda x: F.avg_pool2d(x, 4).flatten(2), "1,1,H,W", where="W % 16 == 0")
    assert fit(torch.rand(1, 1, 4, 5)).shape == (1, 1, 4)


def test_a_reshape_in_place_of_a_transpose_is_refused():
    fit = Fit(lambda x: x.reshape(x.mT.shape), "1,1,H,W", where="H % 4 == 0 and W % 4 == 0")
    with pytest.raises(UndecidedError, match="its length follows another size, at reshape"):
        fit(torch.rand(1, 1, 7, 10))


def test_two_inputs_joined_end_to_end_are_refused():
    fit = Fit(lambda a, b: torch.cat([a, b], 2), "1,2,L", "1,2,M", where="L % 4 == 0")
    with pytest.raises(UndecidedError, match="out of order after cat"):
        fit(signal(3), signal(5))


def patches_and_back(x):
    tokens = F.pixel_unshuffle(x, 4).flatten(2).mT + torch.zeros(1, 16, 16)
    tokens = torch.cat([torch.zeros(1, 1, 16), tokens], 1)
    tokens = tokens + 0 * F.scaled_dot_product_attention(tokens, tokens, tokens)
    return tokens[:, 1:].reshape(1, 4, 4, 4, 4).transpose(2, 3).reshape(1, 1, 16, 16)


def folded(x):
    return F.fold(F.unfold(x, 4, stride=4), (16, 16), 4, stride=4)


@pytest.mark.parametrize("model", [patches_and_back, folded, lambda x: x.view(1, 1, 16, 16)])
def test_a_model_of_one_size_is_cropped(model):
    x = torch.rand(1, 1, 13, 6)
    assert torch.equal(Fit(model, "1,1,H,W", where="H == 16 and W == 16")(x), x)


def test_a_dense_layer_that_gives_an_image_is_refused():
    dense = nn.Sequential(nn.Flatten(), nn.Linear(36, 36), nn.Unflatten(1, (1, 6, 6)))
    with pytest.raises(UndecidedError, match=r"through 1 \(linear"):
        Fit(dense, "1,1,H,H")(torch.rand(1, 1, 4, 5))


def test_a_spectrogram_and_back():
    window = torch.hann_window(8)

    def spectrogram(x):
        return torch.stft(x[0], 8, 4, window=window, return_complex=True)

    x = signal(20)
    assert fitted(spectrogram)(x).shape == spectrogram(x).shape
    torch.testing.assert_close(fitted(lambda x: spectrogram(x).istft(8, 4, 8, window))(x), x[0])
