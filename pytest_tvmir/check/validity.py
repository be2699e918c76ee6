"""Ask the reference which variants of an operator are valid."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from pytest_tvmir.check.running.batches import guarded_map
from pytest_tvmir.core.foreign_errors import Attempt
from pytest_tvmir.core.variants import Variant, Variants

_BATCH = 24


def valid_among(
    candidates: Iterable[Variant], variants: Variants[Any], timeout: float | None
) -> Iterator[Variant]:
    """The reference runs in a child, since an invalid model may crash it or never end."""

    def is_valid(variant: Variant) -> bool:
        with Attempt():
            return variants.is_valid(variant)
        return False

    remaining = iter(candidates)
    while batch := list(itertools.islice(remaining, _BATCH)):
        yield from itertools.compress(batch, guarded_map(is_valid, batch, timeout))
