"""Settings that make every run of the tests the same."""

from importlib.util import find_spec

import torch
from hypothesis import HealthCheck, settings

if find_spec("onnxruntime") is None:  # it has no wheel for the newest Python
    collect_ignore_glob = ["onnx_ops/*", "frontends/test_onnx_files.py"]

settings.register_profile(
    "repeatable",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("repeatable")
torch.set_num_threads(1)
