"""Small random `forward`s that mix lookups, layouts, masks, draws and caches, as source text.

A block takes `x` of shape (batch, 4, length) to another such `x`. Its lines are separated by `;;`.
Those marked `top:`, `class:` or `init:` go to the module, the class or `__init__`. `$i` numbers the
block, and `_blanks` fills in the other `$names`.
"""

import collections
import contextlib
import functools
import itertools
import math
import random
import re
from collections import Counter
from string import Template
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from sizesolver import Budget, InputError, UndecidedError, solve

SWEEP = 24
FURTHER = (32, 33, 48, 64, 101)  # where only a proof is compared
MOST_DRAWS = 2

LOOKUPS = [
    "x = x.narrow(2, 0, {$at: 2, $rows: 3, 4: 5}[$n])",
    "top: KEEP$i = {n: n // 2 for n in range($few, $rows, 2)};; x = x[..., : KEEP$i[$n]]",
    "x = F.avg_pool1d(x, {$at: 30, $rows: 2}.get($n, $few))",
    "x = x[..., {0: 0, 1: 1}[$n % 3] :]",
    "class: ALLOWED$i = frozenset(range($few, 30, 3));; assert $n not in self.ALLOWED$i",
    "init: self.sizes$i = [$at, $rows];; if $n in self.sizes$i:;;     x = $step",
    "if $n % $unit in {1, 2}:;;     x = $step",
    "if ($n, x.shape[1]) in {($at, 4), ($rows, 4)}:;;     raise ValueError",
    "top: BAD$i = {(1, 4, $at), (2, 4, $rows)};; assert x.shape not in BAD$i",
    "x = x[..., : (1, 2, 5, 7, 9)[$n // $unit]]",
    "x = x[..., list(range($few, $rows)).index($n) :]",
    (
        "init: self.by$i = nn.ModuleDict({str(n): nn.Linear(n, $at) for n in range($few, $rows)})"
        ";; x = self.by$i[str($n)](x)"
    ),
    (
        "init: self.stage${i}_0 = nn.Identity();; init: self.stage${i}_1 = nn.AvgPool1d($unit)"
        ";; x = getattr(self, f'stage${i}_{$n % $few}')(x)"
    ),
    "class: gain${i}_$at = 2;; if hasattr(self, 'gain${i}_%d' % $n):;;     x = $step",
    "if '{}'.format($n).endswith('$few'):;;     x = $step",
    "x = x.narrow(2, 0, $unit * len(str($n)))",
    "assert len({$n, $at, $rows}) == 3",
    "try:;;     x = x[..., {$at: 1, $rows: 2}[$n] :];; except KeyError:;;     x = $step",
    (
        "match $n:;;     case $at | $rows:;;         raise ValueError"
        ";;     case _:;;         x = $step"
    ),
]

LAYOUTS = [
    "x = F.pad(x.transpose(1, 2), (0, 0, 0, -$n % $unit)).view(len(x), -1).view(len(x), 4, -1)",
    "x = F.pad(x.mT.contiguous().mT, (0, -$n % $unit)).view(len(x), -1).view(len(x), 4, -1)",
    "x = $step;; x = x.$view(len(x), -1).$view(len(x), 4, -1)",
    "x = x[..., :$at].$view(-1).$view(len(x), 4, -1)",
    "x = x[..., : $n // $unit * $unit].$view(len(x), -1).$view(len(x), 4, -1)",
    "x = x[..., ::2].$view(len(x), -1).$view(len(x), 4, -1)",
    "x = x.permute(0, 2, 1).$copy.$view(len(x), 4, -1)",
    "x = x.transpose(1, 2).contiguous().transpose(1, 2)",
    "if $n % $unit:;;     x = x.mT.contiguous().mT",
    "x = x.contiguous() if $n > $at else x.permute(2, 0, 1).contiguous().permute(1, 2, 0)",
    "x = x.$copy.$view(len(x), -1).$view(x.shape)",
    "x = x[..., :1].expand(-1, -1, $n).$copy.$view(len(x), -1).$view(x.shape)",
    "x = x.unflatten(2, (-1, $few)).transpose(2, 3).$view(len(x), 4, -1)",
    "x = torch.cat([x, x[..., : $n % $unit]], 2).$view(len(x), -1).$view(len(x), 4, -1)",
    (
        "y = x[:, :, None].contiguous(memory_format=torch.channels_last)"
        ";; x = F.pad(y, (0, $n % $unit)).$view(len(x), -1).$view(len(x), 4, -1)"
    ),
    "init: self.mix$i = nn.Linear(4, 4);; x = self.mix$i(x.transpose(1, 2)).transpose(1, 2)",
    "init: self.norm$i = nn.BatchNorm1d(4);; x = self.norm$i(x)",
    "if not x[..., :$at].is_contiguous():;;     x = $step",
    (
        "try:;;     x = x[..., :$at].view(-1).view(len(x), 4, -1)"
        ";; except RuntimeError:;;     x = $step"
    ),
]

