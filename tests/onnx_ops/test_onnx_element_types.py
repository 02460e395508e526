"""Values that wrap or round in their type, indices from weights, and files that do not load."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnx_oracle import differences, model_of, proved, session_of

from sizesolver import Budget, InputError, solve

NUMBERS = {f"s{n}": np.array(n) for n in (0, 1, 2, 3, 7, 50)} | {"v0": np.array([0])}
NUMBERS |= {"table": (300, 2), "half": np.float32(0.5)}
LENGTH = "sizes = Shape(x)  n = Gather(sizes, s0)  "
# The output's length is `k`, which must not be negative.
SHAPED = "  l = Cast<to=7>(k)  m = Min(l, s50)  u = Unsqueeze(m, v0)  y = ConstantOfShape(u)"
NARROW = ["int8", "uint8", "int16", "uint16", "int32", "uint32"]


def graph(body, inputs="float[L] x", **weights):
    return model_of(inputs, LENGTH + body, opset=19, weights=NUMBERS | weights)


def code(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def agrees(model, up_to=300):
    """Proved or not, the answer is onnxruntime's."""
    answer = solve(model, verify=False, budget=Budget(up_to=up_to))
    points = [(n,) for n in range(1, up_to + 1)]
    assert not differences(answer, session_of(model), points)
    return answer


