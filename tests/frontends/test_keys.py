"""A size as a key, as text, or in `type()`: nothing that the trace cannot see is assumed."""

import collections
import functools
import re
import types

import pytest
import torch
import torch.nn.functional as F
from sweeps import assert_agrees
from torch import nn

SETTINGS = types.SimpleNamespace(windows={"stage": {24: 5, 40: 5}}, side_12=3, side_20=4)


def supported():
    return {32, 48}


def remember(table, key, value):
    table[key] = value


def read_back(table):
    return table.get(12, 1)


def stored_then_read(h):
    table = {}
    if h not in table:
        table[h] = 5
    return read_back(table)


def stored_blindly(h):
    table = {}
    remember(table, h, 5)
    return read_back(table)


def kind_of(value):
    return type(value)


def appended(h):
    names = []
    names.append(f"{h}")
    return 5 if names[0].endswith("0") else 1


PROVED = {
    "literal": lambda h: {32: 4, 48: 6}[h],
    "nested": lambda h: SETTINGS.windows["stage"].get(h, 4),
    "returned": lambda h: 1 if h in supported() else 3,
    "keys": lambda h: 1 if h in {10: 0}.keys() else 3,  # noqa: SIM118
    "unpacked": lambda h: {7: 1}.get(*(h, 3)),
    "default": lambda h: collections.defaultdict(lambda: 3, {10: 2})[h],
    "float_key": lambda h: {2.5: 1}.get(h / 4, 3),
    "pair": lambda h: {(10, 11): 1}.get((h, h + 1), 3),
    "getattr": lambda h: getattr(SETTINGS, f"side_{h}"),
    "getattr_default": lambda h: getattr(SETTINGS, "side_" + str(h), 5),
    "hasattr": lambda h: 1 if hasattr(SETTINGS, "side_%d" % h) else 3,  # noqa: UP031
    "format": lambda h: {"10x5": 1}.get("{}x{}".format(h, h // 2), 3),  # noqa: UP032
    "join": lambda h: {"10_10": 1}.get("_".join(map(str, (h, h))), 3),
    "tuple_text": lambda h: {"(10, 10)": 1}.get(str((h, h)), 3),
    "among_texts": lambda h: 1 if str(h) in ("10", "011") else 3,
    "stored_then_read": stored_then_read,
    "type_in_a_helper": lambda h: 2 if kind_of(h) is int and kind_of(h / 2) is float else 3,
}
CHECKED = {
    "stored_blindly": stored_blindly,
    "set_display": lambda h: len({h, 10}) + 1,
    "counter": lambda h: collections.Counter([h, 10, 10])[10],
    "padded_text": lambda h: {"010": 1}.get(f"{h:03d}", 3),
    "adjacent_text": lambda h: {"1011": 1}.get(f"{h}{h + 1}", 3),
    "substring": lambda h: 1 if str(h) in "10 25" else 3,
    "pattern": lambda h: 1 if re.search("7", f"size {h}") else 3,
    "appended": appended,
    "hash": lambda h: 1 if hash(h) == 10 else 3,
    "intersection": lambda h: 1 if {10, 11} & {h} else 3,
}


@pytest.mark.parametrize("name", [*PROVED, *CHECKED])
def test_a_size_picks_a_factor(name):
    factor = (PROVED | CHECKED)[name]
    assert_agrees(
        lambda x: F.pixel_unshuffle(x, factor(x.shape[-1])), "1,1,H,H", exact=name in PROVED
    )


class PerResolution(nn.Module):
    def __init__(self):
        super().__init__()
        self.heads = nn.ModuleDict({"8": nn.Identity(), "12": nn.Identity(), "20": nn.Identity()})
        for side in (12, 20, 30):
            self.register_buffer(f"position_{side}", torch.zeros(side, side))

    def forward(self, x):
        return self.heads[str(x.shape[2])](x + getattr(self, f"position_{x.shape[2]}"))


def test_layers_named_by_size():
    assert_agrees(PerResolution(), "1,1,H,H", exact=True)


class CachedMethod(nn.Module):
    @functools.lru_cache  # noqa: B019
    def mask(self, side):
        return torch.ones(side // 3 * 3)

    def forward(self, x):
        return x * self.mask(x.shape[-1])


def test_a_cached_method():
    assert_agrees(CachedMethod(), "1,L", exact=True)


def test_the_type_of_a_tensor():
    def model(x):
        plain = kind_of(x) is torch.Tensor and kind_of(x.shape).__name__ == "Size"
        return F.pixel_unshuffle(x, 4) if plain else x

    assert_agrees(model, "1,1,H,H", exact=True)


def test_printing_a_shape_costs_no_proof(capsys):
    def model(x):
        print("shape", x.shape, f"of height {x.shape[2]:>4}")
        message = f"bad height {x.shape[2]}"
        torch._assert(x.shape[2] % 3 == 0, message)
        return x

    assert_agrees(model, "1,1,H,H", exact=True)
    assert "torch.Size([1, 1, H, H]) of height H" in capsys.readouterr().out
