import itertools
import math
import operator

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sizesolver import InputError, SizeSet, UndecidedError, solve
from sizesolver.sets.line import NOTHING, Line
from sizesolver.sets.pattern import Pattern
from sizesolver.sets.region import Region

TOP = 200


@st.composite
def lines(draw):
    """A line, and its members below TOP."""
    line, members = NOTHING, set()
    for _ in range(draw(st.integers(0, 3))):
        low, period = draw(st.integers(1, 40)), draw(st.sampled_from([1, 2, 3, 4, 6, 8, 12]))
        high = low + draw(st.sampled_from([0, 3, 30, math.inf]))
        residues = sorted(draw(st.sets(st.integers(0, period - 1))))
        line |= Line.between(low, high, Pattern.of(period, [(r, r + 1) for r in residues]))
        members |= {n for n in range(low, TOP) if n <= high and n % period in residues}
    return line, members


def size_set(line, limit=None):
    return SizeSet(Region.box(("H",), {"H": line}), limit and Region.up_to(("H",), limit))


def where(condition, shape="H,W"):
    return solve(lambda x: x, shape, where=condition, verify=False).sizes


@given(lines(), lines(), st.sampled_from([operator.and_, operator.or_, operator.sub, operator.xor]))
def test_algebra_agrees_with_builtin_sets(one, other, operation):
    combined = operation(size_set(one[0]), size_set(other[0]))
    assert {n for n in range(TOP) if n in combined} == operation(one[1], other[1])
    assert (size_set(one[0]) == size_set(other[0])) == (one[1] == other[1])


@given(lines(), st.integers(-2, 120))
def test_nearest_and_iteration(pair, size):
    sizes, members = size_set(pair[0]), sorted(pair[1])
    assert sizes.below(size) == max((n for n in members if n <= size), default=None)
    assert sizes.above(size) == min((n for n in members if n >= size), default=None)
    assert list(itertools.islice(sizes, len(members))) == members
    assert sizes.min == min(members, default=None)
    if sizes.finite:
        assert (len(sizes), sizes.max) == (len(members), max(members, default=None))


@pytest.mark.parametrize(
    ("condition", "text"),
    [
        ("30 <= H <= 33", "30..33"),
        ("H >= 63", "63 or more"),
        ("H >= 1", "any size"),
        ("H < 1", "no size"),
        ("H % 16 == 0", "multiples of 16"),
        ("H % 16 == 0 and H > 20", "multiples of 16, from 32"),
        ("H % 16 == 0 and H <= 10**7", "multiples of 16, from 16 to 10000000"),
        ("H % 8 == 4 and H >= 92", "8k + 4, from 92"),
        ("-H % 32 < 4", "32k + (29..32), from 29"),
        ("H % 8 != 6", "8k + (0..5, 7), from 1"),
        ("H <= 4 or 221 <= H <= 224", "1..4, 221..224"),
        ("H == 1 or H % 4 == 0", "1, and multiples of 4"),
    ],
)
def test_wording(condition, text):
    assert str(where(condition, "1,H")) == text


def test_a_relation_between_names():
    sizes = where(["W == 2*H", "H % 8 == 0"])
    assert (8, 16) in sizes
    assert (8, 17) not in sizes
    assert (sizes.min, sizes.max) == ((8, 16), None)
    assert (sizes.above((1, 1000)), sizes.below(100)) == ((504, 1008), (48, 96))
    assert list(itertools.islice(sizes, 3)) == [(8, 16), (16, 32), (24, 48)]
    assert sizes == where("W == 2*H and W % 16 == 0")
    assert sizes & where("H <= 16") == {(8, 16), (16, 32)}
    assert not sizes & where("W < H")


def test_an_infinite_set_of_pairs_reaches_every_member():
    assert (3, 1) in itertools.islice(where("H >= 1"), 9)


def test_sets_mix_with_builtins():
    sizes = where("H % 4 == 0", "1,H")
    assert sizes & range(10, 21) == {12, 16, 20}
    assert {3, 4} - sizes == {3}
    assert sizes >= {4, 8}
    with pytest.raises(InputError, match="infinite"):
        list(sizes)


@pytest.mark.parametrize(
    "ask", [lambda s: 51 in s, lambda s: s.above(50), lambda s: s.below(51), lambda s: s.max, list]
)
def test_a_limited_set_never_guesses(ask):
    sizes = size_set(Line.between(1, math.inf, Pattern.of(4, [(0, 1)])), limit=50)
    assert (sizes.below(50), sizes.known.max) == (48, 48)
    with pytest.raises(UndecidedError, match="only up to 50"):
        ask(sizes)
