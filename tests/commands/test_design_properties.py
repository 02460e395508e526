"""`design` against brute force in torch, and its bit-vectors against Python's integers."""

import itertools
import math

import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from sizesolver import design
from sizesolver.algebra.evaluate import evaluate
from sizesolver.algebra.expr import Symbol
from sizesolver.algebra.logic import at_least, either, eq, ne
from sizesolver.commands.design.encoding import Oracle

quick = settings(max_examples=25, derandomize=True, deadline=None)

RANGES = {"k": range(1, 5), "s": range(1, 4), "p": range(3)}
LAYERS = [
    "Conv2d(2,2,k,stride=s,padding=p)",
    "Conv2d(2,2,3,stride=2,dilation=s,padding=p)",
    "Conv2d(2,2,k,padding=p,padding_mode='reflect')",
    "Conv2d(2,2,2,groups=s)",
    "ConvTranspose2d(2,2,k,stride=s,output_padding=p)",
    "MaxPool2d(k,s,p)",
    "MaxPool2d(k,s,p,ceil_mode=True)",
    "AvgPool2d(k,padding=p)",
    "Upsample(scale_factor=s)",
]


def output_of(make, *size):
    try:
        return tuple(make()(torch.zeros(1, 2, *size)).shape[2:])
    except (RuntimeError, ValueError):
        return None


@quick
@given(st.lists(st.sampled_from(LAYERS), min_size=1, max_size=3), st.integers(1, 20), st.data())
def test_layer_text_agrees_with_brute_force(layers, side, data):
    text = ", ".join(layers)
    code = compile(f"Sequential({text})", "layers", "eval")
    names = [name for name in RANGES if name in code.co_names]
    outputs = {
        choice: output_of(
            lambda choice=choice: eval(code, vars(nn) | dict(zip(names, choice, strict=True))),
            side,
            side,
        )
        for choice in itertools.product(*[RANGES[name] for name in names])
    }
    wanted = data.draw(st.sampled_from([*sorted({o[0] for o in outputs.values() if o}), 1000]))
    free = {name: RANGES[name] for name in names}
    found = design(
        text, (1, 2, side, side), free=free, where=f"output.shape[2]=={wanted}", limit=99
    )
    expected = {choice for choice, output in outputs.items() if output == (wanted, wanted)}
    assert {tuple(solution[name] for name in names) for solution in found} == expected
    assert found.complete
    assert [solution.cost for solution in found] == sorted(solution.cost for solution in found)


@settings(quick, max_examples=10)
@given(st.integers(1, 4), st.integers(1, 3), st.integers(1, 5))
def test_every_size_agrees_with_brute_force(kernel, stride, step):
    def make(p, q):
        down = nn.Conv2d(2, 2, kernel, stride, p)
        return nn.Sequential(down, nn.ConvTranspose2d(2, 2, 3, stride, 1, q))

    sizes = [size for size in range(8, 40) if size % step == 0]
    expected = {
        (p, q)
        for p, q in itertools.product(range(4), range(3))
        if all(output_of(lambda p=p, q=q: make(p, q), n, n) == (n, n) for n in sizes)
    }
    free = {"0.padding": range(4), "1.output_padding": range(3)}
    found = design(make(0, 0), "1,2,H,H", free=free, same_size=True, where=f"H>=8 and H%{step}==0")
    assert {tuple(solution.values()) for solution in found} == expected


@settings(quick, max_examples=10)
@given(st.integers(8, 40))
def test_repair_finds_one_edit_where_one_will_do(side):
    def make(padding=0, stride=1, dilation=1):
        conv = nn.Conv2d(2, 1, 5, stride, padding, dilation)
        return nn.Sequential(conv, nn.Flatten(), nn.Linear(144, 2))

    edits = {"padding": range(1, 5), "stride": (2, 3), "dilation": (2, 3)}
    working = {
        f"0.{name}"
        for name, numbers in edits.items()
        if any(output_of(lambda e={name: n}: make(**e), side, side) == () for n in numbers)
    }
    repairs = design(make(), (1, 2, side, side))
    singles = {name for r in repairs if len(r) == 1 and r.keeps_weights for name in r}
    assert singles == (set() if side == 16 else working)


def combined(parts):
    operations = st.sampled_from(
        [
            lambda a, b: a + b,
            lambda a, b: a - 3 * b,
            lambda a, b: a * b,
            lambda a, b: a // b,
            lambda a, b: a % b,
            lambda a, b: either(at_least(a, b), a, b + 1),
        ]
    )
    return st.builds(
        lambda f, a, b: f(a, b or 1) if isinstance(b, int) else f(a, b), operations, parts, parts
    )


leaves = st.sampled_from([Symbol("a"), Symbol("b") - 3, Symbol("a") - 9, 2, 7, -5])


@settings(quick, max_examples=100)
@given(st.recursive(leaves, combined, max_leaves=6), st.integers(1, 20), st.integers(1, 6))
def test_bit_vectors_compute_what_python_does(value, a, b):
    oracle = Oracle({"a": (1, 20), "b": (1, 6)}, math.inf)
    point, number = [eq(Symbol("a"), a), eq(Symbol("b"), b)], evaluate(value, {"a": a, "b": b})
    assert oracle.find([*point, eq(value, number), at_least(value, number)]) == {"a": a, "b": b}
    assert oracle.find([*point, ne(value, number)]) is None
    assert oracle.find([*point, at_least(value, number + 1)]) is None