_TABLE = "init: self.table$i = nn.Embedding($rows, 4);; "
MASKS = [
    _TABLE + "x = x + self.table$i($positions).mean(1)[..., None]",
    _TABLE + "x = x + self.table$i($positions).transpose(1, 2)",
    _TABLE + "x = x + self.table$i.weight[$positions].sum()",
    _TABLE + "at = $positions;; at = at + $few if $n % 2 else at;; x = x + self.table$i(at).sum()",
    _TABLE + "x = x + self.table$i(($positions).clamp(max=$at + $few)).sum()",
    _TABLE + "x = x + self.table$i($length)[..., None]",
    (
        "init: self.register_buffer('bias$i', torch.zeros($rows))"
        ";; x = x + self.bias$i.index_select(0, ($positions)[0]).sum()"
    ),
    "x = x + F.one_hot($positions, $rows).sum()",
    "x = x + x.gather(2, ($length - $few)[:, None, None])",
    "x = x + x[torch.arange(len(x)), :, $length - 1][..., None]",
    "x = x[..., : $length.max() - $few]",
    "x = x.narrow(2, 0, int($length[0]) // 2 + 1)",
    "if $length.max().item() > $rows:;;     raise ValueError",
    "if mask.all():;;     x = $step",
    "x = x.masked_fill(mask[:, None, : $n] == 0, 0)",
    "mask = mask[:, ::2];; x = x[..., ::2] * mask[:, None]",
    "mask = F.pad(mask, (0, -$n % $unit));; x = x + torch.zeros($rows)[mask.sum(1)].sum()",
]

DRAWS = [
    "x = x.narrow(2, 0, $unit * $draw + 1)",
    "x = x[..., $draw :]",
    "x = F.avg_pool1d(x, $draw + 1)",
    "x = x + x.unflatten(2, (-1, $draw + 1)).sum()",
    "x = x + x[..., $few * $draw, None]",
    "x = F.pad(x, (0, $few * $draw), 'reflect')",
    "if $draw:;;     x = $step",
    "if self.training and $draw:;;     x = $step",
    "x = $step if $draw == $n % 3 else x",
    "assert $n + $draw != $at",
    "for _ in range($draw):;;     x = $step",
    "x = x[..., : $n - {0: 0, 1: $few, 2: $unit}[int($draw)]]",
    "x = x + torch.zeros($rows)[$n + $draw]",
    "x = F.dropout(x, 0.5, self.training) + torch.randn_like(x)",
    "x = x[..., torch.randperm($n)[:$at]]",
]

