"""A report for a pull request."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from pytest_tvmir.report import against
from pytest_tvmir.report.diffs import alike
from pytest_tvmir.report.records import CheckRecord, Compared, RunRecord
from pytest_tvmir.report.words import EFFECTS, plural

LIMIT = 60_000  # This counts bytes. GitHub refuses a comment of more than 65,536 characters.
# One block, line, list or table is cut at these, so that it cannot use up that limit.
_LINES = 200
_LINE_LENGTH = 400
_TESTS = 50
_ROWS = 30
# More than these are folded, so that the report of a small patch fits one screen.
_OPEN_LINES = 24
_OPEN_DIFF_LINES = 14
_OPEN_TESTS = 5


def comment(run: RunRecord) -> str:
    left_out = Counter[str]()
    if run.against:
        text, ending = _verdict(run, run.against), _what_did_not_run(run)
        sections = {}
        for effect in EFFECTS:
            checks = [check for check in run.checks if check.effect == effect]
            sections[f"{effect} case"] = effect.capitalize(), _effects(checks)
    else:
        text, ending = _head(run) + _table(run.checks), ""
        sections = {
            "change": ("Changes to the IR", _changes(run.checks)),
            "failure": ("Failures", _failures(run.checks)),
            "new snapshot": ("New snapshots", _new_snapshots(run.checks)),
        }
    filled = {noun: (title, list(entries)) for noun, (title, entries) in sections.items()}
    filled = {noun: section for noun, section in filled.items() if section[1]}
    for done, (noun, (title, entries)) in enumerate(filled.items()):
        # Each section gets its share of what is left, so that a long one cannot crowd out the next.
        room = (LIMIT - _size(text + ending)) // (len(filled) - done)
        text += f"\n### {title}\n"
        for entry in entries:
            if _size(entry) < room:
                text, room = text + entry, room - _size(entry)
            else:
                left_out[noun] += 1
    text += ending
    if left_out:
        cut = ", ".join(plural(count, noun) for noun, count in left_out.items())
        text += (
            f"\n**Cut to fit GitHub's limit:** {cut}. The HTML and JSON reports have them all.\n"
        )
    return text


def _head(run: RunRecord) -> str:
    verdicts = Counter(check.verdict for check in run.checks)
    parts = [f"{count} {verdict}" for verdict, count in sorted(verdicts.items())]
    written = sum(check.written for check in run.checks)
    text = f"{plural(len(run.checks), 'check')}: {', '.join(parts)}, {written} written."
    text += _setting(run)
    if run.is_cut_short:
        text += " **The run was cut short.**"
    return f"## TVM IR checks\n\n{text}\n"


def _setting(run: RunRecord) -> str:
    text = ""
    if run.versions:
        text += f" TVM {_code(run.versions.tvm)}, torch {_code(run.versions.torch)}."
    if targets := sorted({target for check in run.checks for target in check.targets}):
        text += f" Targets: {', '.join(map(_code, targets))}."
    return text


def _verdict(run: RunRecord, compared: Compared) -> str:
    return f"**{against.totals(run)[0]}**\n\nAgainst {_code(compared.base)}.{_setting(run)}\n"


def _effects(checks: Sequence[CheckRecord]) -> Iterator[str]:
    """Show each effect by its smallest case, and name the others that have it."""
    groups: dict[object, list[CheckRecord]] = defaultdict(list)
    for check in checks:
        if check.group:
            groups[check.group].append(check)
    others = [check for check in checks if not check.group]
    unlike = [[check] for check in others if not check.diff]
    for place, group in enumerate([*groups.values(), *alike(others), *unlike]):
        first, *rest = sorted(group, key=lambda c: (not c.witness_source, len(c.typical_diff)))
        text = f"\n{_code(first.call or first.label)}: {first.transition}\n\n"
        for side, result in (("Before", first.result_before), ("After", first.result_after)):
            if first.effect != "changed" or first.result_before != first.result_after:
                text += f"- {side}: {_code(result or '')}\n"
        if first.first_changed_pass:
            text += f"- {_code(against.changed_pass_line(first))}\n"
        if first.typical_diff:
            most = 0 if place else _OPEN_DIFF_LINES
            text += "\n" + _folded(first.typical_diff, "diff", "The diff", most)
        body = _list([against.summary_of(check) for check in (first, *rest)])
        if first.error:
            body += "\n" + _block(_error_lines(first), "text")
        if first.witness_source:
            body += "\n" + _block(first.witness_source.splitlines(), "python")
        title = plural(len(group), "check")
        if first.witness_source:
            title += ", and a test"
        yield text + _details(title, body)


def _what_did_not_run(run: RunRecord) -> str:
    text = ""
    for title, items in against.caveats(run).items():
        text += f"\n**{title.capitalize()}:**\n\n{_list(items[:_OPEN_TESTS])}"
        if rest := items[_OPEN_TESTS:]:
            text += _details(f"{len(rest)} more", _list(rest, _ROWS))
    facts = " ".join(f"{fact[0].upper()}{fact[1:]}." for fact in against.totals(run)[1:])
    return f"{text}\n{facts}\n" if facts else text


def _table(checks: Sequence[CheckRecord]) -> str:
    rows = []
    for effect in EFFECTS:
        own = [check for check in checks if check.effect == effect]
        rows += [f"| {effect} | {_cell(c.label)} | {c.before} | {c.after} |" for c in own[:_ROWS]]
        if len(own) > _ROWS:
            rows.append(f"| {effect} | and {len(own) - _ROWS} more | | |")
    head = ["", "| Effect | Check | Before | After |", "|---|---|---|---|"]
    return "\n".join([*head, *rows, ""]) if rows else ""


def _changes(checks: Sequence[CheckRecord]) -> Iterator[str]:
    """Give each diff once, under one typical check."""
    for first, *others in alike(checks):
        verdict = f"{first.effect}: {first.transition}" if first.effect else first.verdict
        text = f"\n#### {_code(first.label)}\n\n{verdict[0].upper()}{verdict[1:]}.\n\n"
        text += _folded(first.typical_diff or first.diff, "diff", "The diff")
        if first.error not in (None, "SnapshotError"):
            text += "\n" + _folded(_error_lines(first), "text", str(first.error))
        if others:
            intro = f"The same apart from shapes and names in {plural(len(others), 'more check')}"
            body = _list([check.label for check in others])
            text += _details(intro, body) if len(others) > _OPEN_TESTS else f"\n{intro}:\n\n{body}"
        yield text


def _failures(checks: Sequence[CheckRecord]) -> Iterator[str]:
    failed = [check for check in checks if check.verdict == "failed"]
    for check in failed:
        is_shown = check.diff and (check.error == "SnapshotError" or not check.is_new)
        if not is_shown:
            error = _folded(_error_lines(check), "text", str(check.error))
            yield f"\n#### {_code(check.label)}\n\n{error}"
    stale = [check.bless for check in failed if check.error == "SnapshotError" and check.bless]
    if stale:
        yield "\n" + _details("To bless", _block(list(dict.fromkeys(stale)), "sh"))


def _error_lines(check: CheckRecord) -> list[str]:
    return f"{check.error}: {check.message}".splitlines()


def _new_snapshots(checks: Sequence[CheckRecord]) -> Iterator[str]:
    for check in checks:
        if check.is_new and (check.written or check.error == "SnapshotError"):
            state = "written" if check.written else "not written yet"
            yield f"\n{_code(check.label)}, {state}:\n\n{_folded(check.diff, 'diff', 'The IR')}"


def _size(text: str) -> int:
    return len(text.encode(errors="backslashreplace"))


def _fence(texts: Iterable[str], least: int) -> str:
    """Make a fence longer than any run of backticks in the text, so that none ends it."""
    return "`" * max([least, *(len(run) + 1 for text in texts for run in re.findall("`+", text))])


def _code(text: str) -> str:
    line = " ".join(text.split())
    line = line if len(line) <= _LINE_LENGTH else f"{line[:_LINE_LENGTH]} ..."
    fence = _fence([line], 1)
    return f"{fence} {line} {fence}" if "`" in line else f"`{line}`"


def _cell(text: str) -> str:
    """In a table, a bar ends the cell even between backticks."""
    if "|" not in text:
        return _code(text)
    return f"<code>{''.join(c if c.isalnum() else f'&#{ord(c)};' for c in text)}</code>"


def _list(items: Sequence[str], most: int = _TESTS) -> str:
    lines = [f"- {_code(item)}\n" for item in items[:most]]
    if len(items) > most:
        lines.append(f"- and {len(items) - most} more, cut here\n")
    return "".join(lines)


def _folded(lines: Sequence[str], language: str, title: str, most: int = _OPEN_LINES) -> str:
    block = _block(lines, language)
    return _details(f"{title}, {len(lines)} lines", block) if len(lines) > most else block


def _details(title: str, body: str) -> str:
    return f"\n<details><summary>{title}</summary>\n\n{body}\n</details>\n"


def _block(lines: Sequence[str], language: str) -> str:
    shown = [
        line if len(line) <= _LINE_LENGTH else f"{line[:_LINE_LENGTH]} ... (cut)"
        for line in lines[:_LINES]
    ]
    if len(lines) > _LINES:
        shown.append(f"... {len(lines) - _LINES} more lines, cut here")
    fence = _fence(shown, 3)
    return "\n".join([fence + language, *shown, fence, ""])
