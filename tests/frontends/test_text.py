"""Text that `forward` makes of its tensors and sizes, against real torch."""

import dataclasses
import io
import logging
import pprint
import sys

import pytest
import torch.nn.functional as F
from sweeps import assert_agrees


def formats_what_may_be_a_scalar(x):
    print(f"{x[0, 0, ::4].squeeze():.3f}")
    return x


def formats_a_float_as_whole(x):
    print(f"{x.shape[2] / 2:d}" if x.shape[2] > 4 else f"{x.shape[2]:d}")
    return x


def formats_a_mean_as_whole(x):
    print(f"{x.mean():d}" if x.shape[2] > 4 else f"{(x > 0).sum():d}")
    return x


@pytest.mark.parametrize(
    "forward", [formats_what_may_be_a_scalar, formats_a_float_as_whole, formats_a_mean_as_whole]
)
def test_a_format_has_to_fit_its_value(forward):
    assert_agrees(forward, "1,1,L", exact=True, upto=12)


def test_what_is_printed_to_memory_may_be_read():
    def forward(x):
        print(x.shape[2], file=(buffer := io.StringIO()))
        return F.max_pool1d(x, 12) if len(buffer.getvalue()) > 2 else x

    assert_agrees(forward, "1,1,L", exact=False, upto=14)


@dataclasses.dataclass
class Output:
    value: object


SHOWING = [
    lambda x: print(Output(x)),
    lambda x: print(f"{Output(Output([x]))!r}"),
    lambda x: print(f"{x.shape!s:<30}|{x.size(2)!s:>4}"),
    lambda x: print("%d%% %.3f %s" % (5, x.mean().item(), x.shape)),  # noqa: UP031
    lambda x: print("%8.2e" % x.mean(), "%.1f" % (x.numel() / 1024)),  # noqa: UP031
    lambda x: logging.getLogger(__name__).warning("loss %.3f", x.mean()),
    lambda x: pprint.pprint({"x": x}),
    lambda x: sys.stdout.write(f"{x.max()}\n"),
    lambda x: sys.stderr.write(f"{x.shape}\n"),
]


@pytest.mark.parametrize("show", SHOWING)
def test_showing_a_tensor_keeps_the_proof(show):
    def forward(x):
        show(x)
        return F.max_pool1d(x, 3)

    assert_agrees(forward, "1,1,L", exact=True, upto=6)


def test_the_text_of_what_holds_a_tensor_may_be_read():
    def forward(x):
        return F.max_pool1d(x, 3) if "[[[" in str(Output(x)) else x

    assert_agrees(forward, "1,1,L", exact=False, upto=6)


class Digits:
    def __init__(self, number):
        self.number = number

    def __str__(self):
        return "many" if len(str(self.number)) > 1 else "one"


@pytest.mark.parametrize(
    "test",
    [
        lambda n: f"{n!s:>2}" == " 4",
        lambda n: "%2s" % n == " 4",  # noqa: UP031
        lambda n: f"{n!r:.1}" == "1",
        lambda n: "%05.1f%%" % (n / 2) == "002.0%",
        lambda n: repr(str(n)) == "'4'",
        lambda n: f"{n}" != "5" and str(Digits(n)) == "many",
    ],
)
def test_a_size_s_text_may_be_padded_cut_or_escaped(test):
    def forward(x):
        return F.max_pool1d(x, 20) if test(x.shape[2]) else x

    assert_agrees(forward, "1,1,L", exact=False, upto=12)
