"""Set up the base for a run, and say at its end what no case reached."""

from __future__ import annotations

import functools
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pytest

from pytest_tvmir.core.case import Base
from pytest_tvmir.core.decision import State
from pytest_tvmir.core.errors import UsageError
from pytest_tvmir.core.records import RunRecord
from pytest_tvmir.ir import overlay
from pytest_tvmir.modes.against import changed_functions as changes
from pytest_tvmir.modes.against.revision import extract
from pytest_tvmir.session.options import OPTIONS
from pytest_tvmir.session.run_end import AMENDMENTS, OBJECTIONS


class Against:
    def __init__(self, config: pytest.Config, revision: str) -> None:
        checkout, folder = overlay.checkout(), tempfile.TemporaryDirectory(prefix="tvmir-base-")
        assert checkout is not None
        config.add_cleanup(folder.cleanup)
        self._config, self._checkout = config, checkout
        self._base = overlay.OtherCheckout(Path(folder.name))
        commit = extract(checkout, revision, self._base.folder)
        self._name = commit if commit.startswith(revision[:7]) else f"{revision} ({commit})"
        overlay.rewrite_with(functools.partial(changes.with_marks, self._base.folder, checkout))

    def start(self) -> None:
        from pytest_tvmir.check.quiet import tamed_warnings

        with tamed_warnings(), self._in_use():
            overlay.load()
        self._config.stash[OPTIONS].base = Base(self._in_use, changes.reached)
        self._config.stash.setdefault(AMENDMENTS, []).append(self._with_what_was_missed)
        self._config.stash.setdefault(OBJECTIONS, []).append(_compared_nothing)

    @contextmanager
    def _in_use(self) -> Iterator[None]:
        try:
            with self._base.in_use():
                yield
        except UsageError as error:
            if str(self._base.folder) not in str(error):
                raise
            cause = str(error).replace(f"{self._base.folder}{os.sep}", "")
            raise UsageError(
                f"the base, {self._name}, does not fit the installed TVM: {cause}"
            ) from None

    def _with_what_was_missed(self, run: RunRecord) -> RunRecord:
        reached = {label for check in run.checks for label in check.reached}
        unreached, lines = changes.missed(self._base.folder, self._checkout, reached)
        return replace(run, against=self._name, unreached=unreached, unreached_lines=lines)


AGAINST = pytest.StashKey[Against]()


def _compared_nothing(run: RunRecord) -> Iterator[str]:
    if not any(check.effect and check.verdict != State.SKIPPED.value for check in run.checks):
        yield "FAILED: --tvm-against compared nothing. Add --tvm-sweep, --tvm-audit or a tvmir test"
