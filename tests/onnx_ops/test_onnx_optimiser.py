"""Graphs that onnxruntime does not run as they are written, or not as torch would."""

import numpy as np
import pytest
import torch
from onnx import TensorProto, helper
from onnx_oracle import model_of, proved

from sizesolver import Budget, Fit, UndecidedError, check, solve

NUMBERS = {f"s{n}": np.array(n) for n in range(4)} | {f"v{n}": np.array([n]) for n in range(4)}
NUMBERS |= {"back": np.array([-1]), "end": np.array([2**63 - 1]), "far": np.array([2**40])}
NUMBERS |= {"one": np.float32(1), "prime": np.float32(41), "rows": np.array([2, 3])}
NUMBERS |= {"table": (5, 2), "column": (5, 1), "four": (4,), "eight": (8,)}
LENGTH = "sizes = Shape(x)  n = Gather(sizes, s0)  "
SHAPED = "  u = Unsqueeze(k, v0)  y = ConstantOfShape(u)"


def graph(body, inputs="float[L] x", **declared):
    model = model_of(inputs, body, weights=NUMBERS)
    for name, dims in declared.items():
        model.graph.value_info.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, dims))
    return model


def checked(model, *shapes):
    answer = solve(model, *shapes, verify=False, budget=Budget(up_to=8))
    assert not answer.exact
    return answer


def test_a_stale_shape_is_folded():
    answer = checked(graph("a = Relu(x) s = Shape(a) b = ConstantOfShape(s) y = Add(b, x)", a=[5]))
    assert [n for n in range(1, 9) if n in answer.sizes] == [1, 5]
    assert "size of 5" in str(answer.obstacle)


def test_a_branch_is_held_to_its_declared_shape():
    sides = "then_branch = t () => (float[5] a) {a = Neg(x)},"
    sides += "else_branch = e () => (float[?] b) {b = Relu(x)}"
    answer = checked(graph(LENGTH + f"c = Greater(n, s3)  q = If<{sides}>(c)  y = Neg(q)"))
    assert [n for n in range(1, 9) if n in answer.sizes] == [1, 2, 3, 5]


def test_one_name_for_two_sizes_shares_a_buffer():
    body = "a = Neg(x) b = Sigmoid(a) s = ReduceSum(b) c = Add(z, s) d = Neg(c) y = Tanh(d)"
    model = graph(body, "float[L] x, float[L] z")
    assert "'L'" in str(checked(model, "A", "4").obstacle)
    proved(model)


def test_harmless_declarations_keep_the_proof():
    proved(graph("a = Neg(x)  b = Transpose(a)  y = Neg(b)", "float[L,L] x"), "A,B", up_to=4)
    proved(graph("a = Add(x, four)  y = Neg(a)", a=[4]))
    model = graph("y = Relu(x)")
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", TensorProto.FLOAT, [5]))
    proved(model)


def test_a_node_that_only_gives_a_fixed_shape_is_dropped():
    assert 5 in checked(graph("d = Reshape(x, rows)  s = Shape(d)  y = ConstantOfShape(s)")).sizes


def test_an_unsigned_size_wraps_around():
    body = "a = Sub(s3, n)  b = Cast<to=12>(a)  c = Cast<to=7>(b)  k = Min(c, s3)"
    assert 5 in checked(graph(LENGTH + body + SHAPED)).sizes


def test_ties_go_to_the_first():
    assert (
        2 in solve(graph("v, i = TopK(eight, v2)  y = Gather(x, i)"), budget=Budget(up_to=8)).sizes
    )


BODIES = {
    "ranges that are merged": "r = Range(s0, n, s1)  q = Range(s0, n, s1)"
    "  a = Gather(table, r)  b = Gather(column, q)  y = Add(a, b)",
    "a range behind a cast": "r = Range(s0, n, s2)  q = Cast<to=7>(r)  y = Gather(table, q)",
    "a computed size that becomes -1": "h = Div(sizes, v3)  t = Concat<axis=0>(h, v2)"
    "  y = Reshape(x, t)",
    "an open end in 32 bits": "a = Cast<to=6>(end)  b = Cast<to=6>(v0)  y = Slice(x, b, a)",
    "backwards to a far end": "y = Slice(x, back, far, v0, back)",
    "several bounds": "y = Clip(x, four, one)",
    "times a reciprocal": "f = Cast<to=1>(n)  g = Mul(f, prime)  r = Div(one, prime)"
    "  b = Mul(r, g)  k = Cast<to=7>(b)" + SHAPED,
}


