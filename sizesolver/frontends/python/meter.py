"""Counting the bytes of live tensors, for the limit on real runs and for the memory figure."""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from functools import partial

import torch

from sizesolver.ir.tensor import storage_key


class Meter:
    """Each storage counts once, from `add` until it is freed."""

    def __init__(self, live: dict[int, int]) -> None:
        self.live = live  # bytes, by the key of the storage
        self.taken = 0
        self._watches: dict[int, weakref.ref[torch.UntypedStorage]] = {}

    def add(self, tensors: Iterable[torch.Tensor], given: Iterable[torch.Tensor] = ()) -> list[int]:
        """Returns the keys that are new. The storages of an op's `given` tensors are not."""
        new, old = [], set(map(storage_key, given))
        for tensor in filter(torch._C._has_storage, tensors):
            if (key := storage_key(tensor)) not in self.live and key not in old:
                storage = tensor.untyped_storage()
                self.live[key] = storage.nbytes()
                self.taken += self.live[key]
                self._watches[key] = weakref.ref(storage, partial(self._free, key))
                new.append(key)
        return new

    def _free(self, key: int, _watch: object) -> None:
        self.taken -= self.live.pop(key)
        del self._watches[key]