_RAMP = "def ramp$i(n):;; top:     return $ramp;; x = x + ramp$i($n)"
CACHES = [
    "top: @functools.lru_cache(maxsize=$few);; top: " + _RAMP,
    "top: @functools.cache;; top: " + _RAMP,
    (
        "top: @functools.cache;; top: def half$i(shape):;; top:     return shape[2] // $unit"
        ";; x = x.narrow(2, 1, half$i(x.shape))"
    ),
    "top: def ramp$i(n, seen={}):;; top:     return seen.setdefault(n, $ramp);; x = x + ramp$i($n)",
    (
        "$store = {};; n = $n;; if $key not in $cache:;;     $cache[$key] = $ramp"
        ";; x = x + $cache[$key]"
    ),
    (
        "$store = {};; n = $n;; found = $cache.get($key);; if found is None:"
        ";;     found = $cache[$key] = $ramp;; x = x + found"
    ),
    (
        "$store = collections.OrderedDict();; n = $n;; try:;;     x = x + $cache[$key]"
        ";; except KeyError:;;     $cache[$key] = $ramp;;     x = x + $cache[$key]"
    ),
    (
        "$store = collections.defaultdict(list);; n = $n;; if not $cache[$key]:"
        ";;     $cache[$key].append($ramp);; x = x + $cache[$key][0]"
    ),
    "$store = {$at: torch.zeros($few)};; n = $n;; x = x + $cache.setdefault(n, $ramp)",
    (
        "$store = [torch.zeros($at)];; n = $n;; if len($cache[0]) < n:;;     $cache[0] = $ramp"
        ";; x = x + $cache[0][:n]"
    ),
    "$store = [];; n = $n;; if not $cache:;;     $cache.append($ramp);; x = x + $cache[0]",
    (
        "top: LAST$i = None;; global LAST$i;; n = $n;; if LAST$i is None or len(LAST$i) != n:"
        ";;     LAST$i = $ramp;; x = x + LAST$i"
    ),
    (
        "class: longest$i = 0;; n = $n;; if n > self.longest$i:"
        ";;     type(self).longest$i, type(self).ramp$i = n, $ramp;; x = x + self.ramp$i[:n]"
    ),
]

_EACH = "for t in range($n):;;     "
LOOPS = [
    "x = torch.stack([x[..., t] for t in range($few, $n)], 2)",
    "x = torch.cat([x[..., t : t + $few] for t in range(0, $n, $unit)], 2)",
    "x = torch.stack([x[..., t : t + $unit] for t in range(0, $n, $unit)]).sum(0)",
    "x = torch.cat([$step for x in x.split($at, 2)], 2)",
    "out = x[..., :$few];; " + _EACH + "out = torch.cat([out, x[..., t, None]], 2);; x = out",
    "out = x[..., :0];; " + _EACH + "out = torch.cat([out, x[..., t:]], 2)[..., -$few:];; x = out",
    "h = x[..., 0];; outs = [];; " + _EACH + "h = (h + x[..., t]).tanh();;     outs.append(h)"
    ";; x = torch.stack(outs[::-1], 2)",
    "out = torch.zeros_like(x);; " + _EACH + "out[..., t] = x[..., t] + torch.ones($rows)[t]"
    ";; x = out",
    "outs = [x[..., 0]];; " + _EACH + "if t % $unit:;;         outs.append(outs[-1] + x[..., t])"
    ";; x = torch.stack(outs, 2)",
    "for t in range($n // $unit):;;     x = $step if t < $few else x",
    "for t in range($n // $at):;;     x = x[..., 1:]",
    "at = 0;; " + _EACH + "at += $few;; x = x[..., : at - $at]",
    _EACH + "if t == $at:;;         break;;     x = x + x[..., t + 1, None]",
    (
        "at = mask[:, 0] * 0;; for t, column in enumerate(mask.T):;;     at = at + column"
        ";; x = x + torch.ones($rows)[at].sum()"
    ),
    "at = 0;; while at < $n:;;     at += $unit;; x = F.pad(x, (0, at - $n))",
    "at = k = 0;; while at + $few <= $n:;;     at, k = at + 1 + k // $at, k + 1;; x = x[..., k:]",
    "at = 0;; while at < $n:;;     x = x + x[..., at + 1, None];;     at = min($n, at + $unit)",
    "while x.shape[2] > $rows:;;     x = x[..., $few:]",
    "for t in reversed(range($n - $few)):;;     x = x + x[..., 2 * t, None]",
]

