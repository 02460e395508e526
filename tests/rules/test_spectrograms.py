import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from layer_cases import positive, shapes, sizes, tensor_near
from oracle import assert_call_matches_torch, assert_matches_torch

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
choices = st.sampled_from([None, True, False])


@st.composite
def framings(draw):
    n_fft = draw(st.integers(2, 8))
    taper = draw(st.just(n_fft) | sizes)
    return {
        "n_fft": n_fft,
        "hop_length": draw(positive | st.none() | sizes),
        "win_length": taper,
        "window": draw(st.sampled_from([None, torch.hann_window(taper), torch.ones(taper)])),
        "center": draw(st.booleans()),
        "onesided": draw(choices),
    }


@settings(max_examples=200)
@given(
    shapes(0, 1, positive),
    st.integers(0, 12),
    framings(),
    st.sampled_from(["reflect", "constant", "replicate", "circular"]),
    st.booleans(),
)
def test_stft(batch, length, options, pad_mode, return_complex):
    signal = torch.ones(*batch, length)
    assert_call_matches_torch(
        torch.stft, signal, pad_mode=pad_mode, return_complex=return_complex, **options
    )


@settings(max_examples=200)
@given(st.data(), shapes(0, 1), sizes, framings(), st.none() | st.integers(0, 20))
def test_istft(data, batch, frames, options, length):
    n_fft = options["n_fft"]
    bins = n_fft if options["onesided"] is False else n_fft // 2 + 1
    spectrum = data.draw(tensor_near(*batch, bins, frames)).to(torch.complex64)
    options["window"] = None
    assert_call_matches_torch(torch.istft, spectrum, length=length, **options)


@pytest.mark.parametrize("center", [True, False])
@pytest.mark.parametrize(("n_fft", "hop", "taper"), [(8, 2, 8), (7, 3, 7), (8, 8, 8), (8, 3, 4)])
def test_round_trip(n_fft, hop, taper, center):
    options = {"window": torch.hann_window(taper), "center": center}

    def forward(x):
        spectrum = torch.stft(x, n_fft, hop, taper, return_complex=True, **options)
        return torch.istft(spectrum, n_fft, hop, taper, length=x.size(1), **options)

    assert_matches_torch(forward, "1,L", upto=40)


def test_frames_lie_outside_bins():
    assert_matches_torch(lambda x: torch.stft(x, 8, 6, return_complex=True).view(-1), "1,L")
