"""Write a run's report in the form that its path asks for."""

from __future__ import annotations

import json
import os
from collections import Counter
from dataclasses import asdict
from pathlib import Path

from pytest_tvmir.core.errors import UsageError
from pytest_tvmir.report.diffs import shared_hunks
from pytest_tvmir.report.records import Compared, RunRecord

JSON_VERSION = 1
_SUFFIXES = (".html", ".md", ".json")
_JSON_FIELDS = (
    *("test", "name", "snapshot", "verdict", "written", "is_new", "error", "message", "reason"),
    *("targets", "first_wrong_op", "first_wrong_pass", "repro", "diff", "bless"),
    *("sweep", "samples", "is_audit", "dialect", "effect", "before", "after"),
    *("first_changed_pass", "witness", "witness_test", "still_wrong", "wrong_ops"),
)


def _is_step_summary(path: Path) -> bool:
    """GitHub's file has no suffix, and other steps' commands may have written to it."""
    return path == Path(os.environ.get("GITHUB_STEP_SUMMARY", ""))


def require_writable(path: Path) -> None:
    """Raise if the report cannot be written. An existing report is left as it is."""
    if path.suffix.lower() not in _SUFFIXES and not _is_step_summary(path):
        raise UsageError(f"{path} does not end in {', '.join(_SUFFIXES)}")
    try:
        existed = path.exists()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.open("a").close()
        if not existed:
            path.unlink()
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None


def write_report(path: Path, run: RunRecord) -> None:
    if path.suffix.lower() == ".json":
        text = json.dumps(_as_json(run), indent=1) + "\n"
    elif path.suffix.lower() == ".html":
        from pytest_tvmir.report.html import page

        text = page(run)
    else:
        from pytest_tvmir.report.markdown import comment

        text = comment(run)
    mode = "a" if _is_step_summary(path) else "w"
    with path.open(mode, encoding="utf-8", errors="backslashreplace") as file:
        file.write(text)


def _as_json(run: RunRecord) -> dict[str, object]:
    against, checks = run.against, run.checks
    if against is None:  # The effects are relative to the snapshots then, and not for programs.
        against = Compared("", "", ())
        checks = [check.but(effect=None, before=None, after=None) for check in checks]
    return {
        "version": JSON_VERSION,
        "tvm": run.versions and run.versions.tvm,
        "torch": run.versions and run.versions.torch,
        "is_cut_short": run.is_cut_short,
        "counts": Counter(check.verdict for check in run.checks),
        "changes": [asdict(change) for change in shared_hunks(run.checks)],
        "against": against.base or None,
        "unreached": list(against.unreached),
        "unreached_lines": [*against.unreached_lines, *against.unreached_deletions],
        "not_compared": list(against.not_compared),
        "checks": [{name: getattr(check, name) for name in _JSON_FIELDS} for check in checks],
    }
