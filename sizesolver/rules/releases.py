"""Where torch's releases differ, the installed one is asked, once and only when it matters."""

from collections.abc import Callable
from functools import cache

import torch
import torch.nn.functional as F

from sizesolver.dispatch import without_dispatch_modes


def _asked(trial: Callable[[], object]) -> Callable[[], bool]:
    """False if the trial raises or returns False. No trace sees it run."""

    @cache
    def answer() -> bool:
        with torch._C.DisableTorchFunction(), without_dispatch_modes():
            try:
                return trial() is not False
            except (RuntimeError, ValueError, IndexError):
                return False

    return answer


def _zeros(*dims: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    return torch.zeros(dims, dtype=dtype, device="cpu")


group_norm_takes_empty = _asked(lambda: torch.group_norm(_zeros(2, 2, 0), 1))
replicate_leaves_empty = _asked(lambda: F.pad(_zeros(1, 1, 2, 2), (0, -2, 0, 0), "replicate"))
constant_leaves_empty = _asked(lambda: F.pad(_zeros(2, 2), (0, 1, 0, -2)))
reflect_leaves_empty = _asked(lambda: F.pad(_zeros(1, 1, 2, 2), (0, 0, 0, -2), "reflect"))
multinomial_is_unlimited = _asked(lambda: _zeros(0, 2**24 + 1).multinomial(1))
clamp_takes_any_bound = _asked(lambda: _zeros(1, dtype=torch.uint8).clamp(max=256))
has_grouped_mm = _asked(
    lambda: torch._grouped_mm(_zeros(1, 4), _zeros(1, 4, 4), _zeros(1, dtype=torch.int32) + 1)
)
gather_takes_int32 = _asked(lambda: _zeros(1).gather(0, _zeros(1, dtype=torch.int32)))
isclose_stretches_first = _asked(lambda: _zeros(1).isclose(_zeros(2), equal_nan=True))
complex_skips_unit_axes = _asked(
    lambda: torch.view_as_complex(_zeros(4).as_strided((1, 2), (1, 1)))
)
attention_skips_empty = _asked(
    lambda: F.scaled_dot_product_attention(_zeros(1, 2), _zeros(1, 2), _zeros(0, 1))
)
fold_keeps_its_input_size = _asked(
    lambda: F.fold(_zeros(4, 4), 3, 2).untyped_storage().nbytes() == _zeros(4, 4).nbytes
)
einsum_swaps_operands = _asked(
    lambda: torch.einsum("ab,bc->ca", _zeros(2, 2), _zeros(2, 2)).is_contiguous()
)
