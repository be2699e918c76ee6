"""Print IR for syrupy and other snapshot tools. Nothing here runs it."""

from __future__ import annotations

import importlib.util
import itertools
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

from syrupy.assertion import SnapshotAssertion
from syrupy.extensions.single_file import SingleFileSnapshotExtension, WriteMode


def normal_form(ir: Any) -> str:
    """Print a module, a function or an expression of Relax, Relay or TIR. Nothing runs."""
    from pytest_tvmir import printer
    from pytest_tvmir.ir.programs.modules import is_ir, program_for

    if not is_ir(ir):
        raise TypeError(f"normal_form takes TVM IR, not a {type(ir).__name__}")
    return printer.normal_form(program_for(ir).module).text


class IRExtension(SingleFileSnapshotExtension):
    """Store IR by syrupy's own rules: `assert ir == snapshot.use_extension(IRExtension)`."""

    file_extension = "ir"  # pytest would take test_*.txt for a doctest.
    _write_mode = WriteMode.TEXT

    def __new__(cls) -> IRExtension:
        # syrupy makes an instance as soon as a test selects the extension, in whichever way.
        EQUALITY_PATCH.request()
        return super().__new__(cls)

    def serialize(self, data: Any, **filters: Any) -> str:
        return normal_form(data)


class EqualityPatch:
    """Let `ir == snapshot` reach syrupy, in the body of a test that has selected `IRExtension`.

    TVM's `==` returns False for an object that it does not know, so Python never asks the snapshot.
    """

    def __init__(self) -> None:
        self._requested_in: str | None = None
        self._undo: ExitStack | None = None
        self._is_applied = False

    @contextmanager
    def during_body(self, nodeid: str) -> Iterator[None]:
        with ExitStack() as self._undo:
            try:
                # One of the test's fixtures has selected the extension.
                if self._requested_in == f"{nodeid} (setup)":
                    self.request()
                yield
            finally:
                self._requested_in, self._undo, self._is_applied = None, None, False

    def request(self) -> None:
        if self._undo is None:
            self._requested_in = os.environ.get("PYTEST_CURRENT_TEST")
        elif not self._is_applied and importlib.util.find_spec("tvm"):
            from pytest_tvmir.ir.programs.modules import classes_that_compare

            self._is_applied = True
            for owner, name in itertools.product(classes_that_compare(), ("__eq__", "__ne__")):
                patch = mock.patch.object(owner, name, _deferring(getattr(owner, name)))
                self._undo.enter_context(patch)


EQUALITY_PATCH = EqualityPatch()


def _deferring(equals: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def defer(ir: Any, other: Any) -> Any:
        is_ours = isinstance(other, SnapshotAssertion) and isinstance(other.extension, IRExtension)
        return NotImplemented if is_ours else equals(ir, other)

    return defer
