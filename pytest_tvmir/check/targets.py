"""Decide which targets a run checks."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress

from pytest_tvmir.core.errors import UsageError
from pytest_tvmir.core.targets import LLVM, Target
from pytest_tvmir.ir.targets import cuda_driver, devices
from pytest_tvmir.isolation.child import run_in_child
from pytest_tvmir.isolation.forking import CAN_FORK, NoChild


def select_targets(asked: Sequence[str], keep_all: bool) -> tuple[list[Target], list[str]]:
    """The targets, and notes on those left out. `keep_all` keeps any that lack a device."""
    if asked:
        return _resolve(asked), []
    if listed := [
        name for name in os.environ.get("TVM_TEST_TARGETS", "").split(";") if name.strip()
    ]:
        try:
            found = _resolve(listed)
        except UsageError as error:
            raise UsageError(f"TVM_TEST_TARGETS: {error}") from None
        if keep_all:
            return found, []
        source = " of TVM_TEST_TARGETS"
    else:
        found, source = _resolve(["llvm", "cuda"] if cuda_driver.has_driver() else ["llvm"]), ""
    notes = [f"{t.name}{source} left out: {t.missing_device}" for t in found if t.missing_device]
    return [target for target in found if not target.missing_device], notes


def _resolve(names: Iterable[str]) -> list[Target]:
    unique = list(dict.fromkeys(name.strip() for name in names))
    if unique == [LLVM.name]:
        return [LLVM]

    def resolve(*_: object) -> list[Target]:
        return [devices.resolve(name) for name in unique]

    # Looking for a device starts CUDA, which this process must not do if its forks are to.
    if CAN_FORK and not cuda_driver.has_started():
        with suppress(NoChild):
            return run_in_child(resolve, print, None, quiet=True)
    return resolve()
