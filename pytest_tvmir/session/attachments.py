"""Save a failure's repro and CUDA source where the user can find them."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pytest

from pytest_tvmir.core.failure import Attachment, BadKernel, Failure
from pytest_tvmir.core.locations import short_path
from pytest_tvmir.reporting.failure import headline
from pytest_tvmir.session.pending import PendingTest


def with_saved_files(
    failures: Sequence[Failure], test: PendingTest, stem: str
) -> tuple[Failure, ...]:
    """Each sample of a sweep, and each target, may have files of its own."""
    stems = (stem, *(f"{stem}.{number}" for number in range(2, len(failures) + 1)))
    return tuple(_with_files(f, test, own) for f, own in zip(failures, stems, strict=False))


def _with_files(failure: Failure, test: PendingTest, stem: str) -> Failure:
    if isinstance(cause := failure.cause, BadKernel):
        source = _saved(cause.source, test, f"kernels_{stem}.cu")
        failure = replace(failure, cause=replace(cause, source=source))
    others = enumerate(failure.other_ops, 2)
    failure = replace(
        failure, other_ops=tuple(_with_files(op, test, f"{stem}.op{n}") for n, op in others)
    )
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
    # With a prefix, so that it is neither collected as a test nor shadows a module.
    repro = _saved(Attachment(head + failure.repro.text), test, f"repro_{stem}.py")
    return replace(failure, repro=repro)


def saved_witnesses(text: str, config: pytest.Config) -> str | None:
    return _written(Attachment(text), config, "test_witness.py").path


def _saved(attachment: Attachment, test: PendingTest, name: str) -> Attachment:
    return _written(attachment, test.item.config, *test.identity.folder, name)


def _written(attachment: Attachment, config: pytest.Config, *parts: str) -> Attachment:
    try:
        cache = getattr(config, "cache", None)
        folder = cache.mkdir("tvmir") if cache else Path(tempfile.mkdtemp(prefix="tvmir-"))
        path = folder.joinpath(*parts)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(attachment.text, encoding="utf-8")
    except OSError as error:
        return replace(attachment, why_unsaved=str(error))
    return replace(attachment, path=short_path(path))
