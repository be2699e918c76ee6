"""Save a failure's repro script where the user can find it."""

from __future__ import annotations

import tempfile
from dataclasses import replace
from pathlib import Path

from pytest_tvmir.core.failure import Failure
from pytest_tvmir.core.locations import short_path
from pytest_tvmir.reporting.failure import headline
from pytest_tvmir.session.pending import PendingTest


def with_saved_repro(failure: Failure, test: PendingTest, stem: str) -> Failure:
    if failure.repro is None:
        return failure
    versions = test.options.versions
    # Python reads an encoding from either of the first two lines, so the user's text comes later.
    comments = [
        "This script fails while TVM has the bug, and ends normally once it is fixed.",
        f"Seen with TVM {versions.tvm} and torch {versions.torch}.",
        f"Test: {test.item.nodeid}",
        f"{failure.kind.__name__}: {headline(failure)}",
    ]
    head = "".join(f"# {line.encode('unicode_escape').decode()}\n" for line in comments)
    try:
        cache = getattr(test.item.config, "cache", None)
        folder = cache.mkdir("tvmir") if cache else Path(tempfile.mkdtemp(prefix="tvmir-"))
        # With a prefix, so that it is neither collected as a test nor shadows a module.
        path = folder.joinpath(*test.identity.folder, f"repro_{stem}.py")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(head + failure.repro.source, encoding="utf-8")
    except OSError as error:
        return replace(failure, repro=replace(failure.repro, why_unsaved=str(error)))
    return replace(failure, repro=replace(failure.repro, path=short_path(path)))
