import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from layer_cases import few, tensors, tuples
from oracle import assert_call_matches_torch, assert_matches_torch
from torch import fft

NAMES = ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"]
dtypes = st.sampled_from([torch.float32, torch.float64, torch.complex64, torch.int64])


@settings(max_examples=150)
@given(st.sampled_from(NAMES), tensors(0, 3), dtypes, st.none() | few, st.integers(-2, 1))
def test_one_axis(name, tensor, dtype, length, axis):
    assert_call_matches_torch(getattr(fft, name), tensor.to(dtype), n=length, dim=axis)


@settings(max_examples=150)
@given(
    st.sampled_from(NAMES),
    st.sampled_from("2n"),
    tensors(1, 3),
    st.none() | tuples(few | st.just(-1), 2),
    st.sampled_from([{}, {"dim": (1, 0)}]),
)
def test_several_axes(name, suffix, tensor, lengths, options):
    assert_call_matches_torch(getattr(fft, name + suffix), tensor, s=lengths, **options)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: fft.irfft2(fft.rfft2(x)) + x,
        lambda x: fft.irfft2(fft.rfft2(x), s=x.shape[1:]) + x,
        lambda x: fft.rfft(x).view(-1),
        lambda x: fft.fftshift(x, dim=(1, 2)),
        lambda x: fft.fftfreq(x.size(1))[:, None] * fft.rfftfreq(x.size(2)),
    ],
)
def test_all_sizes(function):
    assert_matches_torch(function, "2,H,W", upto=5)
