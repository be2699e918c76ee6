"""Values that repeat: weights and inputs with the same bits on every machine, and seeded draws.

Seeded floats from torch differ in their low bits between instruction sets. Small integers over a
power of two do not, and numpy promises never to change RandomState's stream.
"""

from __future__ import annotations

import hashlib
import math
import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import nn

from pytest_tvmir.core.errors import UsageError

_STEPS = 1024  # Floats are multiples of one over this. As a power of two, it divides exactly.
_LARGEST_INTEGER = 9  # Integers have one digit, which every dtype holds.
_ATTEMPTS = 100  # To draw a weight unlike the others. A narrow dtype may have no value left.


class Portable:
    """Makes tensors and weights. Each call's values depend only on the calls before it."""

    def __init__(self) -> None:
        self._random = np.random.RandomState(0)

    def __call__(self, *what: Any, dtype: torch.dtype | None = None) -> Any:
        if len(what) == 1 and isinstance(what[0], nn.Module) and dtype is None:
            return self._refill(what[0])
        sizes = what[0] if len(what) == 1 and isinstance(what[0], tuple | list) else what
        if not all(isinstance(size, int) and size >= 0 for size in sizes):
            raise UsageError(f"portable takes an nn.Module, or sizes and a dtype; got {what!r}")
        return self._tensor(sizes, dtype or torch.float32)

    def _tensor(self, sizes: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
        if dtype.is_floating_point:
            return (2 * self._fractions(sizes)).to(dtype)
        high = 1 if dtype is torch.bool else _LARGEST_INTEGER
        return self._integers(-high if dtype.is_signed else 0, high, sizes).to(dtype)

    def _integers(self, low: int, high: int, sizes: Sequence[int]) -> torch.Tensor:
        return torch.from_numpy(np.asarray(self._random.randint(low, high + 1, sizes, "int32")))

    def _fractions(self, sizes: Sequence[int]) -> torch.Tensor:
        """Draw floats between -1 and 1."""
        return self._integers(1 - _STEPS, _STEPS - 1, sizes).float() / _STEPS

    def _refill(self, model: nn.Module) -> nn.Module:
        """Give the model's float tensors new values in place, and no two of them the same."""
        buffers = [(n, b) for n, b in model.named_buffers() if "running_" in n or not _is_mask(b)]
        seen = set()
        for name, tensor in [*model.named_parameters(), *buffers]:
            if not tensor.is_floating_point():
                continue
            for _ in range(_ATTEMPTS):  # Weights of one element are equal often enough.
                fresh = self._weight(name, tensor.shape).to(tensor.dtype)
                fingerprint = fresh.shape, tuple(fresh.flatten()[:8].tolist())
                if fingerprint not in seen:
                    break
            seen.add(fingerprint)
            with torch.no_grad():
                tensor.copy_(fresh)
        return model

    def _weight(self, name: str, sizes: Sequence[int]) -> torch.Tensor:
        if len(sizes) > 1:  # Scaled by the fan-in, so that activations keep their size.
            halvings = max(math.prod(sizes[1:]).bit_length() - 1, 0) // 2
            return self._fractions(sizes) / 2**halvings
        is_scale = name.endswith(("weight", "running_var"))
        return self._fractions(sizes) / 2 + (1 if is_scale else 0)


def _is_mask(buffer: torch.Tensor) -> bool:
    """Say whether a buffer holds only zeros, ones and infinities, which mean something."""
    return bool(((buffer == 0) | (buffer == 1) | ~buffer.isfinite()).all())


def reseed(identity: str) -> None:
    """Seed the global generators of Python, numpy and torch from a string."""
    seed = int.from_bytes(hashlib.sha256(identity.encode(errors="replace")).digest()[:4], "big")
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)  # torch.manual_seed would queue work for CUDA too.


@contextmanager
def seeded(identity: str) -> Iterator[None]:
    """Seed the global generators for a block, and restore them after it."""
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    torch_state = torch.get_rng_state()
    reseed(identity)
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        torch.set_rng_state(torch_state)
