"""The normal form by itself, for IR that is only to be compared."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

from syrupy.assertion import SnapshotAssertion
from syrupy.extensions.single_file import SingleFileSnapshotExtension, WriteMode


def normal_form(ir: Any) -> str:
    """The text of a module, a function or an expression of Relax, Relay or TIR. Nothing runs."""
    from pytest_tvmir.ir import text
    from pytest_tvmir.ir.programs.modules import is_ir, program_for

    if not is_ir(ir):
        raise TypeError(f"normal_form takes TVM IR, not a {type(ir).__name__}")
    return text.normal_form(program_for(ir).module).text


class IRExtension(SingleFileSnapshotExtension):
    """`assert ir == snapshot.use_extension(IRExtension)`, by syrupy's own rules."""

    file_extension = "ir"  # pytest would take test_*.txt for a doctest.
    _write_mode = WriteMode.TEXT

    def serialize(self, data: Any, **filters: Any) -> str:
        return normal_form(data)


@contextmanager
def ir_on_the_left() -> Iterator[None]:
    """Let `ir == snapshot` reach syrupy. TVM's `==` would answer False, and ask nobody."""
    from pytest_tvmir.ir.programs.modules import classes_that_compare

    def deferring(equals: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
        def defer(ir: Any, other: Any) -> Any:
            is_ours = isinstance(other, SnapshotAssertion) and isinstance(
                other.extension, IRExtension
            )
            return NotImplemented if is_ours else equals(ir, other)

        return defer

    with ExitStack() as stack:
        for owner in classes_that_compare():
            stack.enter_context(mock.patch.object(owner, "__eq__", deferring(owner.__eq__)))
        yield
