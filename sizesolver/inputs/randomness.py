"""Where the random numbers for new weights come from."""

from contextlib import AbstractContextManager
from typing import Any

import torch


def drawing_apart() -> AbstractContextManager[Any]:
    """Around all building of models, so that the caller's generators stay as they were."""
    return torch.random.fork_rng(devices=[])  # type: ignore[no-any-return]
