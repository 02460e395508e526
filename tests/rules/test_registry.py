"""Every registered op is held against torch. One that has no case fails."""

from itertools import chain, islice

import pytest
import torch
from concrete import disagreement
from gaps import GAPS
from hand_made import HAND_MADE
from oracle import RuleCrashed, assert_matches_torch
from samples import (
    DTYPES,
    OPS,
    agrees_at_its_sizes,
    agrees_at_symbolic_sizes,
    base_name,
    generic_calls,
    sample_calls,
    spelling,
    verdict,
)

from sizesolver.rules.releases import has_grouped_mm

pytestmark = pytest.mark.filterwarnings("ignore")

# benchmarks/op_samples.py runs all of them.
PLAIN_CALLS = 3  # of each dtype, and of those that torch must reject
TRACED_CALLS = 2
UP_TO = 7


@pytest.mark.parametrize("op", OPS, ids=spelling)
def test_the_rule_agrees_with_torch(op):
    if base_name(op) == "native_channel_shuffle" and torch.__version__ < "2.9":
        pytest.skip("this torch crashes on channels that do not divide")
    if op is torch.autograd.backward and "handle_torch_function" not in op.__code__.co_names:
        pytest.skip("this torch does not show the call to a mode, so real runs decide")
    if base_name(op).endswith("grouped_mm") and not has_grouped_mm():
        pytest.skip("this torch has no such kernel for the CPU")
    case = HAND_MADE.get(spelling(op)) or HAND_MADE.get(base_name(op))

    def calls(dtype):
        return chain(sample_calls(op, dtype), () if case else generic_calls(op, dtype))

    torch.default_generator.manual_seed(0)
    for dtype in (*DTYPES, None):
        for call in islice(calls(dtype), PLAIN_CALLS):
            verdict(agrees_at_its_sizes, op, call)
    if case:
        function, shape = case
        trace = assert_matches_torch(lambda x: function(op, x), shape, upto=UP_TO)
        assert any((n + 1,) in output.region for output in trace.outputs for n in range(UP_TO))
    else:
        tried = chain.from_iterable(map(calls, (*DTYPES, torch.complex64)))
        traced = (call for call in tried if verdict(agrees_at_symbolic_sizes, op, call))
        assert list(islice(traced, TRACED_CALLS)), "no call got through: add one to hand_made.py"


@pytest.mark.parametrize(
    "gap",
    [
        pytest.param(gap, marks=pytest.mark.xfail(reason=gap.cause, raises=AssertionError))
        for gap in GAPS
    ],
    ids=lambda gap: gap.ops.split()[0],
)
def test_a_known_gap_is_closed(gap):
    assert disagreement(gap.example) is None


@pytest.mark.parametrize(
    "compare",
    [
        lambda: disagreement(torch.histc, (torch.ones(3),)),
        lambda: assert_matches_torch(torch.histc, "L"),
    ],
    ids=["plain sizes", "symbolic sizes"],
)
def test_a_rule_that_crashes_fails_its_test(compare, monkeypatch, fallbacks):
    monkeypatch.setattr("sizesolver.rules.reductions.result_dtype", lambda *_: {}["lost"])
    with pytest.raises(RuleCrashed, match="KeyError: 'lost'"):
        compare()
    fallbacks.clear()
