"""What a trace knows of the elements of tensors, held against torch on random chains of ops."""

import itertools
import math
import queue
import random
from collections import Counter
from string import Template

import pytest
import torch
from sweeps import assert_agrees
from torch.nn import functional as F

from sizesolver import Budget, solve
from sizesolver.algebra.evaluate import evaluate
from sizesolver.algebra.rounded import Rounded
from sizesolver.engine.engine import Engine, Obstacle
from sizesolver.engine.question import Question
from sizesolver.ir import context
from sizesolver.ir.tensor import ShapeTensor, Span
from sizesolver.rules import cells

SIZES = [*itertools.product((1, 2, 3, 7), (1, 2, 5, 12)), (10, 10), (21, 9), (33, 70), (90, 41)]

STARTS = [
    "torch.arange($n)",
    "torch.arange(-$few, $n + $few)",
    "torch.arange($n, -$few, -$few)",
    "torch.arange(0.0, $n)",
    "torch.arange($n, $n + 3)",
    "torch.arange(h)[:, None] - torch.arange(w)",
    "torch.stack(torch.meshgrid(torch.arange(h), torch.arange(w), indexing='ij'))",
    "torch.stack(torch.meshgrid(torch.arange(h), torch.arange(w), indexing='xy'), -1)",
    "torch.cartesian_prod(torch.arange(h), torch.arange(2))",
    "torch.tensor($n)",
    "torch.tensor($n / $few)",
    "torch.tensor([h, w, $few])",
    "torch.tensor([[h, 2 * w], [-$few, $n - 4]])",
    "torch.tensor([h * $fraction, w])",
    "torch.tensor([$few, 0, -2]) * $n",
    "torch.linspace(-$fraction, $n - 1, $n)",
    "torch.linspace(0, 1, $n + 1)",
    "torch.linspace($n, -$fraction, $few, dtype=torch.long)",
    "torch.stack(torch.meshgrid(torch.arange(h), torch.arange(w), indexing='ij')).flatten(1)",
    "torch.ones(2, $n, dtype=torch.long)",
    "torch.full(($n,), $fraction)",
]
STEPS = [
    *(f"a {sign} $number" for sign in "+-*/"),
    *(f"$number {sign} a" for sign in "+-*/"),
    *(f"a {sign} b" for sign in ("+", "-", "*", "/", "<", "==")),
    *(f"(a {sign} $number).long()" for sign in ("*", "/", "<", "<=", ">", ">=", "==", "!=")),
    *(f"a.{name}()" for name in ["abs", "neg", "relu", "square", "float", "double", "long", "int"]),
    *(f"(a / $number).{name}()" for name in ["floor", "ceil", "round", "trunc"]),
    *(f"(a * $fraction).{name}()" for name in ["floor", "ceil", "round", "trunc"]),
    *(f"(a.abs() + $few).{name}()" for name in ["log", "log2", "log1p", "sqrt", "reciprocal"]),
    *(f"a.{name}()" for name in ["sum", "max", "min", "prod", "flatten", "log", "exp", "clone"]),
    *(f"a.{name}($axis)" for name in ["sum", "amax", "amin", "cumsum", "flip", "unsqueeze"]),
    "a // $whole",
    "a % $whole",
    "a.fmod($whole)",
    "a ** 2",
    "a.clamp(min=$number)",
    "a.clamp(max=$number)",
    "a.clamp(0, $n - 1).long()",
    "torch.minimum(a, b)",
    "torch.maximum(a, b)",
    "torch.minimum(a, $whole - a)",
    "torch.maximum(a - $few, $whole - a)",
    "torch.where(a < $whole, a, $whole - a)",
    "torch.where(a >= $few, (a / $few).log().long(), a)",
    "torch.where($whole > a, b, a * 2)",
    "a.masked_fill(a == $few, $few)",
    "(a > $few).all()",
    "(a % 2 == 0).any()",
    "a[$index]",
    "a[..., $index]",
    "a[..., None] - a[..., None, :]",
    "a.transpose(0, -1).contiguous()",
    "a.flatten(-2)",
    "a.reshape(2, -1)",
    "a.expand(2, *a.shape)",
    "a.roll(1, $axis)",
    "a.repeat_interleave(2, $axis)",
    "a.tile(2)",
    "a[[1, 0, 1]]",
    "a.index_select($axis, torch.tensor([1, 0]))",
    "a.unbind($axis)[-1] if isinstance(a.shape[$axis], int) and a.numel() < 9 else a",
    "torch.cat([a, b], $axis)",
    "torch.cat([a[..., $few:], a * 2], -1)",
    "torch.stack([a, b], $axis)",
    "torch.stack([a, a + $number], $axis)",
    "F.pad(a, ($few, $n % 3), value=$few)",
    "F.pad(a, (-1, $n), value=-1)",
]
WRITES = [
    "a += $whole",
    "a[$index] += $whole",
    "a[..., $index] *= $whole",
    "a[..., $index] = $whole",
    "a[$index] = b[$index]",
    "a[$index].clamp_(max=$few)",
    "a.transpose(0, -1)[$index].neg_()",
    "a.view(-1)[$index] -= $whole",
    "a.transpose_(0, -1)",
    "a.fill_($number)",
    "a.copy_(b)",
]


