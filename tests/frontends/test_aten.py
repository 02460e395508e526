"""ATen ops reach the rules of torch's functions. Their own kernels are the judge."""

import pytest
import torch
from oracle import assert_matches_torch

from sizesolver import solve
from sizesolver.frontends.exported.aten import function_for
from sizesolver.frontends.exported.differences import DIFFERENCES

pytestmark = pytest.mark.filterwarnings("ignore")

aten = torch.ops.aten
IMAGE, VOLUME, ROWS = "2,2,H,3", "1,2,H,2,2", "H,4"
ONES = torch.ones(2)
INDEX = torch.tensor([0, 2])
LABELS = torch.zeros(3, dtype=torch.long)

# For each op: the shape of x, and its arguments.
CASES = {
    "conv2d.default": (IMAGE, lambda x: (x, torch.ones(1, 2, 3, 3))),
    "max_pool2d.default": (IMAGE, lambda x: (x, [2, 2])),
    "hardtanh_.default": (ROWS, lambda x: (x, 0.0, 6.0)),
    "elu.default": (ROWS, lambda x: (x, 2.0)),
    "elu_.default": (ROWS, lambda x: (x,)),
    "_conj.default": ("H:complex64", lambda x: (x,)),
    "norm.ScalarOpt_dim": (ROWS, lambda x: (x, None, [1])),
    "binary_cross_entropy_with_logits.default": (ROWS, lambda x: (x, x)),
    "silu.default": (ROWS, lambda x: (x,)),
    "sum.dim_IntList": (ROWS, lambda x: (x, [])),
    "linalg_vector_norm.default": (ROWS, lambda x: (x, 2, [0])),
    "embedding.default": ("H:long", lambda x: (torch.ones(3, 2), x)),
    "permute_copy.default": (ROWS, lambda x: (x, [1, 0])),
    "_unsafe_view.default": (ROWS, lambda x: (x, [-1, 6])),
    "view_copy.default": (ROWS, lambda x: (x.T, [-1, 6])),
    "lift_fresh_copy.default": (ROWS, lambda x: (x,)),
    "lift_fresh.default": (ROWS, lambda x: (x,)),
    "split.Tensor": (ROWS, lambda x: (x, 3, 1)),
    "unsafe_split.Tensor": (ROWS, lambda x: (x, 3, 1)),
    "grid_sampler_2d.default": (IMAGE, lambda x: (x, x[..., :2], 0, 0, False)),
    "grid_sampler_3d.default": (VOLUME, lambda x: (x, torch.ones(1, 2, 2, 2, 3), 0, 0, False)),
    "meshgrid.default": ("H", lambda x: ([x, ONES],)),
    "_pdist_forward.default": (ROWS, lambda x: (x, 2.0)),
    "pad.default": (IMAGE, lambda x: (x, [0, 0, 2, 1], "circular")),
    "glu.default": (ROWS, lambda x: (x, 0)),
    "im2col.default": (IMAGE, lambda x: (x, [2, 2], [2, 1], [0, 0], [2, 1])),
    "col2im.default": ("1,4,H", lambda x: (x, [3, 3], [2, 2], [1, 1], [0, 0], [1, 1])),
    "affine_grid_generator.default": ("H,2,3", lambda x: (x, [2, 1, 3, 3], False)),
    "max_pool2d_with_indices.default": (IMAGE, lambda x: (x, [3, 3])),
    "max_pool3d_with_indices.default": (VOLUME, lambda x: (x, [2, 2, 2], [3, 1, 1])),
    "numpy_T.default": (ROWS, lambda x: (x,)),
    "mT.default": (IMAGE, lambda x: (x,)),
    "mH.default": (IMAGE, lambda x: (x,)),
    "matrix_H.default": (ROWS, lambda x: (x,)),
    "alias.default": (ROWS, lambda x: (x,)),
    "copy.default": (ROWS, lambda x: (torch.ones(3, 4), x)),
    "_softmax.default": (ROWS, lambda x: (x, 0, False)),
    "_safe_softmax.default": (ROWS, lambda x: (x, 0)),
    "_log_softmax.default": (ROWS, lambda x: (x, 0, False)),
    "einsum.default": (ROWS, lambda x: ("ij,ik->jk", [x, torch.ones(3, 2)])),
    "tensordot.default": (ROWS, lambda x: (x, torch.ones(3, 2), [0], [0])),
    "cdist.default": ("2,H", lambda x: (x, torch.ones(2, 3))),
    "_cdist_forward.default": ("2,H", lambda x: (x, torch.ones(2, 3), 1.0, None)),
    "native_dropout.default": (ROWS, lambda x: (x, 0.5, False)),
    "broadcast_tensors.default": (ROWS, lambda x: ([x, torch.ones(3, 1)],)),
    "cartesian_prod.default": ("H", lambda x: ([x, ONES],)),
    "block_diag.default": (ROWS, lambda x: ([x, x],)),
    "_to_copy.default": (ROWS, lambda x: (x,)),
    "to.dtype_layout": (ROWS, lambda x: (x,)),
    "to.dtype": (ROWS, lambda x: (x, torch.long)),
    "to.device": (ROWS, lambda x: (x, ONES.device, torch.long)),
    "to.other": (ROWS, lambda x: (x, INDEX)),
    "slice.Tensor": (ROWS, lambda x: (x, -2, 1, 2**63 - 1, 2)),
    "index.Tensor": ("2,H", lambda x: (x, [None, INDEX])),
    "_unsafe_index.Tensor": (ROWS, lambda x: (x, [INDEX])),
    "index_put_.default": ("2,H", lambda x: (x, [None, INDEX], ONES)),
    "index_put.default": ("H", lambda x: (x, [INDEX], ONES, True)),
    "_unsafe_index_put.default": ("H", lambda x: (x, [INDEX], ONES)),
    "empty_permuted.default": (ROWS, lambda x: ([x.size(0), 2, 3], [2, 0, 1])),
    "_unique2.default": (ROWS, lambda x: (x, True, True)),
    "unique_dim.default": (ROWS, lambda x: (torch.cat([x, torch.ones(1, 4)]), 0)),
    "unique_consecutive.default": ("H", lambda x: (x, False, True)),
    "native_layer_norm.default": ("2,H", lambda x: (x, [2], ONES, ONES, 0.1)),
    "native_group_norm.default": ("2,2,H", lambda x: (x, ONES, ONES, 2, 2, 3, 2, 0.1)),
    "native_batch_norm.default": (IMAGE, lambda x: (x, *[ONES] * 4, False, 0.1, 0.1)),
    "_native_batch_norm_legit.default": (IMAGE, lambda x: (x, *[ONES] * 4, False, 0.1, 0.1)),
    "_native_batch_norm_legit.no_stats": ("H,2", lambda x: (x, ONES, ONES, True, 0.1, 0.1)),
    "_native_batch_norm_legit_no_training.default": (IMAGE, lambda x: (x, *[ONES] * 4, 0.1, 0.1)),
    "_batch_norm_no_update.default": (IMAGE, lambda x: (x, *[ONES] * 4, 0.1, 0.1)),
    "_native_batch_norm_legit_functional.default": ("H,2", lambda x: (x, *[ONES] * 4, True, 0, 1)),
    "stft.default": ("H", lambda x: (x, 4, 2, None, None, False, None, True)),
    "stft.center": ("H", lambda x: (x, 4, 2, None, None, True, "reflect", False, None, True)),
    "istft.default": ("3,H:complex64", lambda x: (x, 4, 2)),
    "_fft_r2c.default": (ROWS, lambda x: (x, [0], 0, True)),
    "_fft_c2c.default": ("H:complex64", lambda x: (x, [0], 0, True)),
    "_fft_c2r.default": ("H:complex64", lambda x: (x, [0], 0, 2 * x.size(0) - 1)),
    "mse_loss.default": (ROWS, lambda x: (x, torch.ones(3, 4), 0)),
    "l1_loss.default": (ROWS, lambda x: (x, torch.ones(3, 4))),
    "smooth_l1_loss.default": (ROWS, lambda x: (x, torch.ones(3, 4), 0)),
    "huber_loss.default": (ROWS, lambda x: (x, torch.ones(3, 4))),
    "cross_entropy_loss.default": (ROWS, lambda x: (x, LABELS)),
    "nll_loss_nd.default": (ROWS, lambda x: (x, LABELS, None, 0)),
    "_assert_scalar.default": (ROWS, lambda x: (x.size(0) % 3 == 1, "not {this}")),
    "_assert_tensor_metadata.default": (ROWS, lambda x: (x, [3, 4], None, torch.float32)),
    "sym_constrain_range.default": (ROWS, lambda x: (x.size(0),)),
    "sym_constrain_range_for_size.default": (ROWS, lambda x: (x.size(0) - 3,)),
}
for rank in (1, 2, 3):
    CASES[f"atleast_{rank}d.default"] = ("H", lambda x: (x,))
