"""Shape subgraphs, indexing and reductions against onnxruntime, on empty tensors too."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx_oracle import model_of, proved

from sizesolver import solve

NUMBERS = {f"n{n}".replace("-", "_"): np.array([n]) for n in range(-3, 9)}
NUMBERS |= {f"s{n}".replace("-", "_"): np.array(n) for n in range(-3, 9)}
NUMBERS |= {"end": np.array([2**63 - 1]), "half": np.array(0.5, np.float32)}
# `x` is (H - 1, W - 1), so that either axis may be empty. `h` and `w` are its sizes.
PRELUDE = """
    a = Slice(given, n1, end, n0)  x = Slice(a, n1, end, n1)
    hw = Shape(x)  h = Gather(hw, n0)  w = Gather(hw, n1)
"""


def graph(body, opset=18, **weights):
    return model_of("float[H,W] given", PRELUDE + body, opset=opset, weights=NUMBERS | weights)


def shaped(size):
    """A tensor whose length is that value."""
    return f"{size}  y = ConstantOfShape(v)"


ROWS = "n = Squeeze(h)  r = Range(s0, n, s1)  i = Unsqueeze(r, n1)  "
BODIES = {
    "reshape with 0": "t = Concat<axis=0>(n0, n_1, n2)  y = Reshape(x, t)",
    "reshape to sizes that may be 0": "t = Concat<axis=0>(w, h)  y = Reshape(x, t)",
    "reshape that allows 0": "t = Concat<axis=0>(w, h)  y = Reshape<allowzero=1>(x, t)",
    "reshape beside 0": "t = Concat<axis=0>(w, n_1)  y = Reshape<allowzero=1>(x, t)",
    "reshape past the rank": "t = Concat<axis=0>(n1, h, w)  y = Reshape(x, t)",
    "reshape to rows": "t = Concat<axis=0>(n_1, n3)  y = Reshape(x, t)",
    "flatten": "y = Flatten<axis=2>(x)",
    "squeeze all": "y = Squeeze(x)",
    "squeeze one": "y = Squeeze(x, n_1)",
    "unsqueeze": "t = Concat<axis=0>(n_1, n0)  y = Unsqueeze(x, t)",
    "broadcast": "t = Transpose(x)  y = Add(x, t)",
    "where": "t = Transpose(x)  c = Greater(x, half)  y = Where(c, t, half)",
    "several": "t = Transpose(x)  y = Max(x, t, half)",
    "slopes": "t = Transpose(x)  y = PRelu(x, t)",
    "concat": "t = Transpose(x)  y = Concat<axis=0>(x, t)",
    "concat with data": "y = Concat<axis=1>(x, table)",
    "split evenly": "y, z = Split<axis=1, num_outputs=2>(x)",
    "split in three": "u, z, y = Split<axis=1, num_outputs=3>(x)",
    "split by sizes": "r = Sub(h, n2)  t = Concat<axis=0>(n2, r)  z, y = Split(x, t)",
    "expand both ways": "t = Concat<axis=0>(n2, n1, h)  y = Expand(x, t)",
    "tile": "t = Concat<axis=0>(w, n2)  y = Tile(x, t)",
    "gather one": "y = Gather<axis=1>(x, s_3)",
    "gather some": "t = Concat<axis=0>(n_3, n1)  y = Gather(x, t)",
    "gather by range": "n = Squeeze(h)  r = Range(s_2, n, s1)  y = Gather(table, r)",
    "gather by a range that is used twice": "n = Squeeze(h)  r = Range(s_2, n, s1)"
    "  t = Gather(table, r)  y = Gather(t, r)",
    "gather elements": "c = Cast<to=7>(x)  i = Mul(c, s0)  y = GatherElements(table, i)",
    "gather rows": ROWS + "y = GatherND(table, i)",
    "scatter rows": ROWS + "y = ScatterND(table, i, x)",
    "scatter elements": "i = ConstantOfShape<value=int64[1] {-3}>(hw)"
    "  y = ScatterElements(table, i, x)",
    "range backwards": "n = Squeeze(h)  y = Range(s4, n, s_2)",
    "range of floats": "n = Squeeze(h)  e = Cast<to=1>(n)  o = Cast<to=1>(s1)  y = Range(o, e, o)",
    "top": "y, z = TopK(x, n3)",
    "top by size": "y, z = TopK<axis=1>(x, h)",
    "triangle": "y = Trilu(x, s1)",
    "nonzero": "y = NonZero(x)",
    "matmul": "y = MatMul(x, table)",
    "matmul with itself": "y = MatMul(x, x)",
    "gemm": "y = Gemm<transB=1>(x, table, row)",
    "gemm of columns": "y = Gemm<transA=1>(x, x, row)",
    "einsum": 'y = Einsum<equation="ij,jk->ik">(x, x)',
    "softmax": "y = Softmax(x)",
    "cumsum": "y = CumSum<reverse=1, exclusive=1>(x, s1)",
    "argmax": "y = ArgMax<axis=1, keepdims=0>(x)",
    "norm": "y = LpNormalization(x)",
    **{
        f"{op} {keeps} {axes}": f"y = Reduce{op}<keepdims={keeps}>(x{axes})"
        for op in ("Max", "Mean", "Sum", "Prod", "L2")
        for keeps, axes in ((0, ", n1"), (1, ", n0"), (0, ""))
    },
    "pieces": "p = SplitToSequence(given, s3)  y = SequenceAt(p, s1)",
    "stacked": "p = SequenceConstruct(x, x)  y = ConcatFromSequence<axis=1, new_axis=1>(p)",
    "blocks": "t = Concat<axis=0>(n1, n0, n1, n_1)  u = Unsqueeze(given, n0)  b = Reshape(u, t)"
    "  y = DepthToSpace<blocksize=2>(b)",
    "unblocked": "t = Concat<axis=0>(n0, n1)  u = Unsqueeze(given, t)"
    "  y = SpaceToDepth<blocksize=2>(u)",
    "division rounds to zero": shaped("d = Sub(h, n4)  q = Div(d, n3)  v = Add(q, n1)"),
    "remainder": shaped("d = Sub(h, n4)  v = Mod(d, n3)"),
    "fmod": shaped("d = Sub(h, n4)  v = Mod<fmod=1>(d, n3)"),
    "choice": shaped("c = Less(h, n3)  e = Equal(w, n2)  o = Or(c, e)  v = Where(o, h, n7)"),
    "cast of a condition": shaped("c = Greater(h, n3)  d = Not(c)  v = Cast<to=7>(d)"),
    "through floats": shaped("f = Cast<to=1>(h)  g = Mul(f, half)  c = Ceil(g)  v = Cast<to=7>(c)"),
    "root of a square": shaped(
        "q = Mul(h, h)  f = Cast<to=1>(q)  r = Pow(f, half)  v = Cast<to=7>(r)"
    ),
    "product": shaped("v = ReduceProd(hw)"),
    "clipped": shaped("v = Clip(h, s2, s4)"),
    "squared": shaped("v = Pow(h, n2)"),
    "reversed shape": shaped("v = Slice(hw, n_1, n_3, n0, n_1)"),
    "a branch": """
        c = Equal(h, w)
        y = If<then_branch = a () => (float p) { p = MatMul(x, x) },
               else_branch = b () => (float q) { q = Squeeze(x, n0) }>(c)
    """,
}


@pytest.mark.parametrize("name", BODIES)
def test_op(name):
    weights = {"table": (4, 3), "row": (4,)}
    model = graph(BODIES[name], **weights)
    if name == "pieces":  # their number has no bound
        assert not solve(model, verify=False).exact
    else:
        proved(model, up_to=7)


ENDS = st.sampled_from([-(2**63), -9, -3, -1, 0, 1, 2, 5, 2**31 - 1, 2**63 - 1])


@settings(max_examples=60, derandomize=True, deadline=None)
@given(ENDS, ENDS, st.sampled_from([-3, -1, 1, 2]))
def test_slice_clamps(start, stop, step):
    ends = {"start": [start], "stop": [stop], "step": [step]}
    proved(graph("y = Slice(x, start, stop, n0, step)", **ends), "H,2")


@pytest.mark.parametrize("opset", [11, 12])
def test_axes_as_attributes(opset):
    body = "u = Unsqueeze<axes=[0]>(x)  r = ReduceSum<axes=[1]>(u)  y, z = Split<axis=2>(r)"
    proved(graph(body, opset), up_to=6)
