import math
import pickle

import pytest
import sympy
from formulas import run, symbolic, terms
from hypothesis import given, settings
from hypothesis import strategies as st

from sizesolver.algebra.bounds import bounds
from sizesolver.algebra.evaluate import evaluate
from sizesolver.algebra.expr import Symbol
from sizesolver.algebra.printing import formula, to_sympy
from sizesolver.algebra.ratio import Ratio

H, W = Symbol("H"), Symbol("W")
sizes = st.integers(1, 200)


@settings(max_examples=400)
@given(terms(["H", "W"], products=True), sizes, sizes)
def test_normal_form_keeps_the_value(program, h, w):
    assert evaluate(symbolic(program), {"H": h, "W": w}) == run(program, {"H": h, "W": w})


@settings(max_examples=400)
@given(terms(["H", "W"], products=True), sizes, sizes, st.sampled_from([0, 1, 5, math.inf]))
def test_bounds_hold(program, h, w, room):
    low, high = bounds(symbolic(program), {"H": (h, h + room), "W": (max(w - 3, 1), w)})
    for size in range(h, h + min(room, 40) + 1):
        assert low <= run(program, {"H": size, "W": w}) <= high


@settings(max_examples=60)
@given(terms(["H", "W"], products=True), sizes, sizes)
def test_text_and_sympy_say_the_same(program, h, w):
    value, point = symbolic(program), {"H": h, "W": w}
    expression = to_sympy(value)
    expected = run(program, point)
    assert expression.subs({s: point[s.name] for s in expression.free_symbols}) == expected
    names = {"floor": sympy.floor, "Min": min, "Max": max, "H": sympy.S(h), "W": sympy.S(w)}
    assert eval(formula(value), names) == expected


def test_nested_floors_merge():
    side = ((H - 2) // 2 - 2) // 2
    assert side is (H + 2) // 4 - 2
    assert formula(16 * side * side) == "16*(floor((H + 2)/4) - 2)**2"


def test_padding_to_a_multiple_is_a_ceiling():
    assert H + (7 - H % 7) % 7 is H + -H % 7 is 7 * ((H + 6) // 7)


def test_products_cancel():
    assert (6 * (H - 2) * (W // 2)) // (3 * (H - 2)) is 2 * (W // 2)


def test_pickling_keeps_identity():
    assert pickle.loads(pickle.dumps(H // 2 * W)) is H // 2 * W


@pytest.mark.parametrize("factor", [0.5, 0.1, 0.3, 1 / 3, 0.7, 1.1, 1.15, 1.4, 2.3, math.pi])
def test_scaling_follows_float64(factor):
    scaled = Ratio.of(H) * Ratio.of(factor)
    down, up = scaled.floor(lambda truth: truth is True), scaled.ceil(lambda truth: truth is True)
    for size in range(1, 1200):
        assert evaluate(down, {"H": size}) == math.floor(size * factor)
        assert evaluate(up, {"H": size}) == math.ceil(size * factor)