# Each fails for some count only if it fails for a mask of all ones.
COUNTS = [
    "x = x + x[x > 0.5].sum()",
    "keep = x[0, 0] > 0;; x = x + (x[0, 1][keep] + x[0, 2, keep]).sum()",
    "x = x + torch.nonzero(mask)[:, 1].sum() + x[..., $at, None]",
    "x = x + torch.ones($rows)[torch.arange(len(mask[mask > 0]))].sum()",
    "x = x + torch.ones($rows)[torch.where(mask[0])[0]].sum()",
    "x = x + mask[0].float().masked_scatter(mask[0] > 0, torch.ones($rows)).sum()",
    "x = x[..., : $n - len(mask[0].unique())]",
    "found = x[x > 0];; x = x + found.topk(min($at, len(found)))[0].sum()",
    "found = x[x > 0];; if len(found):;;     x = x + found.max()",
    "for kind in mask.unique():;;     x = x + (mask == kind).sum()",
]

_EXPERTS = "experts = [lambda x: $step, lambda x: x, lambda x: $step];; "
_GATE = "x[0, :3, 0].argmax()"
UNDECIDED = [
    "if $intricate:;;     x = x.$copy",
    "if $intricate:;;     x = $step",
    "if $intricate:;;     x = x + x.narrow(2, 0, $at).sum()",
    "assert $intricate or $n > $at",
    "x = x.mT.contiguous().mT if $intricate else x;; x = x.$view(len(x), -1).view(len(x), 4, -1)",
    _EXPERTS + f"x = experts[{_GATE} * 0 + 1](x)",
    (
        "init: self.experts$i = nn.ModuleList(nn.Conv1d(4, 4, $few) for _ in range(3))"
        f";; x = self.experts$i[{_GATE}](x)"
    ),
    f"x = F.avg_pool1d(x, $unit) * int({_GATE})",
    "x = F.pad(x, (0, $power - $n))",
    "x = F.pad(x, (0, $power - $n), 'reflect');; x = x.unflatten(2, (-1, $unit)).mean(3)",
    "x = x.narrow(2, 0, $power)",
    "x = x + torch.fft.irfft(torch.fft.rfft(x, n=2 * $power))[..., :$n]",
    "x = x + torch.zeros($rows)[$power]",
    "x = F.avg_pool1d(x, $logarithm + $few)",
    "for _ in range($logarithm):;;     x = x[..., $few:]",
    "if $logarithm > $few:;;     x = $step",
    "x = x.narrow(2, $few, int(math.sqrt($n)))",
    "x = x + torch.Tensor(len(x), 1, $n // $few * $few).zero_()",
    "x = nn.Conv1d(4, 4, $unit).to(x)(x)",
]

_AT = "at = torch.arange($n);; "
VALUES = [
    _TABLE + _AT + "x = x + self.table$i($index).sum()",
    _TABLE + _AT + "x = x + self.table$i.weight[$index].sum()",
    _TABLE + _AT + "x = x + self.table$i(($index).clamp(max=$rows - $few + 2)).sum()",
    _AT + "x = x + x.index_select(2, ($index).flatten()).sum()",
    _AT + "x = x + x[..., $index].sum()",
    "x = x[..., : $count]",
    "x = x.narrow(2, 0, int($count))",
    "x = F.pad(x, (0, $count))",
    "x = x + x.unflatten(2, ($count, -1)).sum()",
    "if $count > $few:;;     x = $step",
    "torch._assert_async(($count + $few) % $unit != 0)",
    "rows, n = (torch.tensor(x.shape[1:]) // torch.tensor([2, $few])).tolist();; x = x[..., :n]",
    "sizes = torch.tensor([$n, $at]);; sizes[0] -= $few;; x = x.narrow(2, 0, sizes.min())",
    (
        _TABLE + "grid = torch.stack(torch.meshgrid(torch.arange($few), torch.arange($n),"
        " indexing='ij'), -1);; grid[..., 0] *= $unit;; x = x + self.table$i(grid.sum(-1)).sum()"
    ),
    (
        _TABLE + "kept = F.pad(mask, (0, -$n % $unit)).ne(0).int()"
        ";; x = x + self.table$i(kept.cumsum(1) * kept + $few).sum()"
    ),
]

KINDS = (UNDECIDED, LOOPS, COUNTS, LOOKUPS, LAYOUTS, MASKS, DRAWS, CACHES, VALUES)

