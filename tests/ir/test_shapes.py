import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from sizesolver import solve
from sizesolver.engine.where import parse_where
from sizesolver.errors import InputError
from sizesolver.frontends.loading.infer import infer_shape
from sizesolver.frontends.loading.models import load
from sizesolver.ir.call import InputSpec, size_names
from sizesolver.ir.call_syntax import parse_call


def parse(shape):
    return parse_call([shape])[0]


@pytest.mark.parametrize(
    "shape",
    [
        *("1,3,H,W", " 1, 3, H, W, ", "1 3 H W", "1,3,HxW", "1*3*H*W", "'1,3,H,W'"),
        *("1x3xHxW", "1X3XHXW", "1 x 3 x H x W", "1×3×H×W", "1 × 3 × H × W"),
        *("(1, 3, H, W)", "[1,3,H,W]", "(1, 3, 'H', 'W')", "torch.Size([1, 3, H, W])"),
        *((1, 3, "H", "W"), [np.int64(1), "3", "H", "W"], InputSpec((1, 3, "H", "W"))),
    ],
)
def test_spellings_of_one_shape(shape):
    assert parse(shape) == InputSpec((1, 3, "H", "W"))


@pytest.mark.parametrize(
    ("shape", "canonical"),
    [
        ("input_ids: 1,L :long", "input_ids:1,L:int64"),
        ("input_ids=(1, L):torch.long", "input_ids:1,L:int64"),
        ("mask:1,L", "mask:1,L"),
        ("L:half", "L:float16"),
        ("t:N", "t:(N)"),
        ("t:():long", "t:():int64"),
        ("()", "()"),
        ("1,max_len,idx", "1,max_len,idx"),
        ("batchx3xheightxwidth", "batch,3,height,width"),
        ("N = 2, H = 100, 3", "N=2,H=100,3"),
        (torch.Size([1, 3, 8]), "1,3,8"),
        (torch.zeros(2, 5, dtype=torch.long), "2,5:int64"),
    ],
)
def test_canonical_text(shape, canonical):
    assert str(parse(shape)) == canonical


@given(
    axes=st.lists(
        st.tuples(
            st.integers(1, 10**9) | st.sampled_from(["H", "x", "long", "max"]), st.booleans()
        ),
        max_size=5,
    ),
    dtype=st.sampled_from([None, "int64", "bool"]),
    keyword=st.sampled_from([None, "x", "input_ids"]),
)
def test_text_parses_back(axes, dtype, keyword):
    labels = [f"A{i}" if on and isinstance(dim, int) else None for i, (dim, on) in enumerate(axes)]
    spec = InputSpec(tuple(dim for dim, _ in axes), dtype, keyword, tuple(labels))
    assert parse(str(spec)) == spec


@given(st.text(alphabet="0123HWx×,:=()[] -.*_long²"))
def test_any_text_parses_or_is_refused(text):
    try:
        spec = parse(text)
    except InputError as error:
        spec, message = None, str(error)
    assert parse(str(spec)) == spec if spec else message.startswith("bad shape")


@pytest.mark.parametrize(
    ("shape", "spatial"),
    [
        ("N,3,H,W", (2, 3)),
        ("N,3,8,8", (2, 3)),
        ("1,H=100,W=100,3", (1, 2)),
        ("1,3,T,8,8", (2, 3, 4)),
        ("1,100", (1,)),
        ("2", ()),
    ],
)
def test_spatial_axes(shape, spatial):
    assert parse(shape).spatial == spatial


def test_names_keep_their_first_order():
    assert size_names(parse_call(["N,3,W,H", "N,H,L"])) == ("N", "W", "H", "L")


def test_one_list_is_several_inputs_only_where_forward_needs_that():
    shapes = [(1, "L"), "1,L"]
    assert str(solve(lambda x, y: (x + y).view(2, -1), shapes).sizes) == "multiples of 2"
    assert str(solve(lambda both: torch.cat(both).view(4, -1), shapes).sizes) == "multiples of 2"


@pytest.mark.parametrize(
    ("shapes", "cause"),
    [
        ([""], "no axes"),
        (["1,3,0,0"], "1 or more"),
        (["1,3,-5"], "1 or more"),
        (["-1,3,H"], "use a name in place of -1"),
        ([(None, 3)], "use a name in place of None"),
        (["1,3,2.5"], "whole number"),
        (["1,,H"], "empty"),
        (["1,3,H<9"], "--where"),
        (["(1,3),(1,4)"], "its own"),
        (["(1,3,H"], "brackets"),
        (["1,L:lnog"], "did you mean long"),
        (["L:flaot"], "did you mean float"),
        (["mask=1,L"], "write mask:1,L"),
        (["1,output"], "reserved"),
        (["1,H=4", "1,H"], "same size"),
        (["x:1,2", "x:1,3"], "two shapes"),
        (["9" * 5000], "at most"),
        ([",".join(f"A{i}" for i in range(17))], "limit is 16"),
        (["1," * 65], "limit is 64"),
        ([224], "one shape per input"),
    ],
)
def test_bad_shapes_name_the_cause(shapes, cause):
    with pytest.raises(InputError, match=cause):
        parse_call(shapes)


