from collections import OrderedDict

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from sizesolver.errors import InputError
from sizesolver.frontends.loading.examples import LeNet
from sizesolver.frontends.loading.layer_catalogue import LAYERS
from sizesolver.frontends.loading.layer_spec import Arithmetic, Unknown, substitute, unknowns
from sizesolver.frontends.loading.layer_text import build_layers, parse_layers
from sizesolver.frontends.loading.models import load

CLEAN = "Conv2d(1,6,3), ReLU(), Linear(400,10)"


@pytest.mark.parametrize(
    "text",
    [
        "nn.Conv2d(1, 6, kernel_size=3), torch.nn.ReLU(), nn.Linear(16*5*5, 10),",
        (
            "nn.Sequential(\r\n\tnn.Conv2d(1,6,3),  # it's (the) stem\r\n nn.ReLU(),\r\n"
            "nn.Linear(20**2,\r\n 10),\r\n)\r\n"
        ),
        f"\ufeffimport torch.nn as nn\nmodel = nn.Sequential({CLEAN})",
        "Conv2d(1,6,3)\n\nReLU()\nLinear(400,10)",
        "Conv2d(1,6,3) -> ReLU; Linear(400,10)",
        f"[{CLEAN}]",
        f"{CLEAN}  # from net.py",
        f"{CLEAN}  # weights in net.pt",
        "(0): Conv2d(1,6,3)\n(1): ReLU()\n(2): Linear(400,10)",
    ],
)
def test_spellings_of_one_model(text):
    assert str(load(text)) == str(load(CLEAN))


CODE = "nn.Sequential(\n    nn.Conv2d(1, 6, 3),\n    nn.ReLU(),\n    nn.Linear(400, 10),\n)"
PRINTED = str(eval(CODE))


def prompted(first, rest, text):
    return first + text.replace("\n", f"\n{rest}")


