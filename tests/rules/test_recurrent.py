import pytest
import torch
from oracle import assert_matches_torch
from sweeps import assert_agrees
from torch import nn

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.mark.parametrize(
    "layer",
    [
        nn.RNN(2, 3),
        nn.RNN(2, 3, nonlinearity="relu", bias=False, batch_first=True),
        nn.GRU(2, 3, num_layers=2, bidirectional=True),
        nn.LSTM(2, 3, batch_first=True),
        nn.LSTM(2, 3, num_layers=2, bidirectional=True, proj_size=1),
    ],
    ids=str,
)
def test_layers(layer):
    assert_matches_torch(lambda x: layer(x[1:, 1:]), "A,B,C", upto=3)
    assert_matches_torch(layer, "L,C", upto=3)
    assert_matches_torch(lambda x: layer(x)[0].view(-1), "A,B,2", upto=3)


def test_given_state():
    lstm = nn.LSTM(2, 3)
    assert_matches_torch(lambda x, h: lstm(x, (h, h)), "4,N,2", "1,B,C", upto=3)


@pytest.mark.parametrize("kind", [nn.RNNCell, nn.GRUCell, nn.LSTMCell])
def test_cells(kind):
    cell = kind(2, 3)
    assert_matches_torch(cell, "N,C", upto=3)
    assert_matches_torch(
        lambda x, h: cell(x, (h, h) if kind is nn.LSTMCell else h), "N,2", "B,C", upto=4
    )


def test_the_bare_kernel_stretches_a_batch_of_one():
    def bare(x):
        settings = False, 1, 0.0, False, False, False
        return torch.rnn_tanh(x.transpose(0, 1), torch.ones(1, 4, 2), [torch.eye(2)] * 2, *settings)

    assert_agrees(bare, "N,5,2", exact=False, upto=6)