def filled(rng, template):
    pick = rng.choice
    n, few, fraction = pick("hw"), rng.randint(1, 4), pick([0.1, 0.25, 0.3, 0.7, 1.5, 1 / 3, 2.9])
    whole = pick([few, 7, n, f"(2 * {n} - 1)"])
    return Template(template).substitute(
        n=n,
        few=few,
        fraction=fraction,
        whole=whole,
        number=pick([whole, whole, fraction, -fraction, "(h / w)", f"({n} * {fraction})"]),
        axis=pick([0, -1]),
        index=pick(["0", "-1", "1", "1:", ":2", "::2", f"{n} // 2 :"]),
    )


def run(lines, h, w):
    """The tensors that `lines` leave behind."""
    names = {"torch": torch, "F": F, "h": h, "w": w}
    exec("\n".join(lines), names)
    return [value for name, value in names.items() if name.startswith("made")]


def random_chain(seed):
    """Lines that run at a usual size, each on the latest tensor or on an earlier one."""
    rng = random.Random(seed)
    lines, length = [f"made0 = {filled(rng, rng.choice(STARTS))}"], rng.randint(3, 7)
    while len(lines) < length:
        made = [line.split()[0] for line in lines if line.startswith("made")]
        operands = f"{rng.choice([made[-1], made[-1], *made])}, {rng.choice(made)}"
        if rng.random() < 0.2:
            line = f"a, b = {operands}; {filled(rng, rng.choice(WRITES))}"
        else:
            line = f"made{len(lines)} = (lambda a, b: {filled(rng, rng.choice(STEPS))})({operands})"
        try:
            if max(tensor.numel() for tensor in run([*lines, line], 5, 6)) < 200:
                lines.append(line)
        except (RuntimeError, IndexError, TypeError):
            continue
    return lines


def at(end, point):
    return evaluate(end.recipe if isinstance(end, Rounded) else end, point)


def assert_holds(values, real, point):
    if not real.numel():
        return
    low, high = at(values.low, point), at(values.high, point)
    least, most = real.min().item(), real.max().item()
    assert low <= least <= most <= high
    assert not values.attained or (low, high) == (least, most)
    if isinstance(values, Span):
        assert all(math.floor(element) == element for element in real.flatten().tolist())
        for axis, step in enumerate(values.steps or ()):
            assert (real.double().diff(dim=axis) == step).all()
        for end, sign in ((low, -1), (high, 1)) if values.rises is not None else ():
            corner = [slice(None) if not rise else -(rise == sign) for rise in values.rises]
            assert len(corner) == real.ndim
            assert (real[tuple(corner)] == end).all()
    if values.cells is not None:
        cuts = values.cells.cuts
        assert len(cuts) == real.ndim
        for runs, size in zip(cuts, real.shape, strict=True):
            assert not runs or at(sum(runs), point) == size
        for cell, part in zip(cells.each_cell(cuts), values.cells.parts, strict=True):
            piece = real
            for axis, (start, length, _) in cell.items():
                piece = piece.narrow(axis, at(start, point), at(length, point))
            assert_holds(part, piece, point)


def compare_with_torch(lines):
    """How many tensors were compared, by how much was known of them."""
    seen, counts = queue.SimpleQueue(), Counter()  # a trace undoes writes to a list

    def forward(x):
        tensors = run(lines, *x.shape)
        known = [tensor.known if type(tensor) is ShapeTensor else None for tensor in tensors]
        seen.put((context.current().region, known))
        return x

    if isinstance(Engine.of(forward, ["H,W"]).prove(Question()), Obstacle):
        return counts
    while not seen.empty():
        region, known = seen.get()
        for size in filter(region.__contains__, SIZES):
            try:
                tensors = run(lines, *size)
            except RuntimeError as error:
                if "ZeroDivisionError" in str(error) or "memory location" in str(error):
                    continue  # by an element between the bounds; by a copy onto itself
                raise
            for index, (values, real) in enumerate(zip(known, tensors, strict=True)):
                if values is not None:
                    try:
                        assert_holds(values, real, dict(zip("HW", size, strict=True)))
                    except AssertionError as error:
                        source = "\n".join(lines)
                        error.add_note(f"{source}\n# tensor {index} at {size}: {values}\n{real}")
                        raise
                    counts[type(values).__name__, "cells" if values.cells else "whole"] += 1
    return counts