@pytest.mark.parametrize(
    "text",
    [
        prompted(">>> ", "... ", CODE),
        prompted(">>> ", "... ", CODE) + f"\n{PRINTED}\n>>>",
        prompted(">>> m = ", "... ", CODE) + f"\n>>> print(m)\n{PRINTED}",
        f">>> model = build()\n>>> model.features\n{PRINTED}",
        prompted("In [3]: net = ", "   ...: ", CODE) + f"\n\nIn [4]: net\nOut[4]: \n{PRINTED}",
        f"In [ ]:\n%matplotlib inline\nnet = {CODE}\nnet",
        f"Out[12]: {PRINTED}",
        f"print(model)\n{PRINTED}",
        f"```python\n{CODE}\n```",
        f"```{CODE}```",
        f"`{CLEAN}`",
        f"\u201c{CLEAN}\u201d",
        prompted("> ", "> ", CODE),
        f"return {CODE}",
        f"self.body: nn.Module = {CODE}.cuda().eval()",
        f"{CODE}.to(torch.device('cuda' if torch.cuda.is_available() else 'cpu'))",
        f"device = torch.device('cpu')\nm = {CODE}\nm = m.to(device)\nm.eval();\nprint(m)",
        f"from torch.nn import (\n  Conv2d,\n  ReLU,\n)\nimport torch; {CLEAN}",
        "stride = 1\nn = 3 + 2\nSequential(Conv2d(1,6,3,\nstride=stride\n),ReLU(),Linear(400,n*2))",
        "Conv2d(1,6,3,padding_mode=\u2018zeros\u2019) \u2192 ReLU(),\u00a0Linear(20\u00d720,10)",
        "Conv2d(1,6,3,device=device), ReLU().to(device), Linear(400,10,True)",
    ],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_pasted_text_is_the_model_that_python_builds(text, newline):
    assert str(load(text.replace("\n", newline))) == PRINTED


def common_layers():
    for n in (1, 2, 3):

        def make(name, *args, n=n, **kwargs):
            return getattr(nn, f"{name}{n}d")(*args, **kwargs)

        yield make("Conv", 4, 6, 3, 2, 1, 2, groups=2, bias=False, padding_mode="reflect")
        yield make("Conv", 1, 2, 3, padding="same")
        yield make("Conv", 1, 2, 3, padding="valid")
        yield make("ConvTranspose", 1, 2, 3, 2, 1, output_padding=1)
        yield make("LazyConv", 2, 3)
        yield make("MaxPool", 3, 2, 1, ceil_mode=True)
        yield make("LPPool", 2, 3)
        yield make("ConstantPad", 1, -0.5)
        yield make("AdaptiveAvgPool", (None, 2, 3)[-n:])
        for name in ("AvgPool", "MaxUnpool", "AdaptiveMaxPool", "BatchNorm", "InstanceNorm"):
            yield make(name, 2)
        for name in ("ZeroPad", "ReflectionPad", "ReplicationPad", "CircularPad"):
            yield make(name, 1)
        yield from (make("Dropout"), make("LazyBatchNorm"), make("LazyInstanceNorm"))
    yield from (nn.Upsample(scale_factor=2), nn.Upsample(size=(4, 5), mode="bilinear"))
    yield from (nn.UpsamplingBilinear2d(scale_factor=2), nn.UpsamplingNearest2d(size=4))
    yield from (nn.LayerNorm(8), nn.RMSNorm(8), nn.GroupNorm(2, 8), nn.LocalResponseNorm(2))
    yield from (nn.Linear(2, 3, bias=False), nn.LazyLinear(3), nn.Bilinear(2, 3, 4))
    yield from (nn.Embedding(5, 2, padding_idx=0), nn.EmbeddingBag(5, 2), nn.SyncBatchNorm(2))
    yield from (nn.LSTM(2, 3, 2, batch_first=True), nn.GRU(2, 3), nn.RNN(2, 3), nn.GRUCell(2, 3))
    yield from (nn.Unfold(2), nn.Fold((4, 4), 2), nn.PixelShuffle(2), nn.PixelUnshuffle(2))
    yield from (nn.Unflatten(1, (2, 3)), nn.ChannelShuffle(2), nn.Threshold(0.1, 2))
    yield from (nn.ReLU(inplace=True), nn.Softmax(dim=-1), nn.GELU("tanh"), nn.Identity())
    for name in (*nn.modules.activation.__all__, "Flatten", "Dropout", "AlphaDropout"):
        if name not in ("Threshold", "MultiheadAttention"):
            yield LAYERS[name]()


@pytest.mark.parametrize("layer", list(common_layers()), ids=lambda layer: type(layer).__name__)
def test_printed_layers_read_back(layer):
    printed = str(nn.Sequential(layer, nn.ReLU()))
    assert str(load(printed)) == printed


def test_printed_torch_size():
    printed = str(nn.Unflatten(1, torch.Size([2, 3])))
    assert load(printed)(torch.zeros(1, 6)).shape == (1, 2, 3)


def test_names_and_nesting_are_kept():
    block = nn.Sequential(OrderedDict({"conv-1": nn.Conv2d(1, 2, 3), "act": nn.ReLU()}))
    printed = str(nn.Sequential(OrderedDict(stem=block, empty=nn.Sequential(), head=nn.Flatten())))
    assert str(load(printed)) == printed
    assert str(load(" ".join(printed.split()))) == printed
    assert str(load(f"(features): {printed}")) == printed
    typed = "Sequential(OrderedDict([('conv-1', Conv2d(1,2,3)), ('act', ReLU())]))"
    assert str(load(typed)) == str(block)


@pytest.mark.parametrize(
    "text", ["Sequential(\n  (0-2): 3 x Linear(2, 2)\n)", "[Linear(2,2)] * 3", "3 * Linear(2,2)"]
)
def test_repeats_are_separate_layers(text):
    assert [name for name, _ in load(text).named_children()] == ["0", "1", "2"]


def test_unknowns_are_filled_in_when_built():
    spec = parse_layers("Conv2d(1, 6, (k, 3), stride=s, padding=k//2, padding_mode=reflect)")
    assert unknowns(spec) == ("k", "s")
    assert spec.children[0][1].arguments["padding"] == Arithmetic("//", Unknown("k"), 2)
    conv = build_layers(substitute(spec, {"k": 5, "s": 2}))[0]
    assert (conv.kernel_size, conv.stride, conv.padding) == ((5, 3), (2, 2), (2, 2))


@given(
    st.recursive(
        st.integers(1, 9).map(str),
        lambda inner: (
            st.tuples(inner, st.sampled_from("+-*"), inner).map("".join).map("({})".format)
        ),
        max_leaves=8,
    )
)
def test_arithmetic_is_pythons(expression):
    assert load(f"Flatten({expression})")[0].start_dim == eval(expression)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Conv2D(1,6,3)", "did you mean Conv2d"),
        ("ReLU(),\nMaxpool(2)", "line 2; did you mean MaxPool"),
        ("Conv2d(1,6)", "needs kernel_size"),
        ("Conv2d(1,6,3,strides=2)", "did you mean stride"),
        ("Conv2d(1,6,3,stride=0)", "stride must be 1 or more"),
        ("MaxPool2d(3/2)", "whole number"),
        ("Conv2d(3,6,3,groups=2)", "divisible by groups"),
        ("Linear(2,2,True,'cuda')", "too many arguments"),
        ("Conv2d(1,6,k)", "no value for k.*design"),
        ("Conv2d(1,6,3", "1 opening and 0 closing"),
        ("ReLU(),\nLinear(1 2)", "line 2"),
        ("Linear(1//0,2)", "divides by zero"),
        ("Sequential()", "no layers"),
        ("ModuleList([ReLU()])", "no forward"),
        ("self.a = nn.ReLU()\nself.b = nn.ReLU()", "lines 1 and 2.*order.*Sequential"),
        (">>> nn.Conv1d(1, 1, 3)\nConv1d(1, 1, kernel_size=(3,))", "lines 1 and 2"),
        (f">>> m.features\n{PRINTED}\n>>> m.head\n{PRINTED}", "lines 2 and 8"),
        (f">>> a = nn.ReLU()\n>>> print(b)\n{PRINTED}", "line 2 is Python code"),
        (f"head = Sequential(ReLU())\n{PRINTED}", "lines 1 and 2"),
        (f"m = {CODE}\nm.append(nn.ReLU())", "line 6 is Python code.*net.py:Net"),
        (f"m = {CODE}\nm[0] = nn.ReLU()", "line 6 is Python code"),
        ("class Net(nn.Module):\n  def forward(self, x):\n    return x", "Python code.*net.py:Net"),
        (">>> print(m)\nSequential(\n  (0): ReLU()\n  ...\n)", "left out"),
        ("```\n>>> import torch\n>>> Sequential(\n... Conv2D(1,6,3))", "line 4; did you mean"),
        ("from same_padding import Conv2d\nConv2d(1,6,3)", "Conv2d is from 'same_padding'"),
        (f"{CODE}.train()", "line 5; remove it and pass --train"),
        (f"{CODE}.to(device, torch.float16)", "float32"),
        (f"{CODE}.append(ReLU())", "cannot call .append"),
        ("Linear(1,176, 10)", "bias.*thousands"),
        ("Linear(9,216, 1)", "bias.*thousands"),
        ("Linear(1,176, 1,000)", "thousands"),
        (f"nn.DataParallel({CODE})", "without this wrapper"),
        ("Linear(4,096, 10)", "thousands"),
        (str(LeNet()), "LeNet lists its layers but not how forward"),
        (str(nn.Sequential(LeNet())), "LeNet lists its layers but not how forward"),
        (str(LeNet())[7:-1], "do not show how forward"),
        ("Linear(2**2**99,1)", "too large"),
        ("Linear(9**99,1)", "too large"),
        ("[[ReLU()]*999]*999", "limit is 20000"),
        ("LSTM(1,1,10**9)", "limit is 1000"),
        pytest.param("Sequential(" * 60 + "ReLU()" + ")" * 60, "limit is 50", id="deep"),
        pytest.param("Sequential(" * 600 + "ReLU()" + ")" * 600, "limit is 50", id="deeper"),
        pytest.param("Linear(" + "1+" * 50_000 + "1,1)", "limit is 50", id="long-sum"),
        pytest.param("ReLU()," * 600_000, "too long", id="long-text"),
    ],
)
def test_bad_text_gets_one_line_with_the_cause(text, cause):
    with pytest.raises(InputError, match=cause) as caught:
        load(text)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize("template", ["{}", "Linear({}, 2)", "Identity(x=[{} for _ in 'a'])"])
def test_code_is_never_run(template, tmp_path):
    marker = tmp_path / "ran"
    with pytest.raises(InputError):
        load(template.format(f"open({str(marker)!r}, 'w')"))
    assert not marker.exists()


def test_ten_thousand_layers():
    assert len(load("ReLU()\n" * 10_000)) == 10_000


def test_huge_weights_are_not_allocated():
    weight = load("Linear(10**6, 10**6)")[0].weight
    assert weight.is_meta
    assert weight.shape == (10**6, 10**6)