OUTCOMES = {  # every value that a draw can take
    "random.randint(0, 2)": (0, 1, 2),
    "random.randrange(2)": (0, 1),
    "random.choice([0, 2])": (0, 2),
    "random.choices([0, 1], [9, 1])[0]": (0, 1),
    "random.sample(range(3), 2)[1]": (0, 1, 2),
    "random.getrandbits(1)": (0, 1),
    "int(random.random() < 0.1)": (0, 1),
    "int(random.uniform(0, 3))": (0, 1, 2),
    "np.random.randint(3)": (0, 1, 2),
    "int(np.random.choice([1, 2]))": (1, 2),
    "int(np.random.rand() > 0.8)": (0, 1),
    "int(np.random.permutation(3)[0])": (0, 1, 2),
    "int(np.random.binomial(1, 0.3))": (0, 1),
    "int(self.numpy.integers(3))": (0, 1, 2),
    "torch.randint(0, 3, (1,)).item()": (0, 1, 2),
    "int(torch.randint(2, (), generator=self.torch))": (0, 1),
    "int(torch.rand([]) < 0.2)": (0, 1),
    "int(torch.randn(1).item() > 0)": (0, 1),
    "int(torch.randperm(3)[0])": (0, 1, 2),
    "int(torch.bernoulli(torch.tensor(0.5)))": (0, 1),
    "int(torch.empty(1).uniform_(0, 2))": (0, 1),
    "torch.multinomial(torch.ones(3), 1).item()": (0, 1, 2),
}
_ANY_DRAW = re.compile("|".join(map(re.escape, OUTCOMES)))
OWN_GENERATORS = {
    "self.numpy": "np.random.default_rng(0)",
    "self.torch": "torch.Generator().manual_seed(0)",
}

_STEPS = [
    "x[..., 1:]",
    "x[..., :-2]",
    "x.narrow(2, 0, 6)",
    "x.repeat(1, 1, 2)",
    "x.flip(2)",
    "x.mT.contiguous().mT",
    "x.unflatten(2, (-1, 2)).mean(3)",
    "F.max_pool1d(x, 2)",
    "F.avg_pool1d(x, 5, 1)",
    "F.pad(x, (0, 1))",
    "F.pad(x, (0, -x.shape[2] % 4))",
]
_COPIES = ["clone()", "contiguous()", "float()", "relu()", "mul(2)", "flip(2)", "roll(1, 2)"]
_COPIES += ["softmax(1)", "cumsum(2)", "double().float()", "repeat(1, 1, 1)"]
_POSITIONS = [
    "mask.cumsum(1) - 1",
    "(torch.cumsum(mask, dim=1) * mask).long() + 1",
    "(mask.cumsum(-1) - 1).masked_fill(mask == 0, 1)",
    "mask.ne(0).int().cumsum(1)",
    "mask.float().cumsum(1).long()",
    "mask.flip(1).cumsum(1) // 2",
    "torch.where(mask.bool(), mask.cumsum(1), 0)",
    "torch.arange(mask.shape[1]) * mask",
    "torch.cat([mask[:, :2], mask], 1).cumsum(1)",
]
_INDICES = [
    "(at * 0.7).long()",
    "(at / 3).round().long()",
    "torch.ceil(at * 1.1).long()",
    "(at * (13 / len(at))).long()",
    "(at[:, None] * 0.3 - at / 7).long()",
    "(at[:, None] - at).abs()",
    "torch.log(at + 1.0).long()",
    "at.sqrt().floor().long()",
    "torch.where(at < 4, at, 4 + (at / 4).log2().long().clamp(max=8))",
    "torch.where(at > 5, 10 - at, at)",
    "torch.minimum(at + 3, 2 * len(at) - 5 - at)",
    "torch.linspace(0, len(at) - 1, 5).long()",
    "torch.cat([at[2:], at[:3] + 9])",
]
_COUNTS = [
    "torch.ceil(torch.tensor(x.shape[2]) / 3).long()",
    "(x.shape[2] / torch.tensor(7)).long()",
    "(torch.tensor(x.shape[2]) * 0.7).long()",
    "(torch.tensor(x.shape) / 2).round().long()[-1]",
    "torch.tensor(x.shape[1:]).prod() // 9",
    "torch.tensor([3, x.shape[2], 2]).cumsum(0)[1] // 4",
    "torch.arange(x.shape[2]).max()",
]
_LENGTHS = ["mask.sum(1)", "mask.count_nonzero(-1)", "(mask > 0).sum(1)", "mask.cumsum(1)[:, -1]"]
_RAMPS = ["torch.arange(n)", "torch.ones(4, n)[0]", "torch.linspace(0, 1, n)"]
_RAMPS += ["torch.zeros(20)[:n]", "torch.arange(n // 2).repeat(2)"]
_INTRICATE = ["int(x.shape[2] * 0.7) % 2", "x.shape[2] % math.isqrt(x.shape[2]) == 0"]
_LOGARITHMS = [
    "math.ceil(math.log2(x.shape[2]))",
    "int(math.log2(x.shape[2]))",
    "math.ceil(math.log(x.shape[2], 2))",
    "int(math.log(x.shape[2] + 3, 4))",
    "(x.shape[2] - 1).bit_length()",
    "int(np.ceil(np.log2(x.shape[2] // 2 + 1)))",
]
_MODULES = {"torch": torch, "nn": nn, "F": nn.functional, "np": np, "random": random}
_MODULES |= {"functools": functools, "collections": collections, "math": math}