def test_reading_shapes_needs_no_heavy_import():
    code = "import sys, sizesolver.ir.call; sys.exit(bool({'torch','sympy'} & {*sys.modules}))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize(
    ("layers", "shape", "size"),
    [
        ("Conv1d(2,4,3)", "1,2,L", 8),
        ("ReLU(), ZeroPad2d(1), Conv2d(5,4,3)", "1,5,H,H", 8),
        ("ConvTranspose3d(2,4,3)", "1,2,H,H,H", 4),
        ("BatchNorm2d(7)", "1,7,H,H", 4),
        ("GroupNorm(2,4), Conv1d(4,4,1)", "1,4,L", 4),
        ("PixelUnshuffle(2), Conv2d(12,4,1)", "1,3,H,H", 4),
        ("PixelShuffle(2)", "1,4,H,H", 4),
        ("LazyConv2d(4,3)", "1,3,H,H", 8),
        ("MaxPool2d(2)", "1,1,H,H", 8),
        ("Embedding(9,4), Linear(4,2)", "1,L:int64", 8),
        ("Linear(5,2)", "1,L", 5),
        ("BatchNorm1d(5), Linear(5,2)", "1,L", 5),
        ("Flatten(), Linear(784,2)", "1,1,H,H", 28),
        ("Flatten(), Linear(3072,2)", "1,3,H,H", 32),
        ("LSTM(3,4,batch_first=True)", "1,L,3", 8),
        ("Linear(5,3), GRU(3,4)", "L,1,5", 8),
        ("TransformerEncoderLayer(8,2,8,batch_first=True)", "1,L,8", 3),
    ],
)
def test_inferred_shapes_run(layers, shape, size):
    model = load(layers)
    spec = infer_shape(model)
    assert str(spec) == shape
    dims = [size if isinstance(dim, str) else dim for dim in spec.dims]
    model(torch.zeros(dims, dtype=getattr(torch, spec.dtype or "float32")))


class RegisteredBackwards(nn.Module):
    def __init__(self):
        super().__init__()
        self.position = nn.Embedding(4, 8)
        self.second = nn.Conv2d(8, 8, 1)
        self.first = nn.Conv2d(2, 8, 1)

    def features(self, x):
        return self.second(self.first(x))

    def forward(self, x):
        return self.features(x).flatten(2).mT + self.position(torch.arange(4))


def test_inference_follows_forward_rather_than_registration():
    assert str(infer_shape(RegisteredBackwards())) == "1,2,H,H"


def test_inference_takes_the_models_own_hint():
    model = nn.Conv1d(1, 2, 3)
    model.main_input_name = "input_values"
    assert str(infer_shape(model)) == "1,L"


@pytest.mark.parametrize(
    "model",
    [torch.relu, nn.ReLU(), nn.Bilinear(2, 2, 2), nn.Sequential(nn.Unfold(2), nn.Linear(4, 2))],
)
def test_inference_asks_when_it_cannot_tell(model):
    with pytest.raises(InputError, match="-i 1,3,H,W"):
        infer_shape(model)


@pytest.mark.parametrize(
    ("text", "batch", "spatial"),
    [
        ("L,1,8", 1, (0,)),
        ("L,1,F", 1, (0,)),
        ("L,N,512", 1, (0,)),
        ("T,B,C", 1, (0,)),
        ("seq_len,4,512", 1, (0,)),
        ("T=100,4,512", 1, (0,)),
        ("100,B=4,512", 1, (0,)),
        ("L,1:long", 1, (0,)),
        ("L,512", None, (0,)),
        ("T,B,C,H,W", 1, (3, 4)),
        ("T,3,H,W", 0, (2, 3)),
        ("S,1,L", 0, (2,)),
        ("N,1,8", 0, (2,)),
        ("B,N,C", 0, (1,)),
        ("4,N,3", 0, (1,)),
        ("1,L,8", 0, (1,)),
        ("100,1,8", 0, (2,)),
        ("C,H,W", None, (1, 2)),
        ("N", 0, ()),
        ("L", None, ()),
        ("()", None, ()),
    ],
)
def test_axis_roles(text, batch, spatial):
    (spec,) = parse_call([text])
    assert (spec.batch, spec.spatial) == (batch, spatial)


@pytest.mark.parametrize("between", ["  # memory\n", " # a\r\n# b\r\n", " \\\n"])
def test_a_condition_goes_on_after_a_comment(between):
    (where,) = parse_where(f"H < 70{between}and H > 20  # the end")
    assert [h for h in (20, 21, 69, 70) if where.truth({"H": h}.get, None)] == [21, 69]
