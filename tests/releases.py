"""Marks for tests that some releases of torch cannot run."""

import pytest
import torch

from sizesolver.rules.releases import complex_skips_unit_axes

needs_jit = pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="TorchScript is gone")
needs_free_strides = pytest.mark.skipif(
    not complex_skips_unit_axes(), reason="view_as_complex reads the stride of an axis of 1"
)


def needs_torch(release, why):
    return pytest.mark.skipif(torch.__version__ < release, reason=f"in this torch, {why}")


def scripted(model):
    return torch.jit.script(model)