class Forward(NamedTuple):
    source: str  # defines `Model`, whose forward takes `x` and `mask`
    batch: int = 1
    train: bool = False
    verify: bool = False

    @property
    def shapes(self):
        return f"{self.batch},4,L", f"{self.batch},L:long"

    def build(self):
        """A new model, with new globals and classes, so that its caches are empty."""
        names = {"__name__": "random_forward", **_MODULES}
        exec(_compiled(self.source), names)
        return names["Model"]().train(self.train)

    def with_each_draw(self):
        """The same source with its draws replaced by constants, in every combination."""
        pieces = _ANY_DRAW.split(self.source)
        for values in itertools.product(*map(OUTCOMES.get, _ANY_DRAW.findall(self.source))):
            filled = (f"{piece}{value}" for piece, value in zip(pieces, [*values, ""], strict=True))
            yield self._replace(source="".join(filled))

    def output_shape(self, model, length):
        """None if it raises. Train mode is judged with autograd on."""
        x, mask = torch.ones(self.batch, 4, length), torch.ones(self.batch, length).long()
        with contextlib.suppress(Exception), torch.set_grad_enabled(self.train):
            output = model(x, mask)
            return output.shape if type(output) is torch.Tensor else type(output)
        return None

    def __str__(self):
        return f"{self.source}\n# shapes {self.shapes}, train={self.train}, verify={self.verify}"


@functools.lru_cache(maxsize=16)
def _compiled(source):
    return compile(source, "<random forward>", "exec")


def _blanks(rng, index):
    pick = rng.choice
    stores = [("top: ", "CACHE", "CACHE"), ("init: ", "self.cache", "self.cache")]
    stores += [("class: ", "cache", pick(["self.cache", "type(self).cache"]))]
    place, stored, read = pick(stores)
    return {
        "i": index,
        "n": pick(["x.shape[2]", "x.shape[-1]", "x.size(2)"]),
        "few": rng.randint(1, 4),
        "at": rng.randint(5, 12),
        "rows": rng.randint(13, 22),
        "unit": pick([2, 3, 4, 8]),
        "step": pick(_STEPS),
        "view": pick(["view", "view", "view", "reshape"]),
        "copy": pick(_COPIES),
        "positions": pick(_POSITIONS),
        "length": pick(_LENGTHS),
        "index": pick(_INDICES),
        "count": pick(_COUNTS),
        "draw": pick(list(OUTCOMES)),
        "store": f"{place}{stored}{index}",
        "cache": f"{read}{index}",
        "key": pick(["n", "(n, x.dtype)", "x.shape", "tuple(x.shape[1:])", "f'ramp{n}'"]),
        "ramp": pick(_RAMPS),
        "intricate": pick(_INTRICATE),
        "logarithm": pick(_LOGARITHMS),
        "power": f"{pick([2, 2, 2, 4])} ** {pick(_LOGARITHMS)}",
    }


