"""Marks for tests that some releases of torch cannot run."""

import pytest
import torch

needs_jit = pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="TorchScript is gone")


def needs_torch(release, why):
    return pytest.mark.skipif(torch.__version__ < release, reason=f"in this torch, {why}")


def scripted(model):
    return torch.jit.script(model)
