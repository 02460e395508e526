import functools
import itertools
import math
import operator
import random

import pytest
from formulas import conditions, run, symbolic
from hypothesis import given
from reading import in_set, is_shortened, rule_holds

from sizesolver import SizeSet, solve
from sizesolver.algebra.evaluate import evaluate
from sizesolver.algebra.expr import Symbol
from sizesolver.algebra.logic import eq, ne
from sizesolver.algebra.printing import formula
from sizesolver.sets.line import EVERYTHING, Line
from sizesolver.sets.membership import condition_of
from sizesolver.sets.pattern import Pattern
from sizesolver.sets.region import Region
from sizesolver.sets.wording import describe_line, describe_points
from sizesolver.solver.restating import simplest
from sizesolver.solver.solver import Solver

H, W = Symbol("H"), Symbol("W")
RELATIONS = [H >= W, H > 2 * W, eq(H, W), ne(H, W), H * W >= 30, eq(H // 2, W // 3)]
TOPS = {1: 120, 2: 22, 3: 8}


def random_line(rng, top):
    low, period = rng.choice([1, rng.randint(1, top // 2)]), rng.choice([1, 1, 2, 3, 4])
    residues = sorted(rng.sample(range(period), rng.randint(1, period)))
    pattern = Pattern.of(period, [(r, r + 1) for r in residues])
    line = Line.between(low, low + rng.choice([0, 2, top // 2, math.inf, math.inf]), pattern)
    return line or EVERYTHING


def random_region(rng, names):
    def block():
        box = Region.box(names, {name: random_line(rng, TOPS[len(names)]) for name in names})
        related = len(names) == 2 and rng.random() < 0.15
        return Solver().restrict(box, rng.choice(RELATIONS)) if related else box

    region = block()
    for _ in range(rng.randint(0, 3)):
        region = region | block() if rng.random() < 0.4 else region - block()
    return region


@pytest.mark.parametrize("names", [("L",), ("H", "W"), ("D", "H", "W")])
def test_the_wording_and_the_condition_read_back_as_the_set(names):
    rng, top, texts = random.Random(len(names)), TOPS[len(names)], []
    for _ in range(80):
        region = random_region(rng, names)
        tried = rng.choice([None, None, Region.up_to(names, top)])
        text, condition = str(SizeSet(region, tried)), condition_of(region)
        if not is_shortened(text):
            texts.append(text)
            for point in itertools.product(range(1, top + 1), repeat=len(names)):
                sizes = dict(zip(names, point, strict=True))
                assert in_set(text, sizes) == (point in region), (text, point)
                assert evaluate(condition, sizes) == (point in region), (condition, point)
    assert len(texts) > 60
    assert any("except" in text for text in texts)


@given(conditions(["H", "W"], products=True))
def test_the_simplest_form_is_equivalent(program):
    text = formula(simplest(symbolic(program)))
    for height, width in itertools.product(range(1, 30), (1, 2, 7, 24)):
        sizes = {"H": height, "W": width}
        assert rule_holds(text, sizes) == run(program, sizes), text


@pytest.mark.parametrize(
    ("condition", "text"),
    [
        (eq(H, 16 * (H // 16)), "H % 16 = 0"),
        (H % 32 <= 0, "H % 32 = 0"),
        ((H + 4) // 8 - 2 >= 3, "H >= 36"),
        (eq(32 * (H // 16), 32), "16 <= H <= 31"),
        (eq(H // 6 + 1, W // 3 + 1), "floor(H/6) = floor(W/3)"),
        (eq(16 * (H // 4) ** 2, 576), "16*floor(H/4)**2 = 576"),
    ],
)
def test_simplest_forms(condition, text):
    assert formula(simplest(condition)) == text


@pytest.mark.parametrize(
    ("shape", "condition", "text"),
    [
        ("H,W", "H >= 1", "any size"),
        ("H,W", "H*W >= 5000 or H*W < 6000", "any size"),
        ("H,W", "H % 16 == 0 and W % 16 == 0", "H, W = multiples of 16"),
        ("H,W", "H > 32 or W > 32", "any size, except H, W = 1..32"),
        ("H,W", "H*W == 6", "H x W = 1x6, 2x3, 3x2, 6x1"),
        (
            "D,H,W",
            "D % 8 == 0 and H % 16 == 0 and W % 16 == 0 and D*H*W > 2048",
            "D = multiples of 8; H, W = multiples of 16; except 8x16x16",
        ),
        ("H,W", "H <= W < 9*H or W < H < 9*W", "9*H > W with 9*W > H"),
        ("1,H", "H not in (110, 198, 374, 792)", "any size, except 110, 198, 374, 792"),
    ],
)
def test_a_simple_set_looks_simple(shape, condition, text):
    assert str(solve(lambda x: x, shape, where=condition, verify=False).sizes) == text


def test_the_end_of_the_sizes_tried_is_not_shown_as_a_limit():
    names = "H", "W"
    tried = Region.up_to(names, 8)
    assert str(SizeSet(tried, tried)) == "every size tried (checked up to 8)"
    larger = tried.within(dict.fromkeys(names, Line.between(3)))
    assert str(SizeSet(larger, tried)) == "of the sizes tried, H, W = 3 or more (checked up to 8)"


def test_a_last_run_that_is_longer_than_the_period():
    line = Line.of_runs([*((n, n + 1) for n in range(2, 20, 2)), (20, 90), (95, 96)])
    text = str(SizeSet(Region.box(("H",), {"H": line})))
    assert [size for size in range(1, 200) if in_set(text, {"H": size})] == list(line)


@pytest.mark.parametrize(
    ("members", "text"),
    [
        (
            [*range(2, 31, 2), *range(31, 40, 2)],
            "multiples of 2, from 2 to 28, and 30..31, 33, 35, 37, 39",
        ),
        (
            [*range(2, 27, 2), *(n * n for n in range(6, 30))],
            "2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24 and 25 more up to 841",
        ),
    ],
)
def test_a_long_list_does_not_suggest_that_its_first_pattern_goes_on(members, text):
    line = functools.reduce(operator.or_, map(Line.only, members))
    assert describe_line(line) == text
    assert describe_points([(n,) for n in members]).endswith(f"sizes from 2 to {members[-1]}")