def _block(rng, kind, index):
    """The lines of one block, by where they go."""
    text = Template(rng.choice(kind)).substitute(_blanks(rng, index))
    lines = collections.defaultdict(list)
    for line in text.split(";; "):
        place, code = re.fullmatch(r"(?:(top|class|init): )?(.*)", line).groups("forward")
        lines[place].append(code)
    lines["init"] += [f"{name} = {made}" for name, made in OWN_GENERATORS.items() if name in text]
    return lines


def _indented(lines):
    return [f"    {line}" for line in lines]


def _module(name, lines, result):
    init = ["def __init__(self):", *_indented(["super().__init__()", *lines["init"]])]
    forward = ["def forward(self, x, mask):", *_indented([*lines["forward"], f"return {result}"])]
    return [*lines["top"], f"class {name}(nn.Module):", *_indented(lines["class"] + init + forward)]


def random_forward(seed):
    rng, model = random.Random(seed), collections.defaultdict(list)
    kinds = rng.sample(KINDS * MOST_DRAWS, rng.randint(2, 4))
    for index, kind in enumerate(kinds):
        lines, home = _block(rng, kind, index), rng.choice(["inline", "child", "child", "helper"])
        if home == "child":
            lines = {
                "top": _module(f"Block{index}", lines, "x, mask"),
                "init": [f"self.block{index} = Block{index}()"],
                "forward": [f"x, mask = self.block{index}(x, mask)"],
            }
        elif home == "helper":
            body = _indented([*lines["forward"], "return x, mask"])
            lines["top"] += [f"def helper{index}(self, x, mask):", *body]
            lines["forward"] = [f"x, mask = helper{index}(self, x, mask)"]
        for place, code in lines.items():
            model[place] += code
    source = "\n".join(_module("Model", model, "x"))
    return Forward(source, rng.choice([1, 2]), train=rng.random() < 0.4, verify=seed % 4 == 0)


def _generator_states():
    _, numpy_key, *numpy_rest = np.random.get_state()
    return random.getstate(), numpy_key.tobytes(), numpy_rest, torch.get_rng_state().tolist()


def _shapes_in_turn(forward, model, lengths):
    """What one model gives at one length after another, from fixed seeds."""
    random.seed(0)
    np.random.seed(0)
    torch.default_generator.manual_seed(0)
    return [forward.output_shape(model, length) for length in lengths]


def compare_with_torch(forward):
    """What was compared, in counts. AssertionError means a wrong answer or a side effect."""
    model, lengths = forward.build(), range(1, SWEEP + 1)
    before = _generator_states()
    blames_call = False
    try:
        answer = solve(model, *forward.shapes, verify=forward.verify, budget=Budget(up_to=SWEEP))
    except (UndecidedError, InputError) as error:
        answer, blames_call = None, isinstance(error, InputError)
    assert _generator_states() == before, f"solve moved a global generator\n{forward}"
    assert not (blames_call and _running(forward, lengths)), f"refused, yet it runs\n{forward}"
    counts = Counter(refused=1) if answer is None else _compare_sizes(forward, answer)
    after, untouched = (_shapes_in_turn(forward, it, lengths) for it in (model, forward.build()))
    assert after == untouched, f"after solve the model gives {after}, not {untouched}\n{forward}"
    return counts


def _running(forward, lengths):
    forced = list(forward.with_each_draw())
    return [
        length
        for length in lengths
        if all(each.output_shape(each.build(), length) is not None for each in forced)
    ]


def _compare_sizes(forward, answer):
    lengths = [*range(1, min(answer.limit or SWEEP, SWEEP) + 1), *FURTHER * answer.exact]
    running = _running(forward, lengths)
    verdict = "exact" if answer.exact else "bounded"
    for sizes in (answer.runs, answer.sizes):
        claimed = [length for length in lengths if length in sizes]
        assert claimed == running, f"{verdict} answer {claimed}, torch runs {running}\n{forward}"
    raising = len(lengths) - len(running)
    return Counter({verdict: 1, "sizes that run": len(running), "sizes that raise": raising})