for axes, shape in enumerate(("1,2,H", IMAGE, VOLUME), 1):
    for name in ("reflection_pad", "replication_pad"):
        CASES[f"{name}{axes}d.default"] = (shape, lambda x: (x, [1, 1] * (x.dim() - 3) + [3, -1]))
    for name in ("adaptive_avg_pool", "_adaptive_avg_pool", "adaptive_max_pool") * (axes > 1):
        CASES[f"{name}{axes}d.default"] = (shape, lambda x: (x, [2] * (x.dim() - 2)))
    linear = ("linear1d", "bilinear2d", "trilinear3d")[axes - 1]
    names = {f"upsample_nearest{axes}d": (), f"_upsample_nearest_exact{axes}d": ()}
    smooth = ["upsample_bicubic2d", "_upsample_bilinear2d_aa", "_upsample_bicubic2d_aa"]
    names |= dict.fromkeys([f"upsample_{linear}", *smooth * (axes == 2)], (False,))
    for name, flags in names.items():
        CASES[f"{name}.vec"] = (shape, lambda x, f=flags: (x, None, *f, [0.5] * (x.dim() - 2)))
        CASES[f"{name}.default"] = (shape, lambda x, f=flags: (x, [n - 1 for n in x.shape[2:]], *f))

NUMBERS = {
    "sym_size.int": lambda x: (x, 0),
    "size.int": lambda x: (x, 0),
    "sym_numel.default": lambda x: (x,),
    "sym_stride.int": lambda x: (x.expand(2, -1, -1).contiguous(), 0),
    "item.default": lambda x: (torch.tensor(x.size(0)),),
    "_local_scalar_dense.default": lambda x: (torch.tensor(x.size(0)),),
}


