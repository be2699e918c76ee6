"""A report for a pull request."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from pytest_tvmir.core.records import CheckRecord, RunRecord
from pytest_tvmir.reporting.changes import grouped
from pytest_tvmir.reporting.summary import plural

LIMIT = 60_000  # Bytes. GitHub refuses a comment of more than 65,536 characters.
_LINES, _LINE_LENGTH, _TESTS = 60, 400, 50


def comment(run: RunRecord) -> str:
    text, left_out = _head(run), Counter[str]()
    sections = {
        "change": ("Changes to the IR", _changes(run.checks)),
        "failure": ("Failures", _failures(run.checks)),
        "new snapshot": ("New snapshots", _new_snapshots(run.checks)),
    }
    filled = {noun: (title, list(entries)) for noun, (title, entries) in sections.items()}
    filled = {noun: section for noun, section in filled.items() if section[1]}
    for done, (noun, (title, entries)) in enumerate(filled.items()):
        # Each section gets its share of what is left, so that a long one cannot crowd out the next.
        room = (LIMIT - _size(text)) // (len(filled) - done)
        text += f"\n### {title}\n"
        for entry in entries:
            if _size(entry) < room:
                text, room = text + entry, room - _size(entry)
            else:
                left_out[noun] += 1
    if left_out:
        cut = ", ".join(plural(count, noun) for noun, count in left_out.items())
        text += (
            f"\n**Cut to fit GitHub's limit:** {cut}. The HTML and JSON reports have them all.\n"
        )
    return text


def _head(run: RunRecord) -> str:
    counts = Counter(check.verdict for check in run.checks)
    parts = [f"{count} {verdict}" for verdict, count in sorted(counts.items())]
    parts.append(f"{sum(check.written for check in run.checks)} written")
    text = f"## TVM IR checks\n\n{plural(len(run.checks), 'check')}: {', '.join(parts)}."
    if run.versions:
        text += f" TVM {_code(run.versions.tvm)}, torch {_code(run.versions.torch)}."
    if targets := sorted({target for check in run.checks for target in check.targets}):
        text += f" Targets: {', '.join(map(_code, targets))}."
    return text + (" **The run was cut short.**\n" if run.is_cut_short else "\n")


def _changes(checks: Sequence[CheckRecord]) -> Iterator[str]:
    for change in grouped(checks):
        tests = [f"- {_code(test)}\n" for test in change.tests[:_TESTS]]
        if len(change.tests) > _TESTS:
            tests.append(f"- and {len(change.tests) - _TESTS} more, cut here\n")
        count = plural(len(change.tests), "check")
        yield f"\n{_block(change.lines, 'diff')}\nIn {count}:\n\n{''.join(tests)}"


def _failures(checks: Sequence[CheckRecord]) -> Iterator[str]:
    failed = [check for check in checks if check.verdict == "failed"]
    for check in sorted(failed, key=lambda check: check.error == "SnapshotError"):
        lines = f"{check.error}: {check.message}".splitlines()
        if check.bless and check.error == "SnapshotError":
            lines.append(f"To bless: {check.bless}")
        yield f"\n{_code(check.label)}\n\n{_block(lines, 'text')}"


def _new_snapshots(checks: Sequence[CheckRecord]) -> Iterator[str]:
    for check in checks:
        if check.is_new and (check.written or check.error == "SnapshotError"):
            state = "written" if check.written else "not written yet"
            yield f"\n{_code(check.label)}, {state}:\n\n{_block(check.diff, 'diff')}"


def _size(text: str) -> int:
    return len(text.encode(errors="backslashreplace"))


def _fence(texts: Iterable[str], least: int) -> str:
    """Longer than any run of backticks in the text, which can then not end it."""
    return "`" * max([least, *(len(run) + 1 for text in texts for run in re.findall("`+", text))])


def _code(text: str) -> str:
    line = " ".join(text.split())
    fence = _fence([line], 1)
    return f"{fence} {line} {fence}" if "`" in line else f"`{line}`"


def _block(lines: Sequence[str], language: str) -> str:
    shown = [
        line if len(line) <= _LINE_LENGTH else f"{line[:_LINE_LENGTH]} ... (cut)"
        for line in lines[:_LINES]
    ]
    if len(lines) > _LINES:
        shown.append(f"... {len(lines) - _LINES} more lines, cut here")
    fence = _fence(shown, 3)
    return "\n".join([fence + language, *shown, fence, ""])
