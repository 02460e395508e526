"""Small random networks, written as source text so that a failure is its own reproducer."""

import itertools
import math
import random
from collections import Counter
from typing import NamedTuple

import torch
from torch import nn

from sizesolver import Budget, UndecidedError, solve
from sizesolver.algebra.evaluate import evaluate
from sizesolver.engine.edges import edges

CHANNELS = 2
SWEEP = {1: 40, 2: 12, 3: 5}  # how far every size is run, by the number of names
MOST_INPUT_ELEMENTS = 20_000
MOST_GROWTH = 2  # layers that enlarge their input


class Network(NamedTuple):
    source: str  # defines `layers` and `forward`
    shape: str
    train: bool

    def build(self):
        names = {"torch": torch, "nn": nn, "F": nn.functional, "math": math}
        exec(self.source, names)
        model = type("Network", (nn.Module,), {"forward": names["forward"]})()
        model.layers = nn.ModuleList(names["layers"])
        return model.train(self.train)

    def __str__(self):
        return f"{self.source}\n# shape {self.shape}, {'train' if self.train else 'eval'} mode"


class _Writer:
    """Each step gives an expression of `x` with the same rank and channels as `x`."""

    def __init__(self, rng, dims):
        self.rng, self.dims, self.pick = rng, dims, rng.choice
        self.layers, self.lines, self.growth = [], [], 0

    def source(self):
        layers = "".join(f"    nn.{layer},\n" for layer in self.layers)
        body = "".join(f"    {line}\n" for line in self.lines)
        return f"layers = [\n{layers}]\ndef forward(self, x):\n{body}    return x"

    def layer(self, text, argument="x"):
        self.layers.append(text.replace("Nd(", f"{self.dims}d("))
        return f"self.layers[{len(self.layers) - 1}]({argument})"

    def per_axis(self, *values):
        if self.rng.random() < 0.7:
            return (self.pick(values),) * self.dims
        return tuple(self.pick(values) for _ in range(self.dims))

    def axis(self):
        return self.rng.randrange(2, 2 + self.dims)

    def smooth_mode(self):
        return ("linear", self.pick(["bilinear", "bicubic"]), "trilinear")[self.dims - 1]

    def step(self):
        steps = [self.conv] * 4 + [self.pool] * 3 + [self.norm, self.pad, self.crop, self.regroup]
        steps += [self.adaptive, self.elementwise]
        return self.pick(steps + [self.enlarge] * 3 * (self.growth < MOST_GROWTH))()

    def conv(self):
        stride, padding = self.per_axis(1, 1, 2, 2, 3), self.per_axis(0, 0, 1, 1, 2, 3)
        if self.rng.random() < 0.15:
            stride, padding = 1, repr("same")
        mode = self.pick(["zeros", "zeros", "zeros", "reflect", "replicate", "circular"])
        return self.layer(
            f"ConvNd(2, 2, {self.per_axis(1, 2, 3, 3, 4)}, {stride}, {padding}, "
            f"{self.per_axis(1, 1, 1, 2)}, {self.pick([1, 2])}, padding_mode={mode!r})"
        )

    def pool(self):
        kernel = self.per_axis(1, 2, 2, 3, 4)
        padding = tuple(self.rng.randint(0, size // 2) for size in kernel)
        window = f"{kernel}, {self.per_axis(1, 2, 2, 3)}"
        kinds = [
            f"MaxPoolNd({window}, {padding}, {self.per_axis(1, 1, 2)}",
            f"AvgPoolNd({window}, {padding}",
            f"LPPoolNd(2, {kernel[0]}, {self.pick([1, 2])}",
        ]
        kind = self.rng.choices(kinds, [3, 3, 1])[0]
        return self.layer(f"{kind}, ceil_mode={self.pick([False, True])})")

    def adaptive(self):
        kind = self.pick(["Avg", "Max"])
        if self.rng.random() < 0.25:
            return self.layer(f"Adaptive{kind}PoolNd({self.per_axis(1, 2, 3)})")
        if self.rng.random() < 0.5:
            factor = self.pick([0.5, 0.25, 0.75, 0.3, "1 / 3"])
            mode = self.pick(["nearest", "area", self.smooth_mode()])
            return f"F.interpolate(x, scale_factor={factor}, mode={mode!r})"
        size = self.pick(
            ["n // 2", "math.ceil(n / 3)", "max(n - 2, 1)", "min(n, 4)", "round(n / 2)"]
        )
        return f"F.adaptive_{kind.lower()}_pool{self.dims}d(x, [{size} for n in x.shape[2:]])"

    def enlarge(self):
        self.growth += 1
        if self.rng.random() < 0.4:
            mode = self.pick(["nearest", "nearest-exact", self.smooth_mode()])
            return self.layer(
                f"Upsample(scale_factor={self.per_axis(2, 2, 1.5, 1.25)}, mode={mode!r})"
            )
        stride = self.per_axis(1, 2, 2, 3)
        extra = tuple(self.rng.randrange(step) for step in stride)
        return self.layer(
            f"ConvTransposeNd(2, 2, {self.per_axis(1, 2, 3, 4)}, {stride}, "
            f"{self.per_axis(0, 0, 1, 2)}, {extra}, dilation={self.per_axis(1, 1, 2)})"
        )

    def norm(self):
        kinds = ["BatchNormNd(2)", "BatchNormNd(2, track_running_stats=False)", "InstanceNormNd(2)"]
        return self.layer(self.pick([*kinds, "GroupNorm(1, 2)", "GroupNorm(2, 2)"]))

    def pad(self):
        mode = self.pick(["constant", "reflect", "replicate", "circular"])
        if self.rng.random() < 0.35:
            unit = self.pick([2, 3, 4])
            amounts = f"[p for n in x.shape[:1:-1] for p in (0, -n % {unit})]"
        else:
            amounts = [self.pick([-1, 0, 0, 1, 1, 2]) for _ in range(2 * self.dims)]
        return f"F.pad(x, {amounts}, {mode!r})"

    def crop(self):
        axis = self.axis()
        size = f"x.shape[{axis}]"
        if self.rng.random() < 0.25:
            return f"x.chunk({self.pick([2, 3])}, {axis})[{self.pick([0, 1, -1])}]"
        part = self.pick(["1:", ":-1", "1:-1", "::2", ":3", "-4:", "1::3", f":{size} // 2 * 2"])
        return f"x[{':, ' * axis}{part}]"

    def regroup(self):
        axis, other, verb = self.axis(), self.axis(), self.pick(["view", "reshape"])
        return self.pick(
            [
                f"x.transpose({axis}, {other})",
                "x.movedim(1, -1).contiguous().movedim(-1, 1)",
                f"{self.layer('Linear(2, 2)', 'x.movedim(1, -1)')}.movedim(-1, 1)",
                f"x.flatten(2).transpose(1, 2).{verb}(x.shape)",
                f"x.transpose(1, {axis}).{verb}(x.shape[0], 2, -1).{verb}(x.shape)",
                f"x.{verb}(-1).{verb}(x.shape)",
                f"x.unflatten({axis}, (-1, {self.pick([2, 3])})).mean({axis + 1})",
                f"x.unfold({axis}, {self.pick([2, 3])}, {self.pick([1, 2, 3])}).sum(-1)",
            ]
        )

    def elementwise(self):
        gate = f"x * x.mean({tuple(range(2, 2 + self.dims))}, keepdim=True)"
        dropout = "F.dropout(x, 0.1, self.training)"
        return self.pick(["x.relu()", "x.softmax(1)", f"x.flip({self.axis()})", gate, dropout])

    def block(self, depth):
        kinds = [self.chain] * 4 + [self.branch] * 2 + [self.skip] * 3 * (depth < 2)
        self.pick(kinds)(depth)

    def chain(self, depth):
        self.lines.append(f"x = {self.step()}")

    def branch(self, depth):
        size, other = f"x.shape[{self.axis()}]", f"x.size({self.axis()})"
        number = self.rng.randint(2, 6)
        tests = [f"{size} % 2", f"{size} % 3 == 1", f"{size} > {number}", f"{size} == {number}"]
        test = self.pick([*tests, f"{size} > {other}", f"x.numel() < {10 * number}"])
        forms = [
            lambda: [f"if {test}:", f"    x = {self.step()}"],
            lambda: [f"x = {self.step()} if {test} else {self.step()}"],
            lambda: [f"if {test}:", "    raise ValueError"],
            lambda: [
                "try:",
                f"    x = {self.step()}",
                "except (RuntimeError, ValueError):",
                "    pass",
            ],
        ]
        self.lines += self.rng.choices(forms, [3, 3, 1, 1])[0]()

    def skip(self, depth):
        kept = f"skip{len(self.lines)}"
        self.lines.append(f"{kept} = x")
        if self.growth < MOST_GROWTH and self.rng.random() < 0.7:  # one level of a U-Net
            self.growth += 1
            down = ["MaxPoolNd(2)", "AvgPoolNd(2, ceil_mode=True)", "ConvNd(2, 2, 3, 2, 1)"]
            up = ["Upsample(scale_factor=2)", "ConvTransposeNd(2, 2, 4, 2, 1)"]
            self.lines.append(f"x = {self.layer(self.pick(down))}")
            if self.rng.random() < 0.5:
                self.block(depth + 1)
            self.lines.append(f"x = {self.layer(self.pick(up))}")
        else:
            self.block(depth + 1)
        gaps = f"[p for a, b in zip({kept}.shape[:1:-1], x.shape[:1:-1]) for p in (0, a - b)]"
        joins = [
            lambda: f"x + {kept}",
            lambda: f"x.clone().add_({kept})",
            lambda: self.layer("ConvNd(4, 2, 1)", f"torch.cat([x, {kept}], 1)"),
            lambda: f"torch.cat([x, {kept}], {self.axis()})",
            lambda: f"F.interpolate(x, size={kept}.shape[2:]) * {kept}",
            lambda: f"F.pad(x, {gaps}) + {kept}",
            lambda: f"x - {kept}[(..., *[slice(n) for n in x.shape[2:]])]",
        ]
        self.lines.append(f"x = {self.pick(joins)()}")

    def head(self, width):
        rows = ["x.flatten(1)", "x.view(x.size(0), -1)", f"x.view(-1, {width})"]
        rows += [f"x.reshape(-1, {width})", "x.movedim(1, -1).reshape(len(x), -1)"]
        self.lines.append(f"x = {self.layer(f'Linear({width}, 2)', self.pick(rows))}")


def random_network(seed):
    rng = random.Random(seed)
    axes = rng.choice(["L", "L", "H,H", "H,H", "H,W", "H,W", "H,W", "D,D,D", "D,H,H", "D,H,W"])
    batch = rng.choice(["1", "2"] if axes == "D,H,W" else ["1", "1", "2", "2", "N"])
    shape, train = f"{batch},{CHANNELS},{axes}", rng.random() < 0.4
    writer = _Writer(rng, axes.count(",") + 1)
    for _ in range(rng.randint(1, 4)):
        writer.block(0)
    if rng.random() < 0.3:  # a head that fits some size
        body, names = Network(writer.source(), shape, train).build(), _names(shape)
        tries = ([rng.randint(1, SWEEP[len(names)]) for _ in names] for _ in range(8))
        found = next(filter(None, (_real_shape(body, shape, point) for point in tries)), (1, 8))
        writer.head(max(math.prod(found[1:]), 1))
    return Network(writer.source(), shape, train)


def _names(shape):
    return list(dict.fromkeys(filter(str.isalpha, shape.split(","))))


def _input_sizes(shape, point):
    sizes = dict(zip(_names(shape), point, strict=True))
    return [sizes.get(axis) or int(axis) for axis in shape.split(",")]


def _real_shape(model, shape, point):
    try:
        with torch.no_grad():
            return tuple(model(torch.ones(_input_sizes(shape, point))).shape)
    except (RuntimeError, ValueError, IndexError, AssertionError, ZeroDivisionError):
        return None


def compare_with_torch(network):
    """Counts of what was compared. Raises AssertionError at the first size that differs."""
    model, names = network.build(), _names(network.shape)
    reach = SWEEP[len(names)]
    try:
        answer = solve(model, network.shape, verify=False, budget=Budget(up_to=reach))
    except UndecidedError:
        return Counter(undecided=1)
    assert "trace is wrong" not in (answer.obstacle or ""), f"{answer.obstacle}\n{network}"
    counts = Counter(["exact" if answer.exact else "bounded"])
    trace, rng = answer.selection.trace, random.Random(0)
    further = [tuple(rng.randint(1, 4 * reach) for _ in names) for _ in range(12)]
    further += itertools.islice(edges(answer.runs.region), 12)
    for point in dict.fromkeys(
        [*itertools.product(range(1, reach + 1), repeat=len(names)), *further]
    ):
        sizes = _input_sizes(network.shape, point)
        if point not in trace.domain or math.prod(sizes) > MOST_INPUT_ELEMENTS:
            continue
        values = dict(zip(names, point, strict=True))
        outputs = [output.shapes[0] for output in trace.outputs if point in output.region]
        claimed = [tuple(evaluate(dim, values) for dim in dims) for dims in outputs]
        found = _real_shape(model, network.shape, point)
        if found and any(not cut.certain and point in cut.lost for cut in trace.cuts):
            counts["sizes that depend on the backend"] += 1
            continue
        message = f"at {values} the answer is {claimed}, torch gives {found}\n{network}"
        assert claimed == ([found] if found else []), message
        assert (point in answer.runs) == bool(found), message
        assert not found or found[0] != sizes[0] or point in answer.sizes, message
        counts["sizes that run" if found else "sizes that raise"] += 1
    return counts
