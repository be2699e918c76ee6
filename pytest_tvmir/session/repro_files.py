"""Save a failure's repro script where the user can find it."""

from __future__ import annotations

import tempfile
from pathlib import Path

from pytest_tvmir.core.raising import short_path
from pytest_tvmir.core.records import Failure
from pytest_tvmir.session.pending import Ledger


def with_saved_repro(failure: Failure, ledger: Ledger, stem: str) -> Failure:
    if failure.repro is None:
        return failure
    versions = ledger.options.versions
    # Python reads an encoding from either of the first two lines, so the user's text comes later.
    comments = [
        "This script fails while TVM has the bug, and ends normally once it is fixed.",
        f"Seen with TVM {versions.tvm} and torch {versions.torch}.",
        f"Test: {ledger.item.nodeid}",
        f"{failure.kind}: {failure.headline}",
    ]
    head = "".join(f"# {line.encode('unicode_escape').decode()}\n" for line in comments)
    try:
        cache = getattr(ledger.item.config, "cache", None)
        folder = cache.mkdir("tvmir") if cache else Path(tempfile.mkdtemp(prefix="tvmir-"))
        # With a prefix, so that it is neither collected as a test nor shadows a module.
        path = folder.joinpath(*ledger.identity.folder, f"repro_{stem}.py")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(head + failure.repro, encoding="utf-8")
    except OSError as error:
        return failure.with_details(f"The repro could not be saved: {error}")
    return failure.with_details(f"repro: {short_path(path)}")
