"""Tell whether a torch model's result is specified at all."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from pytest_tvmir.core.foreign_errors import Attempt
from pytest_tvmir.core.reasons import Reason
from pytest_tvmir.tensors import comparison

_ALLOCATORS = {
    "empty",
    "empty_like",
    "empty_strided",
    "empty_permuted",
    "new_empty",
    "new_empty_strided",
}


class _Watch(TorchDispatchMode):
    """Fills fresh memory with a given value, and notices random numbers being drawn."""

    def __init__(self, junk: int) -> None:
        super().__init__()
        self._junk, self.allocated, self.drew = junk, False, False

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # By the generator's state, since some ops are tagged random and draw only in training.
        before = torch.get_rng_state() if torch.Tag.nondeterministic_seeded in op.tags else None
        result = op(*args, **(kwargs or {}))
        self.drew |= before is not None and not torch.equal(before, torch.get_rng_state())
        if op.overloadpacket.__name__ in _ALLOCATORS:
            self.allocated = True
            result.fill_(self._junk)
        return result


def why_unspecified(run: Callable[[], list[Any]]) -> Reason | None:
    """`run` gives the model's flat outputs. Running it twice would not do: junk can repeat."""
    with Attempt():  # If the model cannot run, the check itself will say so.
        with _Watch(junk=0) as watch:
            first = run()
        if watch.drew:
            return Reason.RANDOM
        if watch.allocated:
            with _Watch(junk=1):
                differs = comparison.compare(run(), first, comparison.Tolerance())
            if differs or not any(getattr(output, "size", 1) for output in first):
                return Reason.UNINITIALISED
    return None