@pytest.mark.parametrize("first", range(0, 120, 40))
def test_known_values_hold_at_every_size(first):
    counts = Counter()
    for seed in range(first, first + 40):
        counts += compare_with_torch(random_chain(seed))
    assert len(counts) == 4


def padded_to_whole_frames(x):
    stride = torch.tensor(3)
    frames = torch.ceil((x.shape[1] - torch.tensor(2)) / stride + 1).long()
    return F.pad(x, (0, frames * stride - x.shape[1])).view(2, -1)


def grid_in_a_tensor(x):
    ((_, length),) = torch.tensor([x.shape]).tolist()
    return x.view(length // 4, 4)


def logarithmic_buckets(x):
    at = torch.arange(x.shape[1])
    far = (at[:, None] - at).abs()
    large = 4 + (torch.log(far.float() / 4) / math.log(8) * 4).long()
    return torch.ones(8)[torch.where(far < 4, far, torch.min(large, torch.full_like(far, 7)))]


def mirrored_padding(x):
    period = max(2 * x.shape[1] - 2, 1)
    at = torch.arange(-5, x.shape[1] + 5) % period
    return x.index_select(1, torch.minimum(at, period - at))


def relative_positions_in_a_fixed_table(x):
    n = x.shape[1]
    grid = torch.stack(torch.meshgrid(torch.arange(3), torch.arange(n), indexing="ij")).flatten(1)
    gap = (grid[:, :, None] - grid[:, None]).permute(1, 2, 0).contiguous()
    gap[:, :, 0] += 2
    gap[:, :, 1] += n - 1
    gap[:, :, 0] *= 2 * n - 1
    return torch.ones(100)[gap.sum(-1).view(-1)]


def distances_scaled_by_a_fraction(x):
    queries, keys = x.shape[1], (x.shape[1] + 3) // 4
    far = torch.arange(queries)[:, None] - torch.arange(keys) * (queries / keys)
    far += (keys - 1) * (queries / keys)
    return torch.ones(55)[far.long()]


def asserted_grid(x):
    grid = torch.stack(torch.meshgrid(torch.arange(6), torch.arange(x.shape[1]), indexing="ij"), -1)
    torch._assert_async(((grid.flatten(0, 1).flip(1).max(0).values + 1) % 3 == 0).all())
    return x


def positions_before_the_padding(x):
    kept = F.pad(torch.ones_like(x).long(), (0, -x.shape[1] % 8))
    return F.embedding(kept.cumsum(1) * kept, torch.ones(20, 2))


@pytest.mark.parametrize(
    "model",
    [
        padded_to_whole_frames,
        grid_in_a_tensor,
        logarithmic_buckets,
        mirrored_padding,
        relative_positions_in_a_fixed_table,
        distances_scaled_by_a_fraction,
        asserted_grid,
        positions_before_the_padding,
    ],
)
def test_an_idiom_is_proved(model):
    assert_agrees(model, "1,L", exact=True)


@pytest.mark.parametrize(
    "model",
    [
        lambda x: x.view(1, -1)[:, : (x.shape[1] / torch.tensor(41)).long()].max(),
        lambda x: torch.ones(3)[torch.log(torch.arange(1, x.shape[1] + 1)).long()],
        lambda x: torch.ones(9)[(torch.arange(x.shape[1]).float() + 2**24).long() - 2**24],
    ],
    ids=["a rounded reciprocal", "bounds that only enclose", "too large for float32"],
)
def test_rounding_is_never_guessed(model):
    assert_agrees(model, "1,L", exact=None)


def test_the_obstacle_names_the_line_that_uses_the_values():
    def model(x):
        return torch.ones(3)[torch.arange(x.shape[1]).sin().long()]

    line = model.__code__.co_firstlineno + 1
    expected = f"test_known_values.py:{line} indexes with a tensor that is computed from sizes"
    assert expected in solve(model, "1,L", budget=Budget(up_to=4)).obstacle