@pytest.mark.parametrize("name", BODIES)
def test_rewritten(name):
    proved(graph(LENGTH + BODIES[name]))


def test_check_looks_past_a_reshape_that_is_rewritten():
    body = """
        sizes = Shape(x)  h = Div(sizes, v3)  t = Concat<axis=0>(h, v2)
        r = Reshape(x, t)  y = Concat<axis=1>(r, column)
    """
    model = graph(body)
    assert check(model, "12").site.op == "Concat"
    assert "6 and 5" in check(model, "12").problem
    assert check(model, "7").site.op == "Reshape"


def test_an_axis_that_is_declared_empty():
    model = graph("y = Concat<axis=0>(x, z)", "float[L] x, float[0] z")
    assert proved(model).names == ("L",)
    assert solve(model).exact


def test_fit_names_an_index_that_only_a_rule_describes():
    body = """
        s = Shape(x)  n = Gather(s, s1)  r = Range(s0, n, s1)  e = GatherElements(r, r)
        p = Reshape(x, pairs)  f = Flatten(p)  y = Gather<axis=1>(f, e)
    """
    model = model_of("float[1,L] x", body, weights=NUMBERS | {"pairs": np.array([1, -1, 2])})
    with pytest.raises(UndecidedError, match="positions cannot be followed through Gather"):
        Fit(model)(torch.rand(1, 5))


def test_one_name_in_two_inputs_redirects_a_reshape():
    body = "s = Shape(z)  n = Gather(s, s0)  u = Unsqueeze(n, v0)  t = Concat<axis=0>(u, back)"
    model = graph(body + "  y = Reshape(x, t)", "float[L,2] x, float[L] z")
    assert 3 in checked(model, "1,2", "B").sizes


def test_reshapes_are_fused_to_the_declared_output():
    model = graph("t = Concat<axis=0>(back, v1)  a = Reshape(x, t)  y = Reshape(a, back)")
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", TensorProto.FLOAT, [5]))
    assert [n for n in range(1, 9) if n in checked(model).sizes] == [5]


def test_a_fused_norm_does_not_stretch():
    body = """
        m = ReduceMean<axes=[-1]>(x)  d = Sub(x, m)  p = Pow(d, two)  v = ReduceMean<axes=[-1]>(p)
        e = Add(v, two)  s = Sqrt(e)  q = Div(d, s)  g = Mul(q, scale)  y = Add(g, bias)
    """
    weights = {"two": np.float32(2), "scale": (4,), "bias": np.zeros(4, np.float32)}
    assert list(proved(model_of("float[2,L] x", body, opset=17, weights=weights)).sizes) == [4]


def test_four_strided_slices_need_even_sizes():
    corners = {f"c{n}": np.array(divmod(n, 2)) for n in range(4)}
    body = "".join(f"p{n} = Slice(x, c{n}, ends, axes, steps)  " for n in range(4))
    weights = corners | {"ends": [2**63 - 1] * 2, "axes": [2, 3], "steps": [2, 2]}
    body += "y = Concat<axis=1>(p0, p1, p2, p3)"
    answer = proved(model_of("float[1,3,H,W] x", body, weights=weights), up_to=4)
    assert ((1, 2) in answer.sizes, (4, 2) in answer.sizes) == (False, True)


def test_a_half_precision_file_that_crashes_the_optimiser():
    body = "t = Transpose<perm=[1,0,2]>(x)  y = MatMul(t, w)"
    model = model_of("float16[L,1,C] x", body, weights={"w": np.ones((8, 3), np.float16)})
    answer = solve(model)
    assert (answer.exact, (5, 8) in answer.sizes, (5, 7) in answer.sizes) == (True, True, False)
    assert answer.validation.ran