@pytest.mark.parametrize("dtype", NARROW)
@pytest.mark.parametrize("op", ["Add", "Mul"])
def test_arithmetic_wraps(op, dtype):
    largest = np.iinfo(dtype).max
    number = np.array(largest - 20 if op == "Add" else largest // 20, dtype)
    agrees(graph(f"a = Cast<to={code(dtype)}>(n)  k = {op}(a, c)" + SHAPED, c=number), 70)


WRAPS = {
    "a cast": "k = Cast<to=3>(n)",
    "a cast like": "k = CastLike(n, i8)",
    "an unsigned cast like": "a = Sub(s7, n)  k = CastLike(a, u8)",
    "a cast like halves": "a = Mul(n, s50)  b = Add(a, s1)  h = CastLike(b, f16)"
    "  d = Cast<to=7>(h)  e = Sub(d, b)  k = Abs(e)",
    "constants": "a = Add(i8, i8)  b = Cast<to=7>(a)  k = Add(b, n)",
    "halves that are constant": "a = Add(f16, tiny)  b = Cast<to=7>(a)  k = Sub(b, big)",
    "a fourth power": "a = Cast<to=6>(n)  b = Mul(a, a)  k = Mul(b, b)",
    "a power in 64 bits": "a = Mul(n, n)  b = Mul(a, a)  k = Mul(b, b)",
    "an open end": "k = Add(n, nearly)",
    "constants in 64 bits": "a = Add(nearly, nearly)  k = Add(a, n)",
    "a product": "a = Cast<to=6>(sizes)  b = Concat<axis=0>(a, a, a, a)"
    "  k = ReduceProd<keepdims=0>(b)",
    "positions": "r = Range(s0, n, s1)  a = Cast<to=6>(r)  b = Mul(a, i32)"
    "  k = ReduceMin<keepdims=0>(b)",
}
OPERANDS = {
    "i8": np.int8(100),
    "u8": np.uint8(1),
    "i32": np.int32(2**31 // 270),
    "f16": np.float16(2048),
    "tiny": np.float16(1),
    "big": np.int64(2049),
    "nearly": np.int64(2**63 - 30),
}


@pytest.mark.parametrize("name", WRAPS)
def test_a_value_leaves_its_type(name):
    agrees(graph(WRAPS[name] + SHAPED, **OPERANDS))


def test_many_stored_positions_wrap():
    model = graph("a = Cast<to=3>(many)  i = Cast<to=7>(a)  y = Gather(x, i)", many=np.arange(5000))
    assert agrees(model, 130).sizes.min == 128


@pytest.mark.parametrize("shape", ["N,3,H,W", "1,3,H,H"])
def test_usual_sizes_in_32_bits_stay_plain(shape):
    body = """
        s = Cast<to=6>(sizes)  h = Gather(s, s2)  w = Gather(s, s3)  a = Mul(h, w)  b = Mul(a, c)
        l = Cast<to=7>(b)  u = Unsqueeze(l, v0)  t = Concat<axis=0>(rest, u)  y = Reshape(x, t)
    """
    model = graph(body, "float[N,3,H,W] x", c=np.int32(3), rest=np.array([-1]))
    assert not proved(model, shape, up_to=3).selection.cuts


def test_a_narrow_value_that_is_not_read_keeps_the_proof():
    proved(graph("a = Cast<to=2>(n)  b = Cast<to=1>(a)  y = Add(x, b)"))


WEIGHTS = {
    "floats": np.arange(20, dtype=np.float32),
    "bytes": np.arange(20, dtype=np.uint8),
    "integers": np.arange(5, 25),
    "yes": np.array(True),
}
INDICES = {
    "cast": "i = Cast<to=7>(floats)",
    "narrow": "i = Cast<to=6>(bytes)",
    "computed": "a = Mul(floats, half)  b = Floor(a)  i = CastLike(b, s0)",
    "chosen": "c = Greater(floats, half)  i = Where(c, s7, s0)",
    "with the input": "a = ReduceMax(x)  b = Add(a, floats)  i = Cast<to=7>(b)",
    "looked up": "a = Cast<to=7>(x)  i = Gather(integers, a)",
    "looked up by element": "a = Cast<to=7>(x)  i = GatherElements(integers, a)",
    "from a constant": "a = Constant<value=float[9] {0,0,0,0,0,0,0,0,5}>()  i = Cast<to=7>(a)",
    "from a branch": "a = If<then_branch = t () => (float[20] p) {p = Abs(floats)},"
    " else_branch = e () => (float[20] q) {q = Neg(floats)}>(yes)  i = Cast<to=7>(a)",
}


@pytest.mark.parametrize("name", INDICES)
def test_an_index_from_weights(name):
    model = graph(INDICES[name] + "  y = Gather(x, i)", **WEIGHTS)
    answer = solve(model, verify=False, budget=Budget(up_to=30))
    assert (answer.exact, 4 in answer.sizes, 30 in answer.sizes) == (False, False, True)


def test_an_index_from_data_that_wraps():
    body = "a = Cast<to=9>(x)  b = Cast<to=2>(a)  c = Sub(b, two)  i = Cast<to=7>(c)"
    model = graph(body + "  y = Gather(x, i)", two=np.uint8(2))
    answer = solve(model, verify=False, budget=Budget(up_to=260))
    assert (answer.exact, 4 in answer.sizes, 260 in answer.sizes) == (False, False, True)


def test_an_index_that_is_too_large_to_read():
    model = graph("y = Gather(x, i)", i=np.full(2**22 + 1, 2, np.int32))
    assert list(solve(model, verify=False, budget=Budget(up_to=3)).sizes.known) == [3]


@pytest.mark.parametrize(
    "index",
    [
        "i = Cast<to=7>(x)",
        "a = Cast<to=7>(x)  i = Gather(integers, a)",
        "a = Unsqueeze(x, v0)  b = MatMul(column, a)  c = Transpose(b)  i = ArgMax<axis=1>(c)",
    ],
)
def test_data_and_bounded_indices_keep_the_proof(index):
    proved(graph(index + "  y = Gather(table, i)", column=(20, 1), **WEIGHTS))


UNTAKEN = "c = Less(n, s0)  y = If<then_branch = t () => (%s p) {%s},"
UNTAKEN += " else_branch = e () => (float[?] q) {q = Neg(x)}>(c)"
MISFITS = {
    "two types": "y = Add(x, s1)",
    "a type that the op lacks": "y = Sqrt(sizes)",
    "a type without a kernel": "a = Cast<to=16>(x)  y = Tan(a)",
    "floats for an index": "y = Gather(x, half)",
    "a shape in 32 bits": "s = Cast<to=6>(sizes)  y = Reshape(x, s)",
    "an op of a later opset": "y = Gelu(x)",
    "a strange attribute": "y = Relu<alpha=1>(x)",
    "a result that is made twice": "y = Relu(x)  y = Neg(x)",
    "a branch that is never taken": UNTAKEN % ("float[?]", "p = Add(x, s1)"),
    "branches of two types": UNTAKEN % ("int64[?]", "p = Neg(sizes)"),
    "a branch that makes an outer name": UNTAKEN % ("float[?]", "n = Neg(x)  p = Neg(n)"),
    "a branch that returns an outer name": "p = Neg(x)  " + UNTAKEN % ("float[?]", ""),
    "a name that nothing makes": UNTAKEN % ("float[?]", "p = Neg(nothing)"),
}


def refused(model):
    with pytest.raises(InputError, match="onnxruntime cannot load"):
        solve(model, verify=False)


@pytest.mark.parametrize("name", MISFITS)
def test_a_file_that_does_not_load(name):
    refused(graph(MISFITS[name]))


@pytest.mark.parametrize(
    ("node", "good", "bad"),
    [
        ("LRN<size=%s>", "3", "2"),
        ("LRN<size=3, alpha=%s>", "1.0", "-1.0"),
        ("MaxPool<kernel_shape=[2,2], pads=%s>", "[1,1,1,1]", "[2,2,2,2]"),
    ],
)
def test_a_node_that_loads_does_not_vouch_for_other_attributes(node, good, bad):
    proved(graph(f"y = {node % good}(x)", "float[1,3,H,4] x"))
    refused(graph(f"y = {node % bad}(x)", "float[1,3,H,4] x"))


@pytest.mark.parametrize("declared", [TensorProto.INT64, TensorProto.UNDEFINED])
def test_a_wrongly_declared_type(declared):
    model = graph("a = Neg(x)  y = Neg(a)")
    model.graph.value_info.append(helper.make_tensor_value_info("a", declared, None))
    refused(model)


def test_a_type_that_is_noted_for_a_stored_tensor_does_not_count():
    model = graph("y = Add(x, half)")
    model.graph.value_info.append(helper.make_tensor_value_info("half", TensorProto.FLOAT16, []))
    proved(model)


def test_a_name_need_not_be_text():
    content = graph("inner = Cast<to=5>(x)  y = Sign(inner)").SerializeToString()
    proved(onnx.ModelProto.FromString(content.replace(b"inner", b"\xff" * 5)))


def test_a_version_from_the_future():
    model = graph("y = Neg(x)")
    model.ir_version = onnx.IR_VERSION + 50
    refused(model)


CRASHES = [
    "y = com.microsoft.QLinearSigmoid(q, half, zero, half)",
    "y = com.microsoft.QLinearLeakyRelu(q, half, zero, half)",
    'y = com.microsoft.QLinearConcat<axis=0>(half, zero, q, half, "")',
    'y = LayerNormalization(x, pair, "")',
    'y = DFT(x, s2, "")',
    'y = Sum(x, "")',
    'y, "" = Split<num_outputs=2>(x)',
    "y, z = Split<num_outputs=1, axis=2>(x)",
    'y, "", "" = BatchNormalization<training_mode=1>(x, pair, pair, pair, pair)',
    UNTAKEN % ("float[?]", 'p = LayerNormalization(x, pair, "")'),
]


@pytest.mark.parametrize("body", CRASHES)
def test_a_node_that_would_end_the_process(body):
    weights = NUMBERS | {"zero": np.uint8(0), "pair": (2,)}
    model = model_of("float[L,2,2] x, uint8[L] q", LENGTH + body, opset=20, weights=weights)
    with pytest.raises(InputError, match="may crash"):
        solve(model)


def test_a_zero_point_may_be_an_empty_name():
    body = 'y = com.microsoft.QLinearSigmoid(x, half, zero, half, "")'
    proved(graph(body, "uint8[L] x", zero=np.uint8(0)))