def op_named(name):
    packet, overload = name.split(".")
    op = getattr(getattr(aten, packet, None), overload, None)
    return op or pytest.skip("this torch has no such op")


@pytest.mark.parametrize("name", CASES)
def test_an_op_reaches_a_rule_that_agrees_with_its_kernel(name):
    """From an empty axis up."""
    shape, arguments = CASES[name]
    function = function_for(op_named(name), frozenset([0]))

    def first_result(x):
        axis = shape.partition(":")[0].split(",").index("H")
        result = function(*arguments(x.narrow(axis, 1, x.size(axis) - 1).contiguous()))
        return result[0] if isinstance(result, tuple | list) else result

    assert assert_matches_torch(first_result, shape, upto=7).outputs


@pytest.mark.parametrize("name", NUMBERS)
def test_a_number_stays_a_formula(name):
    function = function_for(op_named(name))
    assert_matches_torch(lambda x: torch.ones(function(*NUMBERS[name](x)) - 5), ROWS, upto=7)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("view_copy.default", lambda x: (x[0, 0].T, [-1, x.size(2)])),
        ("_pdist_forward.default", lambda x: (x[0, 0].T, 2.0)),
        ("reflection_pad3d.default", lambda x: (x.permute(0, 3, 1, 2), [1] * 6)),
    ],
)
def test_memory_that_is_not_contiguous(name, arguments):
    function = function_for(op_named(name))
    assert_matches_torch(lambda x: function(*arguments(x)).view(-1), "2,2,H,3", upto=4)


def test_every_difference_has_a_case():
    tested = {*CASES, *NUMBERS}
    assert not DIFFERENCES.keys() - tested - {name.partition(".")[0] for name in tested}


def test_a_forward_may_call_aten_ops_itself():
    answer = solve(lambda x: aten.view.default(aten.slice.Tensor(x, 0, 2), [-1, 3]), "H")
    assert answer.exact
    assert [n for n in range(3, 12) if n in answer.sizes] == [5, 8, 11]


def test_a_result_that_the_rule_lacks_costs_the_proof():
    def mean(x):
        return aten.native_layer_norm.default(x, [4], None, None, 0.1)[1].view(-1, 2)

    answer = solve(mean, ROWS, where="H <= 8")
    assert not answer.exact
    assert list(answer.runs.known & range(1, 7)) == [2, 4, 6]


def test_symbolic_extremes_do_not_fork():
    def model(x):
        return torch.ones(torch.sym_max(x.size(0), 4) - torch.sym_min(5, x.size(0)) - 1)

    assert len(assert_matches_torch(model, "H").outputs) == 1
