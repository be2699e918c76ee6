"""Seed the global random generators for a while."""

from __future__ import annotations

import hashlib
import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


def reseed(identity: str) -> None:
    seed = int.from_bytes(hashlib.sha256(identity.encode(errors="replace")).digest()[:4], "big")
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)  # torch.manual_seed would queue work for CUDA too.


@contextmanager
def seeded(identity: str) -> Iterator[None]:
    states = random.getstate(), np.random.get_state(), torch.get_rng_state()
    reseed(identity)
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        torch.set_rng_state(states[2])
